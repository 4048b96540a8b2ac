//! A new CA, while a thief has the old one's key.

use outrigger_transport::{CredentialFiles, Destination, DialTarget, Dialer, Keyring, Service};
use v1::mesh_service_client::MeshServiceClient;

use super::*;

/// Credentials for `victim`'s identity with a key of the thief's own, from the CA that `holder` has now.
fn forge(thief: &Machine, holder: &Machine, victim: &Machine) -> CredentialFiles {
    let ca = holder.read("home/identity/ca.pem");
    let ca_key = rcgen::KeyPair::from_pem(&holder.read("home/identity/ca-key.pem")).unwrap();
    let (issuer, key) = (
        rcgen::Issuer::from_ca_cert_pem(&ca, ca_key).unwrap(),
        rcgen::KeyPair::generate().unwrap(),
    );
    let mut params = rcgen::CertificateParams::default();
    params.subject_alt_names =
        vec![rcgen::SanType::URI(victim.network().me().to_string().try_into().unwrap())];
    let certificate = params.signed_by(&key, &issuer).unwrap().pem();
    let [ca, cert, key] = [("ca", ca), ("cert", certificate), ("key", key.serialize_pem())]
        .map(|(name, pem)| thief.write(name, pem).into());
    CredentialFiles { ca, cert, key }
}

fn dial(files: &CredentialFiles, node: &Machine, service: Service) -> Channel {
    let way = DialTarget::Direct(node.ready["address"].as_str().unwrap().into());
    let dialer = Dialer::Member(Keyring::open(files.clone()).unwrap().into(), None);
    Channel::dial(dialer, Destination { machine_id: None, service }, move || Ok(vec![way.clone()]))
}

async fn watch(channel: Channel, session_id: &str) -> tonic::Streaming<v1::AttachResponse> {
    let request = v1::AttachRequest { session_id: session_id.into(), ..Default::default() };
    v1::session_service_client::SessionServiceClient::new(channel)
        .attach(request)
        .await
        .unwrap()
        .into_inner()
}

async fn until_cut(mut frames: tonic::Streaming<v1::AttachResponse>) {
    let cut = async { while frames.message().await.is_ok_and(|frame| frame.is_some()) {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), cut).await.unwrap();
}

fn ca_of(machine: &Machine) -> String {
    machine.read("home/identity/ca.pem")
}

