//! Workers that join by themselves, and sessions that are given one.

use std::collections::BTreeSet;

use super::*;

fn pool_token(admin: &Machine, flags: &[&str]) -> String {
    token(admin, &[&["--pool", "ci", "--mine"], flags].concat())
}

/// A worker that calls itself `name`, and is up.
fn worker(token: &str, name: &str) -> Machine {
    let mut machine = Machine::new();
    machine.write("home/config.toml", format!("name = '{name}'"));
    machine.run(&["join", token]).ok();
    machine.up(&[]);
    machine
}

/// Starts `coder` with its tools in the pool, and gives its id and its worker's name.
fn start(laptop: &Machine, flags: &[&str]) -> (String, String) {
    let run = ["run", "--model", "echo/echo", "--detach", "--yes", "--tools-on", "pool:ci"];
    let id = laptop.run(&[&run, flags].concat()).ok().stdout.trim().to_owned();
    shell(laptop, &id, "true");
    let entry = values(&laptop.run(&["export", &id]).ok().stdout).remove(0);
    let record = entry["sessionJson"].as_str().map_or(entry.clone(), |json| values(json).remove(0));
    let text = record.to_string();
    let machines = laptop.run(&["machines", "--json"]).ok().json();
    let mut used = machines
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["pool"] == "ci" && text.contains(it["id"].as_str().unwrap()));
    let name = used.next().unwrap()["name"].as_str().unwrap().to_owned();
    assert!(used.next().is_none() && text.contains(r#""type":"pool""#), "{text}");
    (id, name)
}

fn shell(laptop: &Machine, id: &str, command: &str) -> String {
    laptop.run(&["send", id, "--wait", &shell_call(command)]).ok().stdout
}

#[test]
fn a_token_admits_its_number_under_names_of_their_own_until_it_is_withdrawn() {
    let laptop = Machine::founder();
    let token = pool_token(&laptop, &["--uses", "3", "--hub", &url(&laptop)]);
    let [first, twin] = ["laptop", "laptop"].map(|name| worker(&token, name));
    assert_eq!(first.ready["machine"], "ci-laptop");
    assert!(twin.ready["machine"].as_str().unwrap().starts_with("ci-laptop-"));
    let row = listed(&laptop, "ci-laptop");
    assert_eq!([&row["pool"], &row["role"], &row["route"]], ["ci", "worker", "via laptop"]);

    let mut again = first.start(&["join", "-"]);
    again.write(&format!("{token}\n"));
    again.wait().ok();
    Machine::new().run(&["join", &token]).ok();
    Machine::new().run(&["join", &token]).fails(&["admitted its 3 workers"]);

    let more = pool_token(&laptop, &["--uses", "9"]);
    laptop.run(&["invite", "--pool", "CI", "--user", "bob"]).fails(&["Another user"]);
    laptop.run(&["invite", "--pool", "ci", "--mine", "--role", "admin"]).fails(&["are workers"]);
    first.run(&["invite", "--pool", "ci", "--withdraw"]).fails(&["admin"]);
    laptop.run(&["invite", "--pool", "ci", "--withdraw"]).ok();
    Machine::new().run(&["join", &more]).fails(&["used, expired or unknown"]);
    use_tool(&laptop, "pool:ci").ok();
    use_tool(&laptop, "pool:none").fails(&["`none` has no worker"]);
    laptop.run(&["run", "echo", "--on", "pool:ci", "-p", "Hi"]).fails(&["Name one machine"]);
}

#[test]
fn an_ephemeral_worker_leaves_the_list_frees_its_use_and_may_come_back() {
    let mut laptop = Machine::new();
    laptop.write("home/config.toml", "ephemeral-grace = '15s'");
    laptop.up(&["--name", "laptop"]);
    let token = pool_token(&laptop, &["--uses", "3", "--ephemeral"]);
    let [mut gone, mut away, _stays] = ["gone", "away", "stays"].map(|name| worker(&token, name));
    (gone.node, away.node) = (None, None);
    Machine::new().run(&["join", &token]).fails(&["admitted its 3"]);
    eventually("both have left", || {
        ["ci-gone", "ci-away"].iter().all(|name| listed(&laptop, name).is_null())
    });
    assert_eq!(listed(&laptop, "ci-stays")["reachable"], true);

    let _new = worker(&token, "new");
    away.up(&[]);
    assert_eq!(listed(&laptop, "ci-away")["reachable"], true);
    gone.up(&[]);
    assert!(listed(&laptop, "ci-gone").is_null());
}

#[test]
fn sessions_spread_over_the_workers_that_answer_and_can_enforce_their_profiles() {
    let laptop = Machine::founder();
    let token = pool_token(&laptop, &["--uses", "5"]);
    let [a, b, mut down, mut weak, drained] =
        ["a", "b", "down", "weak", "drained"].map(|name| worker(&token, name));
    down.node = None;
    weak.restart_with(&[]);
    drained.run(&["drain"]).ok();
    let names = Vec::from_iter((0..4).map(|_| start(&laptop, &[]).1));
    assert_eq!(BTreeSet::from_iter(&names[..2]).len(), 2, "{names:?}");
    for name in ["ci-a", "ci-b"] {
        assert_eq!(names.iter().filter(|used| *used == name).count(), 2, "{names:?}");
    }

    let profile = json!({"base-trust-profiles": ["dev"], "hosting-workspaces-client-instances": [".", "pool:ci"]});
    for machine in ["laptop", "ci-b"] {
        laptop.apply(machine, "ours", &profile).ok();
    }
    assert_eq!(start(&laptop, &["--trust-profile", "ours"]).1, "ci-b");
    drop((a, b));
    laptop
        .run(&["run", "--model", "echo/echo", "--tools-on", "pool:ci", "-p", "Hi"])
        .fails(&["No worker of the pool `ci` can run", "ci-weak"]);
}

#[test]
fn a_session_outlives_its_worker_with_its_copy_as_last_saved() {
    let laptop = Machine::founder();
    let folder = crate::project::repository(&laptop);
    laptop.write("work/.gitignore", "built\n");
    let token = pool_token(&laptop, &["--uses", "3"]);
    let mut workers = ["a", "b", "c"].map(|name| worker(&token, name));
    let (id, first) = start(&laptop, &["--copy"]);
    shell(&laptop, &id, "echo one >new; git add new; git commit -qm Second; echo cache >built");

    let moved = laptop.run(&["move", &id, "--json"]).ok().json();
    assert_eq!([&moved["from"], &moved["copy"]], [&first, "moved"]);
    assert!(shell(&laptop, &id, "cat built").contains("cache"));

    shell(&laptop, &id, "echo two >>new");
    let has_turn_4 = |file: walkdir::DirEntry| {
        file.file_name() == "saved.json"
            && values(
                values(&std::fs::read_to_string(file.path()).unwrap())[0][1].as_str().unwrap(),
            )[0]["checkpoints"][3]["after"]
                .is_string()
    };
    eventually("it is saved", || {
        walkdir::WalkDir::new(laptop.path("home/checkpoints")).into_iter().flatten().any(has_turn_4)
    });
    workers.iter_mut().find(|worker| worker.ready["machine"] == moved["to"]).unwrap().node = None;
    laptop.run(&["stop", &id]).ok();
    let stuck = laptop.run(&["send", &id, "--wait", "Hi"]);
    assert!(stuck.stderr.contains("outrigger move"), "{stuck:#?}");

    laptop.run(&["move", &id, "--to", "laptop"]).fails(&["not another worker"]);
    assert_eq!(laptop.run(&["move", &id, "--to", &first, "--json"]).ok().json()["copy"], "saved");
    let seen = shell(&laptop, &id, "cat new; git log --format=%s; ls built");
    assert!(seen.contains("one\ntwo\nSecond\nFirst\n") && seen.contains("No such file"), "{seen}");
    laptop.run(&["pull", &id]).ok();
    assert_eq!(std::fs::read_to_string(folder.join("new")).unwrap(), "one\ntwo\n");

    laptop.run(&["sessions", "delete", &id, "--force"]).ok();
    eventually("the save is gone", || {
        walkdir::WalkDir::new(laptop.path("home/checkpoints"))
            .into_iter()
            .flatten()
            .all(|file| file.file_name() != "saved.json")
    });
}

#[test]
fn a_drain_outlasts_a_move_and_the_save_of_a_last_turn() {
    // Its transfer takes longer than `drain` pauses between two looks.
    let large = "head -c 60M /dev/urandom";
    let laptop = Machine::founder();
    crate::project::repository(&laptop);
    laptop.write("work/.gitignore", "built\n");
    let token = pool_token(&laptop, &["--uses", "3"]);
    let mut first = worker(&token, "a");
    let (id, _) = start(&laptop, &["--copy"]);
    shell(&laptop, &id, &format!("{large} >built"));
    let mut second = worker(&token, "b");

    let mut moving = laptop.start(&["move", &id, "--json"]);
    first.run(&["drain"]).ok();
    first.node = None;
    assert_eq!(moving.wait().ok().json()["copy"], "moved");

    shell(&laptop, &id, &format!("mv built last; {large} >>last"));
    laptop.run(&["stop", &id]).ok();
    second.run(&["drain"]).ok();
    second.node = None;
    let _third = worker(&token, "c");
    assert_eq!(laptop.run(&["move", &id, "--json"]).ok().json()["copy"], "saved");
    assert!(shell(&laptop, &id, "du --apparent-size -m last").contains("120\tlast"));
}

#[test]
fn a_save_follows_its_session_to_other_owners_after_the_worker_has_gone() {
    let laptop = Machine::founder();
    let mut server = laptop.enrol(Machine::new(), &["server", "--mine"]);
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    crate::project::repository(&laptop);
    let token = pool_token(&laptop, &["--uses", "3"]);
    let mut first = worker(&token, "a");
    let (id, _) = start(&laptop, &["--copy"]);
    let saves = |owner: &Machine| owner.run(&["logs"]).stdout.matches("saved the working").count();
    eventually("the laptop has a save", || saves(&laptop) > 0);

    // The laptop's own save is older than the one that comes back with the session.
    server.run(&["takeover", &id]).ok();
    eventually("the server has a save", || saves(&server) == 1);
    shell(&server, &id, "echo later >a");
    eventually("the turn is saved", || saves(&server) == 2);
    first.node = None;
    laptop.run(&["takeover", &id]).ok();
    let mut second = worker(&token, "b");
    assert_eq!(laptop.run(&["move", &id, "--json"]).ok().json()["copy"], "saved");
    assert!(shell(&laptop, &id, "cat a").contains("later"));

    // An owner that got no save with the session asks the others for one.
    (second.node, server.node) = (None, None);
    desk.run(&["takeover", &id]).ok();
    std::fs::remove_dir_all(desk.path("home/checkpoints")).unwrap();
    let _third = worker(&token, "c");
    assert_eq!(desk.run(&["move", &id, "--json"]).ok().json()["copy"], "saved");
    assert!(shell(&desk, &id, "cat a").contains("later"));
}

#[test]
fn a_fork_is_saved_before_its_first_turn() {
    let laptop = Machine::founder();
    crate::project::repository(&laptop);
    let token = pool_token(&laptop, &["--uses", "2"]);
    let mut first = worker(&token, "a");
    let (id, _) = start(&laptop, &["--copy"]);
    shell(&laptop, &id, "echo forked >a");
    let fork = laptop.run(&["fork", &id]).ok().stdout.trim().to_owned();
    eventually("it is saved", || {
        let log = laptop.run(&["logs", "--json"]).stdout;
        log.lines().any(|line| line.contains("saved the working copy") && line.contains(&fork))
    });
    first.node = None;
    let _second = worker(&token, "b");
    assert_eq!(laptop.run(&["move", &fork, "--json"]).ok().json()["copy"], "saved");
    laptop.run(&["approvals", &fork, "allow"]).ok();
    assert!(shell(&laptop, &fork, "cat a").contains("forked"));
}
