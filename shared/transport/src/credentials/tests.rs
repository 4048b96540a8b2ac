use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};

use super::*;
use crate::IdentityFolder;

const URI: &str = "spiffe://m/user/u/machine/1/role/member";

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate that ends in `year`, and its key.
fn issue(ca: &CertifiedIssuer<'_, KeyPair>, uri: &str, year: i32) -> (String, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.subject_alt_names = vec![SanType::URI(uri.try_into().unwrap())];
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    (params.signed_by(&key, ca).unwrap().pem(), key.serialize_pem())
}

#[test]
fn every_step_of_a_replacement_leaves_a_working_pair() {
    let ca = authority();
    let (old, new) = (issue(&ca, URI, 3000), issue(&ca, URI, 3001));
    let both = format!("{}\n{}", old.1, new.1);
    for (certificate, key) in [(&old.0, &old.1), (&old.0, &both), (&new.0, &both), (&new.0, &new.1)]
    {
        let read = Credentials::parse([&ca.pem(), certificate, key].map(|pem| pem.as_bytes()));
        assert_eq!(Some(read.unwrap().certificate), Certificate::from_pem(certificate));
    }
}

#[test]
fn a_keyring_follows_its_files_but_never_to_a_broken_pair_or_another_identity() {
    let (ca, temporary) = (authority(), tempfile::tempdir().unwrap());
    let folder = IdentityFolder(temporary.path().into());
    fs::write(folder.ca_file(), ca.pem()).unwrap();
    let (first, second) = (issue(&ca, URI, 3000), issue(&ca, URI, 3001));
    folder.replace_credentials(&first.0, &first.1).unwrap();
    let keyring = Keyring::open(folder.files()).unwrap();
    let shows =
        |pem: &str| Some(&keyring.current().certificate) == Certificate::from_pem(pem).as_ref();

    assert!(folder.replace_credentials(&second.0, &first.1).is_err());
    assert_eq!(fs::read_to_string(folder.cert_file()).unwrap(), first.0);
    fs::write(folder.cert_file(), &second.0).unwrap();
    assert!(shows(&first.0));
    fs::write(folder.key_file(), &second.1).unwrap();
    assert!(shows(&second.0));
    let other = issue(&ca, &URI.replace("member", "admin"), 3002);
    folder.replace_credentials(&other.0, &other.1).unwrap();
    assert!(shows(&second.0));
}

#[test]
fn files_are_read_as_people_save_them_and_a_fault_is_named() {
    let ca = authority();
    let (certificate, key) = issue(&ca, URI, 3000);
    let parse = |parts: [&str; 3]| Credentials::parse(parts.map(str::as_bytes)).map(drop);
    let windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let (bundle, one_file) = (authority().pem() + &ca.pem(), format!("Bag\n{key}{certificate}"));
    parse([&windows(&ca.pem()), &windows(&certificate), &windows(&key)]).unwrap();
    parse([&bundle, &one_file, &one_file]).unwrap();
    let expired = issue(&ca, URI, 2000);
    parse([&ca.pem(), &expired.0, &expired.1]).unwrap();

    let nameless = issue(&ca, "spiffe://m/workload", 3000);
    for (parts, words) in [
        ([&authority().pem(), &certificate, &key], "does not vouch"),
        ([&ca.pem(), &nameless.0, &nameless.1], "exactly one URI"),
        ([&ca.pem(), &certificate, &expired.1], "not the certificate's"),
        ([&ca.pem(), &key, &key], "of the certificate"),
        ([&ca.pem(), &certificate, &key[..80].to_owned()], "unencrypted key"),
    ] {
        let error = parse(parts.map(String::as_str)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
