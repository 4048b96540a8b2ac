//! What a sandbox sees around its project: keys, sockets, scratch space, programs and its repository.

use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::json;

use super::{coder, run_shell, shell, users};
use crate::support::*;

const IDENTITY: &str =
    "git config --global user.name Author; git config --global user.email author@example.com";

fn exec_in(machine: &Machine, profile: &str, cwd: &str, script: &str) -> Ran {
    machine.run(&["exec", "--trust-profile", profile, "--cwd", cwd, "--", "sh", "-c", script])
}

fn grants(paths: &[&str]) -> serde_json::Value {
    let rules = paths.iter().map(|path| json!({"source-path": path, "access-mode": "read-write"}));
    json!({"filesystem-paths": Vec::from_iter(rules)})
}

#[test]
fn a_built_in_profile_is_refused_in_the_home_folder_and_above() {
    let machine = Machine::unprivileged();
    let derived = machine.write("derived.json", json!({"base-trust-profiles": ["dev"]}));
    for profile in ["dev", "dev-open", "workspace", "workspace-online", "read-only", &derived] {
        for cwd in ["..", "/"] {
            assert!(
                exec_in(&machine, profile, cwd, "true").exits(125).stderr.contains("home folder")
            );
        }
    }
    exec_in(&machine, "unconfined", "..", "true").ok();
}

