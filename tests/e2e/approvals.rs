//! How long `-p` and `--yes` hold, and where the approval mode is shown.

use serde_json::{Value, json};

use crate::support::*;

fn guarded() -> Value {
    manifest(echo(), &[json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})])
}

fn write(name: &str) -> String {
    format!("/tool write_file {}", json!({"path": name, "content": ""}))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_mode_of_one_command_holds_for_its_own_turn_alone() {
    let laptop = Machine::founder();
    for (flags, is_made) in [(&["--yes"][..], true), (&[], false), (&["--background"], false)] {
        let name = format!("file{}", flags.concat());
        laptop
            .run_agent(&guarded(), &[flags, &["-p", &write(&name)]].concat())
            .exits(i32::from(!is_made));
        assert_eq!(laptop.path("work").join(name).exists(), is_made);
        assert_eq!(laptop.session("approvals"), "ask");
        let id = laptop.session("id");
        let mut viewer = laptop.client().attach(&id, AttachIntent::StartOrAttach).await.unwrap();
        viewer.enqueue(&write("later")).await.unwrap();
        next!(viewer, ModalRaised);
        laptop.run(&["stop", &id]).ok();
    }
    assert!(!laptop.path("work/later").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_background_session_keeps_yes_until_it_is_changed_and_an_import_does_not() {
    let laptop = Machine::founder();
    laptop.run_agent(&guarded(), &["--yes", "--background", "-p", "Hi"]).ok();
    let id = laptop.session("id");
    laptop.run(&["run", "--continue", "-p", &write("refused")]).exits(1);
    laptop.run(&["send", &id, "--wait", &write("allowed")]).ok();
    assert!(laptop.path("work/allowed").exists() && !laptop.path("work/refused").exists());
    assert_eq!(laptop.run(&["approvals", &id]).ok().stdout, "allow\n");

    let archive = laptop.write("archive", laptop.run(&["export", &id]).ok().stdout);
    let copy = laptop.run(&["import", &archive]).ok().stdout;
    assert_eq!(laptop.run(&["approvals", copy.trim()]).ok().stdout, "ask\n");

    let mut viewer = laptop.client().attach(&id, AttachIntent::Attach).await.unwrap();
    let mut plain = laptop.start(&["attach", &id]);
    plain.write("/approvals refuse\n");
    assert_eq!(next!(viewer, ApprovalsChanged).session(), v1::Approvals::Refuse);
    let shown = plain.wait().ok().stderr;
    assert!(shown.contains("approvals: allow") && shown.contains("approvals: refuse"), "{shown}");
    laptop.run(&["approvals", &id, "ask"]).ok();
    viewer.enqueue(&write("asked")).await.unwrap();
    next!(viewer, ModalRaised);
}

#[test]
fn a_slip_in_a_name_that_restricts_is_an_error_and_nothing_runs() {
    let laptop = Machine::founder();
    let rule = |name: &str| json!({"kind": "specify", "alwaysRequireApprovalTools": [name]});
    let mut profiled = guarded();
    profiled["template"]["metadata"] = json!({"trust_profile": "read-only"});
    let shell = manifest(echo(), &[json!({"kind": "shell", "approvalMode": rule("Shell")})]);
    for (agent, meant) in [(profiled, "`trust-profile`"), (shell, "`shell`")] {
        let checked = laptop.run(&["validate", &laptop.write("slip.json", &agent)]).exits(1);
        assert!(format!("{}{}", checked.stdout, checked.stderr).contains(meant), "{checked:?}");
        laptop.run_agent(&agent, &["-p", "Hi"]).fails(&[meant]);
    }

    let mut server = fixture(&laptop);
    server["approvalMode"] = rule("About");
    let ran = laptop.run_agent(&manifest(echo(), &[server]), &["-p", ABOUT]);
    assert!(ran.stderr.contains("write `about`") && !ran.stdout.contains("pid"), "{ran:?}");
}
