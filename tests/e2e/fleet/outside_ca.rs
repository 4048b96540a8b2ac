//! Certificates that another CA issues.

use outrigger_transport::{CredentialFiles, Dialer};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};

use super::*;

const TLS: &str =
    "[tls]\nca-file = 'tls/root.pem'\ncert-file = 'tls/chain.pem'\nkey-file = 'tls/key.pem'\n";

/// A root, and the intermediate that issues.
struct Pki([CertifiedIssuer<'static, KeyPair>; 2]);

impl Pki {
    fn new() -> Self {
        let ca = |name: &str| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(ca("root"), key()).unwrap();
        let issuing = CertifiedIssuer::signed_by(ca("issuing"), key(), &root).unwrap();
        Self([root, issuing])
    }

    /// Replaces a home's files. The certificate has the URI as its only name, and ends in `year`.
    fn issue(&self, machine: &Machine, uri: &str, year: i32) {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.subject_alt_names = vec![SanType::URI(uri.try_into().unwrap())];
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let [root, issuing] = &self.0;
        machine.write("home/tls/root.pem", root.pem());
        machine.write(
            "home/tls/chain.pem",
            params.signed_by(&key, issuing).unwrap().pem() + &issuing.pem(),
        );
        machine.write("home/tls/key.pem", key.serialize_pem());
    }

    fn home(&self, id: &str, role: &str) -> Machine {
        let machine = Machine::new();
        machine.write("home/config.toml", TLS);
        self.issue(&machine, &uri(id, role), 3000);
        machine
    }

    fn founder(&self) -> Machine {
        let mut laptop = self.home("host-1", "admin");
        laptop.up(&["--name", "laptop"]);
        laptop
    }
}

fn uri(id: &str, role: &str) -> String {
    format!("spiffe://example.test/user/ada/machine/{id}/role/{role}")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mesh_runs_on_outside_files_follows_them_and_still_revokes() {
    let pki = Pki::new();
    let laptop = pki.founder();
    let worker = laptop.enrol(pki.home("host-2", "worker"), &WORKER);
    assert_eq!(worker.identity()["uri"], uri("host-2", "worker"));
    assert!(!worker.path("home/identity/key.pem").exists());
    let mut viewer = laptop.open(&tool_on("worker")).await.1;
    let pid = tool_pid(&mut viewer).await;

    pki.issue(&worker, &uri("host-2", "worker"), 2000);
    assert_eq!(listed(&laptop, "worker")["reachable"], false);
    assert!(doctor(&worker, "certificate")["remedy"].to_string().contains("[tls]"));
    pki.issue(&worker, &uri("host-2", "worker"), 3001);
    assert_eq!(listed(&laptop, "worker")["reachable"], true);
    assert_eq!(tool_pid(&mut viewer).await, pid);

    laptop.run(&["revoke", "worker"]).ok();
    eventually("the launch on it has ended", || !is_alive(pid));
    pki.issue(&worker, &uri("host-2", "worker"), 3002);
    assert!(worker.run(&["machines"]).ok().stderr.contains("was revoked"));
}

#[test]
fn a_certificate_that_does_not_fit_the_invitation_or_the_mesh_is_refused() {
    let pki = Pki::new();
    let laptop = pki.founder();
    let invitation = token(&laptop, &WORKER);
    let join = |machine: &Machine| machine.run(&["join", &invitation]);

    join(&Machine::new()).fails(&["outside CA", "[tls]"]);
    join(&pki.home("host-2", "member")).fails(&["not for the user and the role"]);
    join(&pki.home("host-1", "worker")).fails(&["in the mesh already"]);
    join(&Pki::new().home("host-2", "worker")).fails(&["invalid peer certificate"]);
    let worker = pki.home("host-2", "worker");
    worker.run(&["up"]).fails(&["Only an `admin` makes a mesh"]);
    worker.run(&["join", &token(&Machine::founder(), &WORKER)]).fails(&["Remove `[tls]`"]);
    worker.write("home/tls/key.pem", laptop.read("home/tls/key.pem"));
    join(&worker).fails(&["[tls]", "the key is not the certificate's"]);
    pki.issue(&worker, &uri("host-2", "worker"), 3000);
    join(&worker).ok();

    pki.issue(&worker, &uri("host-2", "admin"), 3000);
    worker.run(&["up"]).fails(&["is not the identity that this home has"]);
    assert_eq!(doctor(&worker, "certificate")["status"], "failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_mesh_under_the_same_ca_is_a_stranger() {
    let pki = Pki::new();
    let (laptop, mut other) = (pki.founder(), pki.home("host-1", "admin"));
    pki.issue(&other, &uri("host-1", "admin").replace("example", "other"), 3000);
    other.up(&[]);
    let address = laptop.ready["address"].as_str().unwrap();
    let mut endpoint = other.identity();
    endpoint["address"] = address.into();
    let careful = Client::new(&serde_json::from_value(endpoint).unwrap()).unwrap();
    assert!(careful.sessions("").await.unwrap_err().cause().unwrap().contains("another machine"));

    let [ca, cert, key] =
        ["root", "chain", "key"].map(|it| other.path(&format!("home/tls/{it}.pem")));
    let careless = Dialer::Fixed(CredentialFiles { ca, cert, key }.read().unwrap().client);
    let error = list_over(&careless.node_at(address)).await.unwrap_err();
    assert!(error.members().message.contains("certificate of the mesh"), "{error}");
}
