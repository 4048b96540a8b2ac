//! Staged launches, for real: this program is the launcher, the library, the entry and the shim.
//! The tests run one after another, since each counts this process's children.

#![expect(clippy::disallowed_methods, reason = "the tests play a library that spawns its program")]
#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "it has no harness")]

mod rig;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::ExitCode;
use std::time::Duration;

use outrigger_sandbox::{Backend, Executable, Exit, Launch, NodeFolder, Staged, shim};
use outrigger_wire::Code;
use tokio::io::AsyncWriteExt;

use self::rig::{Mode, Rig, Spawned, children, eventually, is_running};

const CONTAINED: &[Mode] = &[Some(Backend::Mxc), Some(Backend::Landlock)];
const ALL: &[Mode] = &[None, Some(Backend::Mxc), Some(Backend::Landlock)];
/// Only a test that has already failed takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// Neither its input's end nor its parent's ends the first `sleep`.
const STUBBORN: &str = "setsid sleep 600 & echo up; exec sleep 600";
/// The first argument that makes this program a launcher for a test to kill.
const VICTIM: &str = "__victim";

type Test = for<'a> fn(&'a Rig) -> Pin<Box<dyn Future<Output = ()> + 'a>>;

macro_rules! tests {
    ($($test:ident: $modes:expr,)*) => {
        [$((stringify!($test), $modes, (|rig| Box::pin($test(rig))) as Test)),*]
    };
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    if let Some(ran) = shim::run(&words) {
        return ran.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let words: Vec<_> = words.iter().map(|word| word.to_str().unwrap()).collect();
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    match words[..] {
        [VICTIM, root, backend] => runtime().block_on(victim(root.as_ref(), backend)),
        // The first is the back ends' probe.
        _ if words.iter().any(|word| ["--version", "--ignored", "--list"].contains(word)) => {}
        _ => runtime().block_on(run(words.into_iter().find(|word| !word.starts_with('-')))),
    }
    ExitCode::SUCCESS
}

async fn run(filter: Option<&str>) {
    let tests = tests![
        the_program_gets_the_librarys_pipes_and_arguments_and_not_its_environment: ALL,
        the_library_sees_the_output_close_while_the_program_lives: ALL,
        a_long_order_arrives_whole: ALL,
        own_folders_are_made_and_granted_as_asked: ALL,
        an_own_folder_outside_the_nodes_home_is_refused: ALL,
        ending_or_dropping_the_tree_ends_the_librarys_child: ALL,
        killing_the_librarys_child_ends_the_tree: ALL,
        killing_the_launcher_ends_the_tree: ALL,
        a_sweep_spares_the_librarys_child: ALL,
        a_program_that_cannot_start_fails_the_arrival: ALL,
        racing_entries_launch_once: ALL,
        a_dropped_or_cancelled_launch_leaves_nothing_to_start: ALL,
        only_a_child_of_the_launcher_is_admitted: ALL,
        a_handoff_is_private_and_its_removal_leaves_the_program_running: CONTAINED,
        a_contained_launch_cannot_be_entered_directly: CONTAINED,
        the_launchers_environment_cannot_be_read_from_inside: CONTAINED,
        the_launcher_gets_the_gateway: &[Some(Backend::Mxc)][..],
        a_start_sweeps_stale_handoffs_and_spares_live_ones: CONTAINED,
    ];
    for (name, modes, test) in
        tests.into_iter().filter(|test| test.0.contains(filter.unwrap_or("")))
    {
        for mode in modes {
            println!("test {name} ({})", mode.map_or("direct", Backend::name));
            let folder = tempfile::tempdir().unwrap();
            let rig = Rig::open(folder.path(), *mode).await;
            let whole = async {
                test(&rig).await;
                rig.sandbox.close().await;
                eventually(|| children("self").is_empty()).await;
            };
            tokio::time::timeout(PATIENCE, whole).await.unwrap();
            assert_eq!((rig.count("handoffs"), rig.count("launches")), (0, 0));
        }
    }
}

async fn the_program_gets_the_librarys_pipes_and_arguments_and_not_its_environment(rig: &Rig) {
    let mut launch =
        rig.script(r#"echo "$1 $OWN ${NODE_SECRET-unset}"; echo noise >&2; cat; exit 7"#);
    launch.env.insert("OWN".into(), "own".into());
    let staged = rig.sandbox.stage(launch).await.unwrap();
    assert_eq!(rig.count("handoffs"), usize::from(rig.mode.is_some()));
    let mut spawned = Spawned::new(&staged.entry(), &["--appended"]);
    let started = staged.wait_started().await.unwrap();
    assert_eq!(started.contained.map(|contained| contained.backend), rig.mode);
    assert_eq!(spawned.line().await.unwrap(), "--appended own unset");

    spawned.child.stdin.take().unwrap().write_all(b"\xff\0raw").await.unwrap();
    assert_eq!(spawned.finish().await, (b"\xff\0raw".to_vec(), String::new()));
    assert_eq!(started.tree.watch().gone().await, Exit::Code(7));
}

async fn the_library_sees_the_output_close_while_the_program_lives(rig: &Rig) {
    let (mut spawned, started) = rig.start(rig.script("exec >&-; read -r line; exit 3")).await;
    assert_eq!(spawned.line().await, None);
    spawned.child.stdin.take();
    assert_eq!(started.tree.watch().gone().await, Exit::Code(3));
}

async fn a_long_order_arrives_whole(rig: &Rig) {
    let mut launch = rig.script("echo $#");
    launch.args.extend(vec!["x".repeat(1000); 600]);
    let (mut spawned, _started) = rig.start(launch).await;
    assert_eq!(spawned.line().await.unwrap(), "600");
}

async fn own_folders_are_made_and_granted_as_asked(rig: &Rig) {
    let scratch = rig.sandbox.scratch().unwrap();
    let kept = rig.home().join("kept/state");
    fs::write(scratch.path().join("given"), "given\n").unwrap();
    fs::write(rig.home().join("key"), "key\n").unwrap();
    let mut launch = rig.script(r#"cat "$1/given" "$3/key"; echo >"$1/new"; echo >"$2/new""#);
    launch.args.extend([scratch.path(), &kept, &rig.home()].map(|at| at.display().to_string()));
    launch.node_folders = vec![
        NodeFolder { path: scratch.path().into(), is_writable: false, scratch: None },
        NodeFolder { path: kept.clone(), is_writable: true, scratch: None },
    ];
    let (spawned, _started) = rig.start(launch).await;
    let is_free = rig.mode.is_none();
    assert_eq!(
        spawned.finish().await.0,
        if is_free { "given\nkey\n" } else { "given\n" }.as_bytes()
    );
    assert_eq!((scratch.path().join("new").exists(), kept.join("new").exists()), (is_free, true));
    assert_eq!((mode(scratch.path()), mode(&kept)), (0o700, 0o700));
}

async fn an_own_folder_outside_the_nodes_home_is_refused(rig: &Rig) {
    for path in [rig.home(), rig.home().join("../beside"), rig.root.join("beside")] {
        let node_folders = vec![NodeFolder { path, is_writable: true, scratch: None }];
        let staged = rig.sandbox.stage(Launch { node_folders, ..rig.script("") }).await;
        assert!(staged.err().unwrap().cause.contains("not below"));
    }
    assert!(!rig.root.join("beside").exists());
}

async fn ending_or_dropping_the_tree_ends_the_librarys_child(rig: &Rig) {
    for is_dropped in [false, true] {
        let (mut spawned, started) = rig.start(rig.script(STUBBORN)).await;
        let tree = spawned.tree().await;
        let watch = started.tree.watch().clone();
        if is_dropped {
            drop(started);
            watch.gone().await;
        } else {
            watch.end().await;
        }
        assert!(!tree.iter().any(|pid| is_running(pid)));
        assert!(spawned.child.try_wait().unwrap().is_some());
    }
}

async fn killing_the_librarys_child_ends_the_tree(rig: &Rig) {
    let (mut spawned, started) = rig.start(rig.script(STUBBORN)).await;
    let tree = spawned.tree().await;
    drop(spawned);
    started.tree.watch().gone().await;
    // Not even as zombies.
    assert!(!tree.iter().any(|pid| Path::new("/proc").join(pid).exists()));
}

async fn victim(root: &Path, backend: &str) {
    let mode = ALL.iter().flatten().copied().find(|known| known.name() == backend);
    let rig = Rig::open(root, mode).await;
    let (mut spawned, _started) = rig.start(rig.script(STUBBORN)).await;
    println!("{}", spawned.line().await.unwrap());
    std::future::pending().await
}

async fn killing_the_launcher_ends_the_tree(rig: &Rig) {
    let root = tempfile::tempdir().unwrap();
    let args = [VICTIM, root.path().to_str().unwrap(), rig.mode.map_or("direct", Backend::name)];
    let mut launcher = Spawned::program("/proc/self/exe", &args);
    let tree = launcher.tree().await;
    launcher.child.kill().await.unwrap();
    eventually(|| !tree.iter().any(|pid| is_running(pid))).await;
    // This process has adopted the entry.
    rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
}

async fn a_sweep_spares_the_librarys_child(rig: &Rig) {
    let (mut spared, _started) = rig.start(rig.script("cat")).await;
    let (mut swept, started) = rig.start(rig.script(STUBBORN)).await;
    let tree = swept.tree().await;
    let shim = rustix::process::Pid::from_raw(tree[0].parse().unwrap()).unwrap();
    rustix::process::kill_process(shim, rustix::process::Signal::KILL).unwrap();
    started.tree.watch().gone().await;
    assert!(!tree.iter().any(|pid| is_running(pid)));
    spared.assert_echoes().await;
}

async fn a_program_that_cannot_start_fails_the_arrival(rig: &Rig) {
    let program = rig.root.join("work/broken");
    let executable = Executable::Command(program.display().to_string());
    let launch = || Launch { executable: executable.clone(), ..rig.script("") };
    let missing = rig.sandbox.stage(launch()).await.err().unwrap();
    let found = rig.sandbox.host().find(program.to_str().unwrap(), &rig.root);
    assert_eq!(found.unwrap_err().advice, missing.advice);

    fs::write(&program, "#!/no/such/interpreter\n").unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(rig.sandbox.host().find("work/broken", &rig.root).unwrap(), program);
    let staged = rig.sandbox.stage(launch()).await.unwrap();
    let spawned = Spawned::new(&staged.entry(), &[]);
    let failure = staged.wait_started().await.err().unwrap();
    assert!(failure.code == Code::LaunchFailed && failure.cause.contains("broken"), "{failure:?}");
    assert_eq!(spawned.finish().await.0, b"");
}

async fn racing_entries_launch_once(rig: &Rig) {
    let staged = rig.sandbox.stage(rig.script("echo ran")).await.unwrap();
    let entry = staged.entry();
    let mut racers: Vec<_> = (0..8).map(|_| Spawned::new(&entry, &[])).collect();
    let _started = staged.wait_started().await.unwrap();
    racers.push(Spawned::new(&entry, &[]));
    let mut output = Vec::new();
    for racer in racers {
        output.extend(racer.finish().await.0);
    }
    assert_eq!(output, b"ran\n");
}

async fn a_dropped_or_cancelled_launch_leaves_nothing_to_start(rig: &Rig) {
    for is_polled in [false, true] {
        let staged = rig.sandbox.stage(rig.script("echo ran")).await.unwrap();
        let entry = staged.entry();
        if is_polled {
            tokio::select! {
                biased;
                _ = staged.wait_started() => panic!("nothing was started"),
                () = async {} => {}
            }
        } else {
            drop(staged);
        }
        assert_eq!((rig.count("handoffs"), rig.count("launches")), (0, 0));
        let (output, complaint) = Spawned::new(&entry, &[]).finish().await;
        assert!(output.is_empty() && complaint.starts_with("outrigger: "), "{complaint}");
    }
}

async fn only_a_child_of_the_launcher_is_admitted(rig: &Rig) {
    let staged = rig.sandbox.stage(rig.script("echo ran")).await.unwrap();
    let entry = staged.entry();
    let name = format!("outrigger.{}", nonce(&staged));
    let arriving = tokio::spawn(staged.wait_started());
    let mut stranger = tokio::net::UnixStream::connect(format!("\0{name}")).await.unwrap();
    assert_eq!(tokio::io::copy(&mut stranger, &mut tokio::io::sink()).await.unwrap(), 0);

    let spawned = Spawned::new(&entry, &[]);
    let _started = arriving.await.unwrap().unwrap();
    assert_eq!(spawned.finish().await.0, b"ran\n");
}

async fn a_handoff_is_private_and_its_removal_leaves_the_program_running(rig: &Rig) {
    let mut launch = rig.script("cat");
    launch.env.insert("KEY".into(), "hunter2".into());
    let staged = rig.sandbox.stage(launch).await.unwrap();
    let handoff = PathBuf::from(&staged.entry().args[1]);
    assert_eq!((mode(&handoff), mode(handoff.parent().unwrap())), (0o600, 0o700));
    assert!(!fs::read_to_string(&handoff).unwrap().contains("hunter2"));

    let mut spawned = Spawned::new(&staged.entry(), &[]);
    let _started = staged.wait_started().await.unwrap();
    assert_eq!(rig.count("handoffs"), 0);
    spawned.assert_echoes().await;
}

async fn a_contained_launch_cannot_be_entered_directly(rig: &Rig) {
    let staged = rig.sandbox.stage(rig.script("echo ran")).await.unwrap();
    let spawned = Spawned::program("/proc/self/exe", &["__direct", &nonce(&staged)]);
    assert_eq!(staged.wait_started().await.err().unwrap().code, Code::LaunchFailed);
    let (output, complaint) = spawned.finish().await;
    assert!(output.is_empty() && complaint.contains("must be contained"), "{complaint}");
}

async fn the_launchers_environment_cannot_be_read_from_inside(rig: &Rig) {
    let script = r#"read -r entry; cat "/proc/$entry/environ" "/proc/$PPID/environ"; echo done"#;
    let (mut spawned, _started) = rig.start(rig.script(script)).await;
    let entry = spawned.child.id().unwrap();
    let outside = fs::read(format!("/proc/{entry}/environ")).unwrap();
    assert!(String::from_utf8_lossy(&outside).contains("NODE_SECRET"));
    spawned.child.stdin.take().unwrap().write_all(format!("{entry}\n").as_bytes()).await.unwrap();
    let inside = String::from_utf8(spawned.finish().await.0).unwrap();
    assert!(inside.ends_with("done\n") && !inside.contains("NODE_SECRET"), "{inside}");
}

async fn the_launcher_gets_the_gateway(rig: &Rig) {
    let dial = r#"exec bash -c 'echo hello >"/dev/tcp/127.0.0.1/${OUTRIGGER_PROXY##*:}"; cat'"#;
    let confinement = rig.confinement(&serde_json::json!({"allowed-hosts": ["localhost"]}));
    let (_spawned, started) = rig.start(Launch { confinement, ..rig.script(dial) }).await;
    let mut dialled = started.gateway.unwrap().accept().await.unwrap().stream;
    let mut said = Vec::new();
    tokio::io::copy(&mut dialled, &mut said).await.unwrap();
    assert_eq!(said, b"hello\n");
}

async fn a_start_sweeps_stale_handoffs_and_spares_live_ones(rig: &Rig) {
    let staged = rig.sandbox.stage(rig.script("")).await.unwrap();
    let live = PathBuf::from(&staged.entry().args[1]);
    let stale = rig.home().join("handoffs/stale");
    fs::create_dir(&stale).unwrap();
    fs::copy(&live, stale.join("handoff.json")).unwrap();
    Rig::open(&rig.root, None).await;
    assert_eq!((live.exists(), stale.exists()), (true, false));
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn nonce(staged: &Staged) -> String {
    let second = staged.entry().args[1].clone().into_string().unwrap();
    let Ok(record) = fs::read(&second) else { return second };
    serde_json::from_slice::<serde_json::Value>(&record).unwrap()["nonce"].as_str().unwrap().into()
}
