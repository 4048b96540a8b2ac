use outrigger_wire::v1::{Revocation, RevocationList};
use proptest::prelude::*;
use prost::Message;
use rcgen::{CertificateParams, KeyPair, SigningKey};

use super::*;

struct Home {
    folder: IdentityFolder,
    key: KeyPair,
    _temporary: tempfile::TempDir,
}

impl Home {
    fn new() -> Self {
        let (temporary, key) = (
            tempfile::tempdir().unwrap(),
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap(),
        );
        let folder = IdentityFolder(temporary.path().into());
        let ca = CertificateParams::default().self_signed(&key).unwrap();
        fs::write(folder.ca_file(), ca.pem()).unwrap();
        Self { folder, key, _temporary: temporary }
    }

    fn open(&self) -> Revocations {
        Revocations::open(&self.folder).unwrap()
    }

    /// The list that revokes the machines with these ids.
    fn list(&self, ids: &[u64]) -> SignedRevocations {
        let entry = |id: &u64| Revocation { machine_id: id.to_string(), name: format!("m{id}") };
        let list = RevocationList {
            number: ids.len() as u64,
            revocations: ids.iter().map(entry).collect(),
        };
        let list = list.encode_to_vec();
        let signature = self.key.sign(&Revoked::signed_bytes(&list)).unwrap().into();
        SignedRevocations { list: list.into(), signature }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_lists_come_in_whatever_order_no_process_forgets_a_revocation(
        arrivals in prop::collection::vec((0..2_usize, prop::sample::subsequence(vec![1, 2, 3, 4], 1..=4)), 1..6),
    ) {
        let home = Home::new();
        let (processes, mut all) = ([home.open(), home.open()], std::collections::BTreeSet::new());
        for (process, ids) in arrivals {
            let (told, before) = (&processes[process], all.len());
            let digest = told.current().digest;
            told.adopt(&told.verify(vec![home.list(&ids)]).unwrap()).unwrap();
            all.extend(ids.iter().map(u64::to_string));
            prop_assert_eq!(told.current().digest == digest, all.len() == before);
            for process in processes.iter().chain([&home.open()]) {
                prop_assert!(process.current().names.keys().eq(&all));
                prop_assert_eq!(process.current().digest, told.current().digest);
            }
        }
        let whole = processes[0].verify(vec![home.list(&[1, 2, 3, 4, 5])]).unwrap();
        prop_assert_eq!(processes[0].current().with(&whole).signed(), whole.signed());
    }

    #[test]
    fn a_list_with_any_bit_changed_is_refused(at: prop::sample::Index, bit in 0..8_u8) {
        let home = Home::new();
        let mut signed = home.list(&[1, 2, 3]);
        let mut list = signed.list.to_vec();
        *at.get_mut::<u8>(&mut list) ^= 1 << bit;
        signed.list = list.into();
        prop_assert!(home.open().verify(vec![signed]).is_err());
    }
}

#[test]
fn another_mesh_cannot_revoke_and_a_spoilt_file_lets_nobody_back_in() {
    let home = Home::new();
    let running = home.open();
    assert!(running.verify(vec![Home::new().list(&[1])]).is_err());
    running.adopt(&running.verify(vec![home.list(&[1])]).unwrap()).unwrap();

    fs::write(home.folder.revocations_file(), "{}").unwrap();
    assert!(running.has("1") && Revocations::open(&home.folder).is_err());
    fs::remove_file(home.folder.revocations_file()).unwrap();
    assert!(running.has("1"));
}
