//! gRPC health.

use rustix::process::Signal;

use super::*;

#[test]
fn a_stop_turns_the_process_and_each_service_to_not_serving() {
    let laptop = Machine::founder();
    let watchers =
        ["", "outrigger.v1.SessionService", "outrigger.v1.RelayService"].map(|service| {
            let asked = json!({"service": service}).to_string();
            let mut watcher = grpcurl(&laptop, &["-d", &asked], "grpc.health.v1.Health/Watch");
            watcher.expect(r#""SERVING""#);
            watcher
        });
    laptop.node.as_ref().unwrap().signal(Signal::TERM);
    for mut watcher in watchers {
        watcher.expect(r#""NOT_SERVING""#);
    }
}
