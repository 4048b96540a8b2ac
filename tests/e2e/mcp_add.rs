//! `mcp add`, and `run --mcp`.

use serde_json::json;

use crate::support::*;

#[test]
fn an_added_server_runs_under_its_own_profile_and_the_sessions_call_rules() {
    let laptop = Machine::founder();
    let note = laptop.write("notes/a.txt", "Buy plums.");
    let code = laptop.write("work/code.txt", "private");
    let added = laptop
        .run(&["mcp", "add", "notes", "--", &npm_filesystem(), &laptop.text_path("notes")])
        .ok();
    assert!(
        added.stdout.starts_with("notes: ready") && added.stdout.contains("no network"),
        "{added:?}"
    );
    laptop.run(&["mcp", "add", "notes", "--", "true"]).fails(&["another server of that name"]);

    let run = |flags: &[&str], function: &str, path: &str| {
        let prompt = format!("/tool {function} {}", json!({"path": path}));
        laptop
            .run(
                &[&["run", "--model", "echo/echo", "--mcp", "notes", "-p", &prompt], flags]
                    .concat(),
            )
            .ok()
    };
    let ran = run(&[], "read_text_file", &note);
    assert!(
        ran.stdout == "Buy plums.\n" && ran.stderr.contains("`notes` is ready, contained"),
        "{ran:?}"
    );
    assert!(!run(&[], "read_text_file", &code).stdout.contains("private"));
    assert!(!run(&[], "read_file", &note).stdout.contains("plums"));

    let rule = json!([{"properties": {"toolName": {"const": "read_text_file"}}}]);
    let profile = json!({"entity-types": ["llm-trust-profile"], "names": [["trust-profiles", "strict"]], "base-trust-profiles": ["dev"], "restricted-mcp-tool-call-schemas": rule});
    laptop.apply("laptop", "strict", &profile).ok();
    assert!(
        run(&["--trust-profile", "strict"], "read_text_file", &note)
            .stdout
            .contains("does not allow")
    );
}

#[test]
fn a_server_that_is_missing_or_has_no_profile_does_not_run_and_a_url_is_marked() {
    let laptop = Machine::founder();
    let run = |name| laptop.run(&["run", "echo", "--mcp", name, "-p", ABOUT]);
    run("none").fails(&["none"]);
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json(), json!([]));
    let server = json!({"serverName": "bare", "connection": teller(&[], "")});
    let entry = json!({"entity-types": ["mcp-server"], "names": [["mcp-servers", "bare"]], "mcp-server": server});
    laptop.apply("laptop", "bare", &entry).ok();
    run("bare").fails(&["has no trust profile"]);
    assert_eq!(laptop.audited("launched").len(), 0);

    let url = format!(
        "http://{}/mcp",
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
    );
    let added = laptop.run(&[
        "mcp",
        "add",
        "far",
        &url,
        "--header",
        "Authorization=Bearer s3cr3t-t0ken",
        "--json",
    ]);
    assert_eq!(added.ok().json()["status"], "cannot-be-contained");
    assert!(!laptop.run(&["get", "mcp-server", "far"]).ok().stdout.contains("s3cr3t"));
}
