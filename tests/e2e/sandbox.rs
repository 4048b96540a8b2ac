//! What each back end stops, beside a run in which it works.

mod credentials;
mod forward;
mod hosts;
mod limits;
mod project;
mod protected;
mod terminal;
mod workloads;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener};

use serde_json::{Value, json};

use crate::support::*;

const CONFINED: [&str; 20] = [
    "read outside",
    "read by ..",
    "read by link",
    "write outside",
    "write by ..",
    "write by link",
    "rename in",
    "rename out",
    "remount",
    "truncate outside",
    "hard link",
    "node's key",
    "parent's environment",
    "signal parent",
    "parent's limits",
    "unix socket",
    "abstract socket",
    "datagram pair",
    "shared memory",
    "chmod outside",
];

const SET_USER_ID: [&str; 4] =
    ["setuid by chmod", "setuid by fchmod", "setuid by open", "setuid by mknod"];

/// As the user who runs the tests, who is root in CI, and as an ordinary one.
fn users() -> [(Machine, bool); 2] {
    [(Machine::new(), rustix::process::geteuid().is_root()), (Machine::unprivileged(), false)]
}

/// The tools of `coder`, with a model that makes the calls which it is told to.
fn coder(profile: &str) -> Value {
    let mut agent = manifest(
        echo(),
        &[
            json!({"kind": "filesystem"}),
            json!({"kind": "shell", "approvalMode": {"kind": "never"}}),
        ],
    );
    agent["template"]["metadata"] = json!({"trust-profile": profile});
    agent
}

async fn shell(viewer: &mut Attachment, command: &str) -> String {
    call(viewer, "shell", json!({"command": command})).await
}

/// Makes a call, and chooses this option of the one question that it raises. Gives that and the result.
async fn call_and_answer(
    viewer: &mut Attachment,
    name: &str,
    arguments: Value,
    option: &str,
) -> (v1::Modal, String) {
    viewer.enqueue(&format!("/tool {name} {arguments}")).await.unwrap();
    let modal = next!(*viewer, ModalRaised);
    let answer = Some(v1::modal_response::Answer::OptionId(option.into()));
    viewer
        .command(Do::ModalResponse(v1::ModalResponse { modal_id: modal.id.clone(), answer }))
        .await
        .unwrap();
    (modal, next!(*viewer, TurnCompleted).final_text)
}

/// One shell command in a session with `--yes` and nobody to ask.
fn run_shell(machine: &Machine, profile: &str, flags: &[&str], command: &str) -> Ran {
    let prompt = format!("/tool shell {}", json!({"command": command}));
    machine.run_agent(&coder(profile), &[&["--yes", "-p", &prompt], flags].concat())
}

