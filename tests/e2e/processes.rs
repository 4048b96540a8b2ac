//! The executor's hold on its trees, and its trust contexts.

use std::time::Duration;

use outrigger_transport::Service;
use outrigger_wire::Error;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{EndLaunchRequest, LaunchContext, ListLaunchesRequest};
use serde_json::json;

use crate::support::*;

/// It ignores the end of its input and SIGTERM, and has strays in other sessions.
const STUBBORN: [&str; 3] = [
    "sh",
    "-c",
    "trap '' TERM; setsid sleep 600 & (setsid sh -c 'sleep 600 & sleep 600' &); echo up; exec sleep 600",
];
/// Each with the back end that it gets.
const WAYS: [(&str, &str); 3] =
    [("mxc", "workspace"), ("landlock", "dev-open"), ("", "unconfined")];

fn machine(backend: &str) -> Machine {
    Machine::new().contained_by(if backend.is_empty() { "mxc" } else { backend })
}

async fn stubborn(machine: &Machine, (backend, profile): (&str, &str)) -> (Launch, Vec<i32>) {
    let mut launch = machine.launch(profile, &STUBBORN).await;
    assert_eq!((launch.output().await.as_str(), launch.backend()), ("up\n", backend));
    let sleeps = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "sleep\n")
    };
    eventually("the strays have started", || {
        descendants(machine.pid()).into_iter().filter(sleeps).count() == 4
    });
    (launch, descendants(machine.pid()))
}

