//! `unlisted-hosts: ask` and `--reach`, against listeners of the tests' own.

use serde_json::json;

use super::{call_and_answer, coder, run_shell, shell, users};
use crate::support::*;

fn curl(address: &str) -> String {
    format!("curl -sSf --proxytunnel http://{address}/")
}

/// A client that knows of no proxy.
fn plain(address: &str) -> String {
    format!("curl -sSf --noproxy '*' http://{address}/")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_waits_for_an_answer_that_holds_once_for_the_session_or_for_the_project() {
    let (laptop, worker) = Machine::pair();
    let sites = [(); 3].map(|()| Site::at("127.0.0.1"));
    let open = async |cwd: &str| {
        let request = v1::CreateSessionRequest {
            source: Some(v1::create_session_request::Source::Manifest(coder("dev").to_string())),
            working_directory: worker.text_path(cwd),
            tools_machine: "worker".into(),
            ..Default::default()
        };
        let id = laptop.client().create_session(request).await.unwrap().session.unwrap().session_id;
        laptop.client().attach(&id, AttachIntent::Start).await.unwrap()
    };
    let ask = async |viewer: &mut Attachment, site: &Site, option| {
        let (modal, said) =
            call_and_answer(viewer, "shell", json!({"command": curl(&site.address)}), option).await;
        assert!(
            modal.prompt.contains(&format!("`shell` on `worker` to connect to {}?", site.address)),
            "{modal:?}"
        );
        assert_eq!(
            Vec::from_iter(modal.options.iter().map(|it| &it.id)),
            ["once", "session", "project", "refuse"]
        );
        said
    };
    let [once, session, project] = &sites;
    let mut viewer = open("work").await;
    let said = ask(&mut viewer, once, "refuse").await;
    assert!(
        said.contains(&format!("--reach {}", once.address)) && once.heard().is_empty(),
        "{said}"
    );
    for (site, option) in
        [(once, "once"), (once, "once"), (session, "session"), (project, "project")]
    {
        assert_eq!(ask(&mut viewer, site, option).await, "hello");
    }
    assert_eq!(
        shell(&mut viewer, &format!("{}; {}", curl(&session.address), curl(&project.address)))
            .await,
        "hellohello"
    );
    // Connections that wait together share a question.
    let both = format!(
        "curl -sSfZ --parallel-immediate --no-progress-meter http://{0}/a http://{0}/b",
        once.address
    );
    assert_eq!(
        call_and_answer(&mut viewer, "shell", json!({"command": both}), "session").await.1,
        "hellohello"
    );

    let mut later = open("work").await;
    assert_eq!(shell(&mut later, &curl(&project.address)).await, "hello");
    ask(&mut later, session, "refuse").await;
    worker.write("other/file", "");
    ask(&mut open("other").await, project, "refuse").await;
    assert_eq!(worker.exec("dev", &curl(&project.address)).ok().stdout, "hello");
    assert!(!laptop.path("home/approved-hosts.jsonl").exists());
    assert_eq!(worker.audited("egress-refused").len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_goes_when_its_connection_does() {
    let (machine, site) = (Machine::founder(), Site::at("127.0.0.1"));
    let (_, mut viewer) = machine.open(&coder("dev")).await;
    let command =
        format!("mkfifo pipe; {} & read _ <pipe; kill $!; sleep 600", curl(&site.address));
    viewer.enqueue(&format!("/tool shell {}", json!({"command": command}))).await.unwrap();
    next!(viewer, ModalRaised);
    machine.sh("echo >pipe");
    next!(viewer, ModalDismissed);
    assert!(viewer.state().busy && site.heard().is_empty());
}

#[test]
fn the_hosts_loopback_is_refused_with_yes_and_where_nobody_can_be_asked() {
    for (machine, _) in users() {
        let site = Site::at("127.0.0.1");
        let all = [
            curl(&site.address),
            plain(&site.address),
            curl(&format!("localhost:{}", site.port())),
        ]
        .join("; ");
        let said = run_shell(&machine, "dev", &[], &all).ok().stdout;
        assert!(said.contains("`--yes` approves only public hosts"), "{said}");
        assert!(machine.exec("dev", &all).stderr.contains("was not approved"));
        assert_eq!(site.heard(), [""; 0]);
        assert_eq!(machine.sh(&all), "hello".repeat(3));
    }
}

#[test]
fn reach_opens_one_service_over_plain_tcp_and_an_import_drops_it() {
    for (machine, _) in users() {
        let [service, other, named] = ["127.0.0.1", "127.0.0.1", "127.0.0.2"].map(Site::at);
        let by_name = format!("localhost:{}", service.port());
        let all = [&service.address, &by_name, &named.address, &other.address]
            .map(|it| plain(it))
            .join("; ");
        let flags = ["--reach", &by_name, "--reach", &named.address];
        let said = run_shell(&machine, "dev", &flags, &all).ok().stdout;
        assert_eq!((said.matches("hello").count(), other.heard().len()), (3, 0), "{said}");

        let (id, again) =
            (machine.session("id"), format!("/tool shell {}", json!({"command": plain(&by_name)})));
        assert_eq!(machine.run(&["send", &id, "--wait", &again]).ok().stdout, "hello\n");
        let archive = machine.write("archive.jsonl", machine.run(&["export", &id]).ok().stdout);
        let copy = machine.run(&["import", &archive, "--json"]).ok().json()["id"].take();
        assert!(
            !machine
                .run(&["send", copy.as_str().unwrap(), "--wait", &again])
                .ok()
                .stdout
                .contains("hello")
        );

        machine.write("home/catalog/listed.json", json!({"allowed-hosts": [named.address]}));
        for profile in ["workspace", "listed"] {
            run_shell(&machine, profile, &flags, &all)
                .fails(&["unauthorized", "do not let it reach"]);
        }
        run_shell(&machine, "dev", &["--reach", "database"], "true").exits(2);
    }
}

#[test]
fn a_guest_can_approve_only_the_private_hosts_that_its_ceiling_lists() {
    let (mut host, listed, other) = (Machine::new(), Site::at("127.0.0.1"), Site::at("127.0.0.1"));
    let paths = json!([{"source-path": "${working-directory}", "access-mode": "read-write"}]);
    host.write("home/catalog/cap.json", json!({"filesystem-paths": paths, "allowed-hosts": [listed.address], "unlisted-hosts": "ask"}));
    host.write("home/config.toml", "[[access]]\nuser = 'guest'\nceiling = 'cap'\ninline = true");
    host.up(&["--name", "laptop"]);
    let guest = host.enrol(Machine::new(), &["guest", "--user", "guest"]);
    let reach = |site: &Site| {
        run_shell(
            &guest,
            "dev",
            &["--tools-on", "laptop", "--reach", &site.address],
            &plain(&site.address),
        )
    };
    assert_eq!(reach(&listed).ok().stdout, "hello\n");
    reach(&other).fails(&["unauthorized", "ceiling"]);
    assert_eq!(other.heard(), [""; 0]);
}

mod on_hosts {
    use super::*;

    /// Both are given to the loopback of a host that has no route out.
    const PUBLIC: &str = "11.0.0.1";
    const LINK_LOCAL: &str = "169.254.77.1";

    #[test]
    fn yes_allows_public_hosts_only_and_link_local_ones_are_never_asked_for() {
        let Some(lan) = Lan::new() else { return };
        let host = lan.host();
        for address in [PUBLIC, LINK_LOCAL] {
            let mut ip = host.command("ip");
            ip.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
                .args(["address", "add", address, "dev", "lo"]);
            Running::start(&mut ip).wait().ok();
        }
        let [public, private, link_local] =
            [PUBLIC, &host.ip.to_string(), LINK_LOCAL].map(|it| host.run(|| Site::at(it)));
        let machine = Machine::new().on(&host);
        let all = [&public, &private, &link_local].map(|it| curl(&it.address)).join("; ");

        let said = run_shell(&machine, "dev", &[], &all).ok().stdout;
        assert!(said.starts_with("hello") && said.contains("class of address"), "{said}");
        assert_eq!([&public, &private, &link_local].map(|it| it.heard().len()), [1, 0, 0]);
        let prompt = format!("/tool shell {}", json!({"command": curl(&public.address)}));
        machine.run_agent(&coder("dev"), &["-p", &prompt]).ok();
        assert_eq!(public.heard(), [""; 0]);

        let said = run_shell(&machine, "dev", &[], &plain(&private.address)).ok().stdout;
        assert!(said.contains(&format!("--reach {}", private.address)), "{said}");
        assert_eq!(
            run_shell(&machine, "dev", &["--reach", &private.address], &plain(&private.address))
                .ok()
                .stdout,
            "hello\n"
        );
        run_shell(&machine, "dev", &["--reach", &link_local.address], "true")
            .fails(&["link-local"]);
        assert_eq!(machine.sh(&all), "hello".repeat(3));
    }

    #[test]
    fn a_name_is_reached_over_plain_tcp_and_one_that_turns_out_private_needs_a_person() {
        let Some(lan) = Lan::new() else { return };
        let host = lan.host();
        let (site, machine) = (host.run(|| Site::at("127.0.0.1")), Machine::new().on(&host));
        // The C library takes this for 127.0.0.1, but only a look-up shows that.
        let named = format!("0x7f.1:{}", site.port());
        let said = run_shell(
            &machine,
            "dev",
            &[],
            &format!(
                "python3 -c '{}' 'CONNECT {named}'",
                include_str!("../support/fetch.py").replace('\'', "'\\''")
            ),
        )
        .ok()
        .stdout;
        assert!(said.starts_with("403") && site.heard().is_empty(), "{said}");

        let own_name = format!(
            "{}:{}",
            machine.sh("awk '$1 == \"127.0.0.1\" { print $NF }' /etc/hosts | tail -n 1").trim(),
            site.port()
        );
        assert_eq!(
            run_shell(&machine, "dev", &["--reach", &own_name], &plain(&own_name)).ok().stdout,
            "hello\n"
        );
    }
}