fn step(holder: &Machine) -> Value {
    holder.run(&["ca", "status", "--json"]).ok().json()["step"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_go_on_and_the_thief_gets_nothing_and_is_cut_off() {
    let laptop = Machine::founder();
    let mut worker = joined(&laptop, &[&WORKER[..], &["--hub", &url(&laptop)]].concat());
    worker.up(&[]);
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine", "--role", "admin"]);
    let old = laptop.enrol(Machine::new(), &["old", "--mine"]);
    laptop.run(&["revoke", "old"]).ok();
    drop(old);
    let (_, mut viewer) = desk.open(&tool_on("worker")).await;
    let pid = tool_pid(&mut viewer).await;

    let thief = Machine::new();
    let forged = forge(&thief, &laptop, &desk);
    let stolen_stream = watch(dial(&forged, &desk, Service::Owner), viewer.session_id()).await;
    let mut mesh = MeshServiceClient::new(dial(&forged, &laptop, Service::Executor));
    let invite = v1::InviteRequest { name: "mole".into(), ..Default::default() };
    assert!(mesh.invite(invite).await.unwrap_err().message().contains("not the one on record"));
    let csr =
        rcgen::CertificateParams::default().serialize_request(&rcgen::KeyPair::generate().unwrap());
    let renewal = v1::RenewRequest { certificate_request_pem: csr.unwrap().pem().unwrap() };
    let recorded = || laptop.network().directory().find("desk").unwrap().unwrap().keys;
    let before = recorded();
    mesh.renew(renewal.clone()).await.unwrap();
    assert_eq!(recorded(), before);

    let (unused, old_ca) = (token(&laptop, &["late", "--mine"]), ca_of(&laptop));
    let client = joined(&laptop, &["ci", "--mine", "--role", "client"]);
    let mut rotating = desk.start(&["ca", "rotate", "--json"]);
    eventually("certificates are issued", || step(&laptop) == "issue");
    assert!(mesh.renew(renewal).await.unwrap_err().message().contains("not the one on record"));
    eventually("the client has followed", || {
        client.run(&["sessions"]).ok();
        assert_ne!(ca_of(&client), old_ca);
        ca_of(&client).matches("BEGIN").count() == 1
    });
    assert_eq!(
        rotating.wait().ok().json(),
        json!({"holder": "laptop", "step": null, "waiting": []})
    );

    for machine in [&worker, &desk, &client] {
        assert!(ca_of(machine) == ca_of(&laptop) && ca_of(machine) != old_ca);
        assert!(machine.network().revocations().current().find("old").is_some());
    }
    until_cut(stolen_stream).await;
    thief.write("ca", old_ca + &ca_of(&laptop));
    for node in [&laptop, &desk] {
        let mut mesh = MeshServiceClient::new(dial(&forged, node, Service::Executor));
        assert!(mesh.list_machines(v1::ListMachinesRequest {}).await.is_err());
    }
    // Any connection that was not extended has ended by now, as the thief's has.
    wait_past(SystemTime::now() + std::time::Duration::from_secs(7));
    assert_eq!(tool_pid(&mut viewer).await, pid);
    Machine::new().run(&["join", &unused]).exits(1);
    use_tool(&laptop.enrol(Machine::new(), &["new", "--mine"]), "worker").ok();
    assert_eq!(laptop.audited("rotating-ca").len(), 1);
}

#[test]
fn a_crash_at_each_step_is_resumed_and_who_stays_away_rejoins() {
    let (mut laptop, mut worker) = Machine::pair();
    let [mut late, mut away] =
        ["late", "away"].map(|name| laptop.enrol(Machine::new(), &[name, "--mine"]));
    away.run(&["run", "echo", "-p", "Kept"]).ok();
    (late.node, away.node) = (None, None);
    let mut earlier = ca_of(&laptop);
    let rotating = laptop.start(&["ca", "rotate"]);
    for wanted in ["trust", "issue"] {
        eventually(wanted, || step(&laptop) == wanted);
        (laptop.node, worker.node) = (None, None);
        // The step's bundle was the last write before the power went.
        laptop.write("home/identity/ca.pem", std::mem::replace(&mut earlier, ca_of(&laptop)));
        laptop.up(&[]);
        worker.up(&[]);
        use_tool(&laptop, "worker").ok();
    }
    drop(rotating);
    laptop.run(&["invite", "new", "--mine"]).fails(&["being replaced"]);
    late.up(&[]);
    eventually("it has caught up", || {
        laptop.run(&["ca", "status", "--json"]).ok().json()["waiting"] == json!(["away"])
    });
    use_tool(&late, "worker").ok();

    let finished = laptop.run(&["ca", "rotate", "--force"]).ok();
    assert!(finished.stderr.contains("`away`"), "{finished:#?}");
    away.up(&[]);
    assert_eq!(listed(&laptop, "away")["reachable"], false);
    away.run(&["join", &token(&laptop, &["away", "--rejoin"])]).ok();
    use_tool(&away, "worker").ok();
    assert_eq!(late.session("title"), "/tool greet {}");
    assert!(late.run(&["sessions"]).ok().stdout.contains("Kept"));
}

#[test]
fn the_ca_moves_with_no_key_sent_and_its_old_machine_can_be_revoked() {
    let (laptop, worker) = Machine::pair();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine", "--role", "admin"]);
    let old_key = laptop.read("home/identity/ca-key.pem");
    laptop.run(&["ca", "move", "worker"]).fails(&["not an `admin`"]);
    worker.run(&["ca", "rotate"]).fails(&["Only an `admin`"]);
    assert_eq!(
        laptop.run(&["ca", "move", "desk", "--json"]).ok().json(),
        json!({"holder": "desk", "step": null, "waiting": []})
    );

    assert!(!laptop.path("home/identity/ca-key.pem").exists());
    assert_ne!(desk.read("home/identity/ca-key.pem"), old_key);
    assert_eq!(listed(&worker, "desk")["holdsCa"], true);
    let new = laptop.enrol(Machine::new(), &["new", "--mine"]);
    desk.run(&["revoke", "laptop"]).ok();
    drop(laptop);
    use_tool(&new, "worker").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_ends_with_its_certificate_even_though_that_machine_has_renewed() {
    let laptop = founder_issuing("12s");
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let thief = Machine::new();
    let [ca, cert, key] = ["ca", "cert", "key"]
        .map(|name| thief.write(name, desk.read(&format!("home/identity/{name}.pem"))).into());
    let stolen = watch(
        dial(&CredentialFiles { ca, cert, key }, &laptop, Service::Owner),
        viewer.session_id(),
    )
    .await;
    let mut own =
        watch(dial(desk.network().files(), &laptop, Service::Owner), viewer.session_id()).await;
    let end = end_of(&desk);

    until_cut(stolen).await;
    assert!(SystemTime::now() > end && end_of(&desk) > end);
    turn(&mut viewer, "Still here").await;
    while !matches!(
        own.message().await.unwrap().unwrap().frame.unwrap().kind,
        Some(Seen::TurnCompleted(_))
    ) {}
}