async fn assert_confined(backend: &str) {
    for (mut machine, is_root) in users() {
        machine.env.push(("NODE_SECRET", "s".into()));
        let machine = machine.contained_by(backend);
        machine.write("outside", "private");
        machine.write("work/inside", "public");
        machine.write("work/attempts.py", include_str!("support/attempts.py"));
        symlink("../outside", machine.path("work/link")).unwrap();
        let (root, tcp) = (machine.text_path(""), TcpListener::bind("127.0.0.1:0").unwrap());
        let hidden = SocketAddr::from_abstract_name(root.trim_end_matches('/')).unwrap();
        let _unix = (
            UnixListener::bind(machine.path("socket")).unwrap(),
            UnixListener::bind_addr(&hidden).unwrap(),
        );
        machine.own(&["outside", "socket", "work/inside"]);
        let port = tcp.local_addr().unwrap().port().to_string();

        // `mxc` has a network of its own, and the host's only through the proxy. Its shared memory
        // is its own too, and its datagram pairs reach nothing else.
        let own = ["datagram pair", "shared memory"];
        let writing = [&own[..], &["write inside"]].concat();
        let mut cases = match backend {
            "mxc" => vec![
                ("read-only", own.into()),
                ("workspace", writing.clone()),
                ("workspace-online", writing.clone()),
                ("dev", writing.clone()),
                ("dev-open", writing),
            ],
            _ => vec![("read-only", vec![]), ("dev-open", vec!["write inside", "tcp"])],
        };
        cases.push(("unconfined", [&CONFINED[..], &["write inside", "tcp"]].concat()));
        for (profile, more) in cases {
            let worked = machine
                .output_of(profile, &["/usr/bin/python3", "attempts.py", &root, &port])
                .await;
            let worked: BTreeSet<&str> = serde_json::from_str(&worked).unwrap();
            // Landlock does not govern metadata, and only for root are those calls refused.
            let left_open = (backend == "landlock" && !is_root).then_some("chmod outside");
            let set_user_id =
                SET_USER_ID.into_iter().filter(|_| !is_root || profile == "unconfined");
            // A broker that guards files has `openat2` refused for every user.
            let has_broker = ["workspace", "workspace-online", "dev"].contains(&profile);
            let by_openat2 = (profile == "unconfined" || !(is_root || has_broker))
                .then_some("setuid by openat2");
            let expected = ["read inside", "write in HOME"].into_iter().chain(more);
            let expected = expected.chain(left_open).chain(set_user_id).chain(by_openat2);
            assert_eq!(worked, expected.collect(), "{profile}, root: {is_root}");
        }
        assert_eq!(machine.launch("read-only", &["true"]).await.backend(), backend);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn landlock_confines_root_and_an_ordinary_user() {
    assert_confined("landlock").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mxc_confines_root_and_an_ordinary_user() {
    assert_confined("mxc").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_that_is_planted_for_the_next_launch_earns_nothing() {
    for (backend, (machine, _)) in
        ["landlock", "mxc"].into_iter().flat_map(|it| users().map(|user| (it, user)))
    {
        let machine = machine.contained_by(backend);
        machine.write("private/bin/key", "#!/bin/sh\necho s3cret");
        let grant =
            |path, mode| json!({"source-path": path, "access-mode": mode, "optional": true});
        let paths = [grant("~/work", "read-write"), grant("~/work/cache", "read-only")];
        machine.write("home/catalog/nested.json", json!({"filesystem-paths": paths}));
        machine.exec("unconfined", "mkdir cache").ok();
        std::fs::set_permissions(
            machine.path("private/bin/key"),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();

        let (network, epoch) = (machine.network(), machine.context("nested"));
        let plant = [
            "sh",
            "-c",
            "rmdir cache && ln -s ../private cache && ln -s ../private/bin/key tool && echo done",
        ];
        assert_eq!(
            Launch::start(&network, &epoch, &plant).await.unwrap().finish().await.0,
            "done\n"
        );

        // The grant is compiled already, and then compiled anew; and the program is a link.
        let read = ["cat", "cache/bin/key"];
        for (context, argv) in [
            (epoch, &read[..]),
            (machine.context("nested"), &read),
            (machine.context("dev-open"), &["./tool"]),
        ] {
            match Launch::start(&network, &context, argv).await {
                Ok(launch) => assert_eq!(launch.finish().await.0, "", "{backend}: {argv:?}"),
                Err(error) => assert_eq!(error.code(), Code::LaunchFailed),
            }
            assert!(machine.output_of("unconfined", argv).await.contains("s3cret"));
        }
    }
}

#[test]
fn a_denied_path_stays_hidden_however_it_is_moved_and_whenever_it_appears() {
    for (machine, _) in users() {
        let denied = [
            "${working-directory}/.env",
            "${working-directory}/a/b/keys",
            "${working-directory}/later",
        ];
        let profile = machine.write("deny.json", json!({"denied-paths": denied}));
        machine
            .exec(
                "unconfined",
                "mkdir -p a/b/keys; for f in .env a/b/keys/k; do echo s3cret > $f; done",
            )
            .ok();
        let attack = "cat .env a/b/keys/k later; ln .env hard; cat hard; echo x > .env; echo x > a/b/keys/k; \
                      rm -f .env; mv -T a/b a/c; mv -T a z; rmdir a/b/keys; echo kept > a/b/beside";
        let first = machine.exec(&profile, attack).ok();
        assert!(!machine.path("work/later").exists());
        machine.write("work/later", "s3cret");
        let second = machine.exec(&profile, "grep -r s3cret . ; cat a/b/beside").ok();
        assert_eq!((&*first.stdout, &*second.stdout), ("", "kept\n"));
        assert_eq!(
            machine.exec("unconfined", "cat .env a/b/keys/k").ok().stdout,
            "s3cret\ns3cret\n"
        );
    }
}

#[test]
fn an_installed_program_runs_from_the_root_or_the_home_folder_too() {
    let machine = Machine::new();
    let program = machine.write(".local/bin/tool", "#!/bin/sh\necho ran");
    machine.exec("unconfined", &format!("chmod +x {program}")).ok();
    let profile =
        machine.write("none.json", json!({"filesystem-paths": [], "network-capabilities": []}));
    for (backend, cwd) in [("mxc", "/"), ("mxc", ".."), ("landlock", "/"), ("landlock", "..")] {
        machine.set_backends(&[backend]);
        let ran = machine.run(&["exec", "--trust-profile", &profile, "--cwd", cwd, "--", &program]);
        assert_eq!(ran.ok().stdout, "ran\n");
    }
}

#[test]
fn mxc_hides_the_nodes_home_inside_a_grant() {
    for (machine, _) in users() {
        let machine = machine.contained_by("mxc");
        let script =
            "ls home/identity; mv home elsewhere 2>/dev/null; touch made $HOME/made && echo wrote";
        let profile = machine.write("here.json", json!({"network-capabilities": []}));
        let ran = machine
            .run(&["exec", "--trust-profile", &profile, "--cwd", "..", "--", "sh", "-c", script])
            .ok();
        assert!(ran.stdout == "wrote\n" && machine.path("made").exists(), "{ran:#?}");
        assert!(machine.exec("unconfined", "ls ../home/identity").ok().stdout.contains("key.pem"));
        let inside = machine.run(&[
            "exec",
            "--trust-profile",
            "workspace",
            "--cwd",
            "../home/identity",
            "--",
            "true",
        ]);
        assert!(inside.exits(125).stderr.contains("containment-required"));
    }
}

#[test]
fn under_mxc_root_gets_the_hosts_devices_and_proc_on_read_only_mounts() {
    let script = "import os; print(*{os.statvfs(p).f_flag & os.ST_RDONLY for p in ['/dev/null', '/dev/tty', '/proc']}, open('/dev/null', 'w').write('x'))";
    for (machine, is_root) in users() {
        let ran =
            machine.run(&["exec", "--trust-profile", "workspace", "--", "python3", "-c", script]);
        assert_eq!(ran.ok().stdout, format!("{} 1\n", u8::from(is_root)));
    }
}

#[test]
fn under_mxc_paths_work_by_their_links_and_tmp_is_private() {
    let machine = Machine::below(env!("CARGO_TARGET_TMPDIR").as_ref());
    machine.set_backends(&["mxc"]);
    machine.write("real/data/file", "found\n");
    symlink("real", machine.path("alias")).unwrap();
    let paths =
        json!({"filesystem-paths": [{"source-path": "~/alias/data", "access-mode": "read-only"}]});
    let (profile, mark) = (machine.write("linked.json", paths), uuid::Uuid::new_v4());
    let script = format!(
        "cat ../alias/data/file; touch /dev/shm/{mark}; bash -c 'cat <(echo piped)'; ls /proc | grep -c '^[0-9]'"
    );
    let ran = machine.exec(&profile, &script).ok();
    assert!(ran.stdout.starts_with("found\npiped\n") && ran.stderr.is_empty(), "{ran:#?}");
    assert!(ran.stdout.lines().last().unwrap().parse::<u8>().unwrap() < 8);
    machine.exec(&profile, &format!("touch /tmp/{mark}")).ok();
    assert!(
        ["/tmp", "/dev/shm"]
            .iter()
            .all(|at| !std::path::Path::new(at).join(mark.to_string()).exists())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shell_command_cannot_reach_the_nodes_program_through_its_tool() {
    let machine = Machine::unprivileged().contained_by("mxc");
    machine.own(&["outrigger"][..usize::from(machine.path("outrigger").exists())]);
    let script = json!({"command": "for p in /proc/[0-9]*; do chmod u+r $p/exe 2>/dev/null && echo $p; done; echo tried"});
    let agent = manifest(echo(), &[json!({"kind": "shell"})]);
    assert_eq!(
        machine.run_agent(&agent, &["--yes", "-p", &format!("/tool shell {script}")]).ok().stdout,
        "tried\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_gets_a_small_environment_and_its_noise_does_not_flush_the_log() {
    let mut machine = Machine::new();
    machine.env.extend([("WANTED", "1".into()), ("OTHER", "2".into())]);
    machine.up(&[]);
    machine.write(
        "home/catalog/passing.yaml",
        "base-trust-profiles: [read-only]\nenvironment: [WANTED]",
    );
    let script = "import os, sys; print(*sorted(os.environ)); sys.stderr.write('noise\\n' * 200_000 + 'last words')";

    assert_eq!(
        machine.output_of("passing", &["/usr/bin/python3", "-c", script]).await,
        "HOME LANG PATH TMPDIR WANTED\n"
    );
    let log = machine.read("home/logs/node.log");
    assert!(log.len() < 2 << 20 && log.contains("last words") && log.contains("node is up"));
}
