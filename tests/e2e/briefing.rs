//! What `coder` is told of its project.

use serde_json::json;

use crate::project::repository;
use crate::support::*;

/// Runs two turns, and returns the system prompt, which must be the same in both, and the warnings.
fn briefing(machine: &Machine, flags: &[&str]) -> (String, String) {
    let touch = json!({"path": "new", "content": "new"});
    let model = Model::calling("write_file", touch);
    let endpoint = format!("{}/v1", model.url);
    let mut run =
        machine.start(&[&["run", "--model", "openai/m", "--endpoint", &endpoint], flags].concat());
    run.write("One\nTwo\n");
    let warnings = run.wait().ok().stderr;
    let mut prompts = Vec::from_iter(model.requests().iter().map(|it| it.said("system").concat()));
    prompts.dedup();
    assert_eq!(prompts.len(), 1, "{prompts:#?}");
    (prompts.remove(0), warnings)
}

#[test]
fn coder_gets_the_facts_the_instructions_from_the_top_down_and_the_skills_from_its_tools_machine() {
    let (laptop, worker) = Machine::pair();
    laptop.write("home/AGENTS.md", "Mine.");
    laptop.write("work/AGENTS.md", "Of the wrong machine.");
    repository(&worker);
    worker.write("AGENTS.md", "Above the repository.");
    worker.write("work/a", "changed");
    worker.write("work/AGENTS.md", "\u{feff}Top.\r\nMore.\r\n");
    worker.write("work/CLAUDE.md", "Passed over.");
    worker.write("work/app/CLAUDE.md", "Below.");
    worker.write("work/other/AGENTS.md", "Beside.");
    let skill = "\u{feff}---\r\nname: release\r\ndescription: >\r\n  Cuts a\r\n  release.\r\n---\r\nOn demand.";
    worker.write("work/.agents/skills/cut/SKILL.md", skill);
    worker.write("work/app/.claude/skills/odd/SKILL.md", "---\ndescription: a: b: c\n---\n");
    let (top, folder) = (worker.text_path("work"), worker.text_path("work/app"));

    let (told, _) = briefing(&laptop, &["--tools-on", "worker", "--cwd", &folder]);
    let today = laptop.sh("date -u +%Y-");
    let mut rest = told.as_str();
    for part in [
        &format!("Date: {}", today.trim()),
        "Trust profile: dev\nPlatform: linux",
        &format!("Working directory: {folder}\nGit repository: {top}\n"),
        "## main\n M ../a\n",
        " First\n",
        "\nMine.\n",
        &format!("{top}/AGENTS.md\nTop.\nMore.\n"),
        &format!("{folder}/CLAUDE.md\nBelow.\n"),
        &format!("- release ({top}/.agents/skills/cut/SKILL.md): Cuts a release.\n"),
        &format!("- odd ({folder}/.claude/skills/odd/SKILL.md)"),
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in order in {told}")).1;
    }
    for absent in ["wrong machine", "Above", "Passed over", "Beside", "On demand"] {
        assert!(!told.contains(absent), "{told}");
    }
}

#[test]
fn a_briefing_runs_nothing_of_the_projects_and_reads_nothing_that_the_model_may_not() {
    let laptop = Machine::founder();
    repository(&laptop);
    laptop.write("work/.env", "s3cret");
    laptop.write("outside/SKILL.md", "---\ndescription: s3cret\n---\n");
    laptop.write("work/.agents/skills/private/SKILL.md", "---\ndescription: Private\n---\n");
    laptop.sh("ln -s .env AGENTS.md; ln -s ../../../outside .agents/skills/out
        git config core.fsmonitor 'touch ran'; git config filter.x.clean 'touch ran'
        echo '* filter=x' >.gitattributes; touch -d 2001-01-01 a");

    let (told, warnings) = briefing(&laptop, &[]);
    assert!(told.contains("Branch:\nmain\n") && told.contains("Private"), "{told}");
    assert!(!told.contains("s3cret") && !laptop.path("work/ran").exists(), "{told}");
    assert!(warnings.contains("AGENTS.md is not text that may be read"), "{warnings}");

    let rule = json!({"properties": {"input": {"required": ["path"], "properties": {"path": {"pattern": "private"}}}}});
    let profile = json!({
        "entity-types": ["llm-trust-profile"],
        "names": [["trust-profiles", "strict"]],
        "base-trust-profiles": ["dev"],
        "restricted-mcp-tool-call-schemas": [rule],
    });
    laptop.apply("laptop", "strict", &profile).ok();
    let (told, _) = briefing(&laptop, &["--trust-profile", "strict"]);
    assert!(told.contains("Trust profile: strict") && !told.contains("Private"), "{told}");
}

#[test]
fn long_instructions_are_cut_with_a_warning() {
    let laptop = Machine::founder();
    laptop.write(
        "work/AGENTS.md",
        format!("{}Last.", "Some forty bytes of instructions, yes.\n".repeat(1000)),
    );
    let (told, warnings) = briefing(&laptop, &[]);
    assert!(
        told.contains("not in a git repository") && told.ends_with("[This is only the start.]\n")
    );
    assert!(!told.contains("Last.") && warnings.contains("first 32768 bytes"), "{warnings}");
}

#[test]
fn read_file_shows_a_picture_by_its_content_and_refuses_one_that_is_too_large() {
    let laptop = Machine::founder();
    laptop.sh("printf 'GIF89a!' >shot; cp shot large.gif; truncate -s 1048577 large.gif");
    let read = |path: &str| {
        let model = Model::start([
            Reply::calls(&[("read_file", json!({"path": path}).to_string())]),
            Reply::text("Seen."),
        ]);
        let endpoint = format!("{}/v1", model.url);
        laptop.run(&["run", "--model", "openai/m", "--endpoint", &endpoint, "-p", "Look"]).ok();
        model.requests()[1].body["messages"].to_string()
    };
    assert!(read("shot").contains("data:image/gif;base64,R0lGODlhIQ=="));
    assert!(read("large.gif").contains("a picture may have 1 MiB"));
}