#[test]
fn keys_are_denied_inside_any_grant_unless_a_profile_names_them() {
    for (machine, _) in users() {
        machine.sh("cd; mkdir .ssh .aws dotfiles; ln -s dotfiles/netrc .netrc
            for f in .ssh/id .ssh/known_hosts .aws/credentials dotfiles/netrc notes; do echo $f >$f; done");
        let read = "cd ..; cat .ssh/id .ssh/known_hosts .aws/credentials dotfiles/netrc notes; mkdir .gnupg; true";
        let [all, named] = [&["~"][..], &["~", "~/.aws", "~/.ssh/known_hosts"]];
        assert_eq!(
            machine.exec(&machine.write("all.json", grants(all)), read).ok().stdout,
            "notes\n"
        );
        let ran = machine.exec(&machine.write("named.json", grants(named)), read).ok();
        assert_eq!(ran.stdout, ".ssh/known_hosts\n.aws/credentials\nnotes\n");
        assert!(!machine.path(".gnupg").exists());
        assert_eq!(exec_in(&machine, "dev", "../dotfiles", "cat netrc; true").ok().stdout, "");
        exec_in(&machine, "dev", "../.ssh", "cat id").exits(125);
        assert_eq!(machine.sh(read).lines().count(), 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_path_is_denied_once_it_appears_or_is_replaced_and_a_write_into_one_fails() {
    for (machine, _) in users() {
        let machine = machine.contained_by("mxc");
        let denied = ["replaced", "later", "a/folder", "hidden"]
            .map(|it| format!("${{working-directory}}/{it}"));
        machine.write("home/catalog/deny.json", json!({"denied-paths": denied}));
        machine.sh("mkdir hidden; echo old >replaced; ln -s later alias");
        let (_, mut viewer) = machine.open(&coder("deny")).await;
        let said = shell(
            &mut viewer,
            "for f in hidden/new later; do echo x 2>/dev/null >$f || echo failed; done",
        )
        .await;
        assert!(
            said.starts_with("failed\nfailed\n") && !machine.path("work/later").exists(),
            "{said}"
        );

        machine.sh("mkdir -p a/folder; for f in new later a/folder/key; do echo s3cret >$f; done; mv new replaced");
        let read = "cat alias replaced later a/folder/key; mv a b; ln later c; grep -rh s3cret .";
        assert!(!shell(&mut viewer, read).await.contains("s3cret"));
        assert_eq!(machine.sh(read).matches("s3cret").count(), 8);
    }
}

#[test]
fn the_hosts_sockets_are_out_of_reach_even_in_the_project() {
    let connect =
        "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"host.sock\")'";
    let send = "python3 -c 'import socket; socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b\"x\", \"host.dgram\")'";
    for (machine, _) in users() {
        let listener = UnixListener::bind(machine.path("work/host.sock")).unwrap();
        let datagrams =
            std::os::unix::net::UnixDatagram::bind(machine.path("work/host.dgram")).unwrap();
        listener.set_nonblocking(true).and(datagrams.set_nonblocking(true)).unwrap();
        machine.own(&["work/host.sock", "work/host.dgram"]);
        for profile in ["dev", "dev-open", "read-only", "unconfined"] {
            let (said, is_free) = (
                machine.exec(profile, &format!("{connect}; {send}")).stderr,
                profile == "unconfined",
            );
            assert_eq!(
                [listener.accept().is_ok(), datagrams.recv(&mut [0]).is_ok()],
                [is_free; 2],
                "{profile}"
            );
            assert_eq!(
                said.contains("the host's sockets are out of its reach"),
                !is_free,
                "{said}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sessions_tools_share_their_scratch_space_and_a_home_belongs_to_one_project() {
    let machine = Machine::unprivileged().contained_by("mxc");
    let (_, mut viewer) = machine.open(&coder("dev")).await;
    let path =
        shell(&mut viewer, "f=$(mktemp); echo shared >$f; echo kept >~/cache; echo $f").await;
    assert_eq!(call(&mut viewer, "read_file", json!({"path": path.trim()})).await, "shared\n");
    let read = format!("cat {} ~/cache 2>/dev/null; true", path.trim());
    assert_eq!(run_shell(&machine, "dev", &[], &read).ok().stdout, "kept\n");
    machine.sh("mkdir ../other");
    assert_eq!(run_shell(&machine, "dev", &["--cwd", "../other"], &read).ok().stdout.trim(), "");

    machine.sh("echo private >../outside");
    let outside = json!({"path": machine.path("outside")});
    for said in [
        call(&mut viewer, "read_file", outside).await,
        shell(&mut viewer, "cat ../outside").await,
        shell(&mut viewer, "touch /usr/x").await,
    ] {
        assert!(said.contains("`filesystem-paths`") && !said.contains("private"), "{said}");
    }
    assert!(!shell(&mut viewer, "cat ./missing").await.contains("sandbox"));
}

#[test]
fn git_works_from_a_subfolder_a_linked_work_tree_and_a_submodule() {
    for (machine, _) in users() {
        machine.sh(&format!(
            "{IDENTITY}; git init -q library; git -C library commit -q --allow-empty -m first
            git init -q repo; cd repo; mkdir -p apps/web; echo top >top; touch apps/web/a
            git -c protocol.file.allow=always submodule -q add $PWD/../library sub
            git add -A; git commit -qm first; git worktree add -q ../linked"
        ));
        for cwd in ["repo/apps/web", "linked", "linked/apps/web", "repo/sub"] {
            let script = "git status -s .; date +%N >new; git add new; git commit -qm \"in $PWD\"
                ! echo x >\"$(git rev-parse --git-path hooks)/pre-commit\" && ! git config core.pager x";
            exec_in(&machine, "dev", cwd, script).ok();
            assert!(machine.sh(&format!("git -C {cwd} log -1 --format=%s")).trim().ends_with(cwd));
        }
        assert_eq!(
            exec_in(&machine, "dev", "repo/apps/web", "cat ../../top; ! echo x >../../top")
                .ok()
                .stdout,
            "top\n"
        );
        exec_in(&machine, "dev", "linked", "cat ../repo/top").exits(1);
        exec_in(&machine, "workspace", "repo/apps/web", "cat ../../top").exits(1);
    }
}

#[test]
fn a_repository_is_not_followed_to_the_home_folder_or_by_a_pointer_that_nothing_vouches_for() {
    let machine = Machine::unprivileged();
    machine.sh(&format!("{IDENTITY}; git init -q victim; cd victim; git commit -q --allow-empty -m s3cret
        git worktree add -q ../theirs; cd ..; mkdir plain direct stolen linked forged forged/g
        echo 'gitdir: ../victim/.git' >direct/.git; cp theirs/.git stolen; ln -s ../victim/.git linked/.git
        echo 'gitdir: g' >forged/.git; cp victim/.git/HEAD forged/g; echo $PWD/victim/.git >forged/g/commondir
        echo $PWD/forged/.git >forged/g/gitdir; cd; git init -q; git commit -q --allow-empty -m s3cret"));
    for cwd in ["plain", "direct", "stolen", "linked", "forged"] {
        let log = |profile| exec_in(&machine, profile, cwd, "git log --format=%s").stdout;
        assert_eq!([log("dev"), log("unconfined")], ["", "s3cret\n"], "{cwd}");
    }
}

#[test]
fn a_guests_repository_ends_at_its_roots() {
    let mut host = Machine::new();
    host.sh("git init -q; mkdir -p shared/own/app; git init -q shared/own; echo s3cret >top; echo own >shared/own/top");
    let roots = json!([host.path("work/shared")]);
    host.write(
        "home/config.toml",
        format!(
            "[[access]]\nuser = 'guest'\nceiling = 'dev'\ninline = true\nworking-roots = {roots}"
        ),
    );
    host.up(&["--name", "laptop"]);
    let guest = host.enrol(Machine::new(), &["guest", "--user", "guest"]);
    let read = |cwd| {
        run_shell(
            &guest,
            "dev",
            &["--tools-on", "laptop", "--cwd", &host.text_path(cwd)],
            "cat ../top",
        )
        .ok()
        .stdout
    };
    assert_eq!(read("work/shared/own/app"), "own\n");
    assert!(read("work/shared").contains("No such file"));
}

#[test]
fn the_users_global_git_settings_and_own_programs_apply() {
    let mut machine = Machine::unprivileged();
    machine.sh("cd; mkdir -p .config/git .local/bin .local/share/tool/bin .local/share/tool/lib
        echo '*.private' >.config/git/ignore; echo '*.named' >ignored; printf '[user]\\nname = At Work' >at-work
        git config --global user.email author@example.com; git config --global http.extraHeader s3cret
        git config --global includeIf.gitdir:~/work/.path ~/at-work; git init -q work; touch work/a work/b.private work/c.named
        cd .local; echo 'echo linked' >share/tool/lib/code; printf '#!/bin/sh\\necho own' >bin/own
        printf '#!/bin/sh\\n. %s' $PWD/share/tool/lib/code >share/tool/bin/tool; ln -s ../share/tool/bin/tool bin/linked
        chmod +x bin/*; echo s3cret >share/token");
    let script = "git add -An; git config user.name; own; linked; git config -l | grep s3cret; cat ../.local/share/token; true";
    assert_eq!(
        machine.exec("dev", script).ok().stdout,
        "add 'a'\nadd 'c.named'\nAt Work\nown\nlinked\n"
    );
    machine.sh("git config --global core.excludesFile '~/ignored'");
    machine.search_first(&machine.path(".local/bin"));
    assert_eq!(
        machine.exec("dev", "git add -An; own").ok().stdout,
        "add 'a'\nadd 'b.private'\nown\n"
    );
}

#[test]
fn only_the_public_part_of_etc_can_be_read() {
    let machine = Machine::new();
    assert_eq!(
        machine.exec("dev", "head -qc 5 /etc/shadow /etc/passwd; true").ok().stdout,
        "root:"
    );
}

#[test]
fn a_project_with_an_odd_name_or_on_a_read_only_mount_works() {
    let machine = Machine::below(env!("CARGO_TARGET_TMPDIR").as_ref());
    for name in ["a \"quoted\" name", "line\nbreak ", "é $x `y` \\ *"] {
        machine.write(&format!("work/{name}/file"), "read\n");
        let ran =
            exec_in(&machine, "dev", name, "cat file; echo written >new; ! mkdir .vscode").ok();
        assert_eq!(
            [ran.stdout, machine.read(&format!("work/{name}/new"))],
            ["read\n", "written\n"]
        );
    }
    machine.write("work/file", "read\n");
    let (own, work) = (machine.command(&[]), machine.path("work"));
    let mut read_only = Command::new("/usr/bin/bwrap");
    read_only
        .args(["--dev-bind", "/", "/", "--ro-bind"])
        .args([&work, &work])
        .arg(own.get_program());
    read_only
        .args(["exec", "--trust-profile", "dev", "--", "sh", "-c", "cat file; touch new"])
        .current_dir(&work);
    read_only.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_eq!(
        Running::start(&mut read_only).wait().fails(&["Read-only file system"]).stdout,
        "read\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_pinned_an_earlier_dev_goes_on_after_one_repin() {
    let machine = Machine::unprivileged().contained_by("mxc");
    let released = json!({"filesystem-paths": [{"source-path": "${working-directory}", "access-mode": "read-write"}], "toolchains": true});
    machine.write("home/catalog/dev.json", released);
    let (client, id) = machine.create(&coder("dev")).await;
    std::fs::remove_file(machine.path("home/catalog/dev.json")).unwrap();

    let mut viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
    let error = turn(&mut viewer, "Hello").await.error.unwrap();
    assert!(error.message.contains(&format!("`outrigger repin {id}`")), "{error:?}");
    machine.run(&["repin", &id]).ok();
    assert_eq!(shell(&mut viewer, "echo on").await, "on\n");
}

#[test]
fn a_name_that_comes_and_goes_gives_only_the_errors_that_it_would_outside() {
    const RACE: &str = "import contextlib, os
for _ in range(3000):
    with contextlib.suppress(FileNotFoundError, FileExistsError): os.mkdir('folder/new')
    os.close(os.open('lock', os.O_RDONLY | os.O_CREAT))";
    let machine = Machine::unprivileged();
    let (folder, lock) = (machine.path("work/folder"), machine.path("work/lock"));
    let mut command =
        machine.command(&["exec", "--trust-profile", "workspace", "--", "python3", "-c", RACE]);
    std::thread::scope(|scope| {
        let inside = scope.spawn(|| Running::start(&mut command).wait());
        while !inside.is_finished() {
            // As another user's, it would refuse the new name by its mode.
            std::fs::create_dir_all(machine.path("work/open")).unwrap();
            let open = std::os::unix::fs::PermissionsExt::from_mode(0o777);
            std::fs::set_permissions(machine.path("work/open"), open).unwrap();
            std::fs::rename(machine.path("work/open"), &folder).unwrap();
            std::fs::remove_file(&lock).ok();
            while std::fs::remove_dir_all(&folder).is_err() {}
        }
        inside.join().unwrap().ok();
    });
}