#[tokio::test(flavor = "multi_thread")]
async fn no_process_is_left_after_disposal_a_dropped_link_or_a_killed_executor() {
    for way in WAYS {
        let mut machine = machine(way.0);
        let (mut launch, processes) = stubborn(&machine, way).await;
        launch.input = None;
        launch.finish().await;
        assert!(!processes.into_iter().any(is_alive), "{way:?}");

        let (launch, processes) = stubborn(&machine, way).await;
        drop(launch);
        eventually("the dropped link's tree is gone", || {
            !processes.iter().any(|pid| is_alive(*pid))
        });

        let (_launch, processes) = stubborn(&machine, way).await;
        machine.node = None;
        eventually("the killed executor's tree is gone", || {
            !processes.iter().any(|pid| is_alive(*pid))
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_that_is_cancelled_at_any_moment_leaves_nothing() {
    for (backend, profile) in WAYS {
        let machine = machine(backend);
        let (network, context) = (machine.network(), machine.context(profile));
        Launch::start(&network, &context, &["true"]).await.unwrap().finish().await;
        let mut cancelled = 0;
        for step in 0..24 {
            let start = Launch::start(&network, &context, &STUBBORN);
            let started =
                tokio::time::timeout(Duration::from_micros(step * step * 100), start).await;
            cancelled += usize::from(started.is_err());
        }
        assert_ne!(cancelled, 0);
        // This one is behind all of those on the link.
        Launch::start(&network, &context, &["true"]).await.unwrap().finish().await;
        eventually("nothing is left", || {
            descendants(machine.pid()).is_empty()
                && machine.path("home/launches").read_dir().unwrap().count() == 0
        });
        assert_eq!(machine.run(&["ps", "--json"]).ok().json(), json!([]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_contained_process_is_alive_after_30_idle_seconds() {
    let machines = ["mxc", "landlock"].map(machine);
    let launches =
        machines.iter().map(|it| it.launch("read-only", &["sh", "-c", "sleep 31; echo alive"]));
    for launch in futures::future::join_all(launches).await {
        assert_eq!(launch.finish().await.0, "alive\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_terminate_does_nothing_and_a_cancelled_wait_leaves_the_tree_owned() {
    let machine = Machine::founder();
    let script = "import signal, time\nsignal.signal(15, lambda *_: print('term', flush=True))\nprint('up', flush=True)\ntime.sleep(600)";
    let mut launch = machine.launch("workspace", &["/usr/bin/python3", "-c", script]).await;
    assert_eq!(launch.output().await, "up\n");
    let (processes, launch_id) = (descendants(machine.pid()), launch.launched.launch_id.clone());
    let executor = ExecutorServiceClient::new(machine.network().own(Service::Executor));
    let end = async || {
        executor
            .clone()
            .end_launch(EndLaunchRequest { launch_id: launch_id.clone() })
            .await
            .unwrap()
    };

    tokio::select! {
        _ = end() => panic!("it did not wait"),
        said = launch.output() => assert_eq!(said, "term\n"),
    }
    end().await;
    assert!(!processes.into_iter().any(is_alive));
    assert!(!end().await.into_inner().was_running);
    assert_eq!(launch.finish().await, (String::new(), Some(v1::process_exit::Status::Signal(9))));
}

#[tokio::test(flavor = "multi_thread")]
async fn ps_kill_and_audit_show_whom_a_tree_runs_for() {
    let (laptop, worker) = Machine::pair();
    worker.add_server("mirror", mirror(), "read-only");
    let mut client = laptop.connect(&["mirror", "--on", "worker"]);
    client.ask(&request(1, "x/echo", json!({})));

    let row = worker.run(&["ps", "--json"]).ok().json()[0].take();
    let shown = ["component", "machine", "backend", "trustProfiles"].map(|it| &row[it]);
    assert_eq!(json!(shown), json!(["mirror", "laptop", "mxc", ["read-only"]]));
    assert_eq!(row["pid"], descendants(worker.pid())[0]);
    assert_eq!(laptop.run(&["ps", "--json"]).ok().json(), json!([]));
    let theirs =
        laptop.network().channel(worker.ready["machineId"].as_str().unwrap(), Service::Executor);
    let refused = ExecutorServiceClient::new(theirs).list_launches(ListLaunchesRequest {}).await;
    assert_eq!(Error::in_status(&refused.unwrap_err()).unwrap().code(), Code::Unauthorized);

    let id = &row["id"].as_str().unwrap()[..8];
    assert!(worker.run(&["ps"]).ok().stdout.contains(id));
    worker.run(&["kill", id]).ok();
    assert_eq!(descendants(worker.pid()), [0; 0]);
    worker.run(&["kill", id]).fails(&["not-found"]);
    client.wait();

    for event in ["launched", "killed", "ended"] {
        assert_eq!(worker.audited(event)[0]["correlationId"], row["id"], "{event}");
    }
    assert_eq!(worker.audited("launched")[0]["machine"], "laptop");
}

#[test]
fn the_audit_has_each_attachment_and_each_refusal_once() {
    let (laptop, mut worker) = Machine::pair();
    worker.restart_with(&[]);
    laptop
        .run_agent(&manifest(echo(), &[server("true", &[], "workspace")]), &["-p", "Hi"])
        .exits(1);
    assert_eq!(laptop.audited("attached")[0]["sessionId"], laptop.session("id"));
    let refused = worker.audited("refused");
    let shown: Vec<_> = refused.iter().map(|it| [&it["machine"], &it["code"]]).collect();
    assert_eq!(json!(shown), json!([["laptop", "containment-required"]]));
    assert!(worker.audited("launched").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_launches_compile_once_even_if_the_first_asker_cancels() {
    let machine = Machine::founder();
    let (network, context) = (machine.network(), machine.context("workspace"));
    let compiled =
        || machine.read("home/logs/node.log").matches("compiling a trust context").count();
    let first = tokio::spawn({
        let (network, context) = (network.clone(), context.clone());
        async move { Launch::start(&network, &context, &["sleep", "600"]).await }
    });
    let run = async |context: LaunchContext| {
        Launch::start(&network, &context, &["echo", "ran"]).await.unwrap().finish().await.0
    };
    let others = (0..8).map(|number| {
        run(LaunchContext { component: format!("tool-{number}"), ..context.clone() })
    });
    let cancel = async {
        while compiled() == 0 {
            tokio::task::yield_now().await;
        }
        first.abort();
    };
    assert_eq!(tokio::join!(futures::future::join_all(others), cancel).0, ["ran\n"; 8]);
    assert_eq!(compiled(), 1);
    run(LaunchContext { epoch: 1, ..context.clone() }).await;
    assert_eq!(compiled(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outcome_holds_for_its_epoch_a_refusal_as_much_as_a_success() {
    let machine = Machine::founder();
    let network = machine.network();
    let write = |path: &str| {
        let paths =
            json!({"filesystem-paths": [{"source-path": path, "access-mode": "read-only"}]});
        machine.write("home/catalog/edited.json", paths);
        machine.context("edited")
    };
    let outcome = async |context: &LaunchContext| {
        Launch::start(&network, context, &["true"]).await.err().map(|it| it.code())
    };
    let (good, stale) = (write("~/work"), write("~/work"));
    assert_eq!(outcome(&good).await, None);

    let uncompilable = write("~/absent");
    assert_eq!(outcome(&good).await, None);
    assert_eq!(outcome(&stale).await, Some(Code::TrustProfileStale));
    assert_eq!(outcome(&uncompilable).await, Some(Code::LaunchFailed));
    machine.write("absent/now", "");
    assert_eq!(outcome(&uncompilable).await, Some(Code::LaunchFailed));
    assert_eq!(outcome(&LaunchContext { epoch: 1, ..uncompilable }).await, None);

    write("~/work");
    assert_eq!(outcome(&stale).await, Some(Code::TrustProfileStale));
    assert_eq!(outcome(&LaunchContext { epoch: 1, ..stale }).await, None);
}
