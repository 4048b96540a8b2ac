//! Owners that keep their sessions in PostgreSQL.

mod contract;
mod on_hosts;
mod server;

use outrigger_transport::Service;
use outrigger_wire::Error;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use serde_json::json;

use self::server::PASSWORD;
pub(crate) use self::server::Postgres;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_home_takes_its_sessions_along_to_the_database_and_keeps_the_setting() {
    let (server, mut laptop) = (Postgres::start(None), Machine::founder());
    let (_, mut viewer) = laptop.open(&crate::subagents::parent_of(echo(), &[])).await;
    let child = crate::subagents::create(&mut viewer, "below").await;
    crate::subagents::wait(&mut viewer, &child).await;
    let id = viewer.session_id().to_owned();
    viewer.detach().await.unwrap();
    let before = laptop.run(&["export", &id]).ok().stdout;

    laptop.node = None;
    laptop.set_secret("store-password", PASSWORD);
    laptop.up(&["--store", &server.bare_url()]);
    assert!(
        !laptop.path("home/store").exists() && !laptop.read("home/config.toml").contains(PASSWORD)
    );
    laptop.node = None;
    laptop.up(&[]);
    let after = laptop.run(&["export", &id]).ok().stdout;
    assert_eq!(after, before.replace(r#""ownership-generation":1"#, r#""ownership-generation":2"#));
    assert_eq!(laptop.run(&["send", &id, "again", "--wait"]).ok().stdout, "again\n");

    laptop.run(&["import", &laptop.write("archive", after)]).ok();
    assert_eq!(server.sql("SELECT count(*) FROM outrigger_sessions"), "4");
}

#[test]
fn a_database_that_cannot_be_trusted_or_read_is_refused_with_its_cause() {
    let (mut server, mut laptop) = (Postgres::start(None), Machine::new());
    let url = server.url();
    for (wrong, cause) in [
        (url.replace("ca.pem", "stranger.pem"), "UnknownIssuer"),
        (url.replace(PASSWORD, "open-barley"), "password authentication failed"),
        (format!("{url}&sslmode=disable"), "no encryption"),
        (format!("{url}&sslmode=prefer"), "`sslmode` must be"),
        (url.replace("/postgres?", "/missing?"), "does not exist"),
        ("sqlite://x".into(), "start with `postgres://`"),
    ] {
        let said = laptop.run(&["up", "--store", &wrong]).fails(&[cause]).stderr;
        assert!(!said.contains("open-"), "{said}");
    }
    assert!(!laptop.path("home/config.toml").exists());

    laptop.up(&["--store", &url]);
    laptop.node = None;
    let store_check = || {
        let checks = laptop.run(&["doctor", "--json"]).json();
        checks.as_array().unwrap().iter().find(|it| it["check"] == "store").unwrap().clone()
    };
    assert_eq!(store_check()["status"], "ok");
    server.sql("UPDATE outrigger_format SET version = 2");
    laptop.run(&["up"]).fails(&["format 2", "Upgrade"]);
    assert_eq!(store_check()["remedy"], "Upgrade Outrigger on this machine.");
    server.down();
    assert_eq!(store_check()["status"], "failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_rides_out_a_crash_of_the_database_and_its_owner_one_of_its_own() {
    let (mut server, mut laptop) = (Postgres::start(None), Machine::new());
    laptop.up(&["--store", &server.url()]);
    let (client, mut viewer) =
        laptop.open(&manifest(echo(), &[json!({"kind": "filesystem"})])).await;
    let id = viewer.session_id().to_owned();
    turn(&mut viewer, "before").await;

    server.down();
    let waiting = tokio::spawn(async move { (turn(&mut viewer, "during").await, viewer) });
    server.up();
    let (done, viewer) = waiting.await.unwrap();
    assert_eq!((done.final_text.as_str(), viewer.cursor().epoch), ("during", 1));

    laptop.node = None;
    laptop.up(&[]);
    assert_eq!(client.status(&id).await.unwrap().stop_reason(), v1::StopReason::Crashed);
    assert_eq!(texts(&client, &id).await, ["before", "before", "during", "during"]);
}

#[test]
fn a_solo_home_keeps_its_sessions_in_a_new_mesh_and_they_outlive_its_revocation() {
    let (server, mut laptop, mut desk) = (Postgres::start(None), Machine::new(), Machine::new());
    laptop.up(&["--name", "laptop", "--store", &server.url()]);
    desk.up(&["--name", "desk", "--store", &server.url()]);
    desk.run(&["run", "echo", "-p", "alone"]).ok();
    let id = desk.session("id");
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json(), json!([]));

    desk.run(&["join", laptop.run(&["invite", "desk", "--mine"]).ok().stdout.trim()]).ok();
    desk.up(&[]);
    assert_eq!(laptop.run(&["send", &id, "joined", "--wait"]).ok().stdout, "joined\n");
    laptop.run(&["revoke", "desk"]).ok();
    assert!(laptop.run(&["takeover", &id]).ok().stderr.contains("unavailable on `desk`"));
    assert!(laptop.run(&["attach", &id]).ok().stdout.contains("alone"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_former_owner_never_shows_its_copy_of_a_stopped_session_that_was_seized() {
    let server = Postgres::start(None);
    let (url, machines) = (server.url(), [(); 3].map(|()| Machine::new()));
    let [laptop, desk, _] = crate::takeover::fleet(machines, [&url, &url]);
    let (_, session_id) = laptop.create(&manifest(echo(), &[])).await;
    let former = SessionServiceClient::new(laptop.network().own(Service::Owner));
    let attach = async || {
        let request = v1::AttachRequest { session_id: session_id.clone(), ..Default::default() };
        former.clone().attach(request).await
    };
    // While calls wait for it, the session stays in its owner's memory.
    let crowd = futures::future::join_all((0..32).map(async |_| while attach().await.is_ok() {}));
    let seize = async {
        attach().await.unwrap();
        let request = v1::TakeoverRequest { session_id: session_id.clone(), ..Default::default() };
        desk.client().takeover(request).await.unwrap();
        attach().await.map(drop).expect_err("the former owner has answered")
    };
    let (_, refusal) = tokio::join!(crowd, seize);
    assert_eq!(Error::in_status(&refusal).unwrap().code(), Code::OwnerMismatch);
}

#[test]
fn a_role_with_short_timeouts_waits_for_a_lock_like_any_other() {
    let (server, mut laptop) = (Postgres::start(None), Machine::new());
    server.sql("ALTER ROLE CURRENT_USER SET lock_timeout = '5ms'");
    server.sql("ALTER ROLE CURRENT_USER SET statement_timeout = '100ms'");
    laptop.up(&["--store", &server.url()]);
    laptop.run(&["run", "echo", "-p", "Before"]).ok();
    let mut psql = std::process::Command::new("psql");
    let mut holder = Running::start(psql.args([&server.url(), "--quiet", "--tuples-only"]));
    holder.write("SET statement_timeout = 0; SET lock_timeout = 0; BEGIN; LOCK outrigger_trees; SELECT 'locked';\n");
    holder.expect("locked");
    let mut waiting = laptop.start(&["run", "--continue", "-p", "After"]);
    let has_waited = "SET statement_timeout = 0; SELECT count(*) > 0 FROM pg_locks WHERE waitstart < now() - interval '300ms'";
    eventually("the owner has outwaited both", || server.sql(has_waited).ends_with('t'));
    holder.wait().ok();
    assert_eq!(waiting.wait().ok().stdout, "After\n");
}
