//! Invitations that must fail, and a machine that answers for another.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::*;

/// The token with one bit changed in a field, and its check sum made to fit.
fn altered(token: &str, field: u8) -> String {
    let mut bytes = URL_SAFE_NO_PAD.decode(token.strip_prefix("outrigger1-").unwrap()).unwrap();
    bytes.truncate(bytes.len() - 4);
    // Each field is a tag, a length of one byte, and that many bytes.
    let mut at = 0;
    while bytes[at] >> 3 != field {
        at += 2 + usize::from(bytes[at + 1]);
    }
    bytes[at + 2] ^= 1;
    let check = Sha256::digest(&bytes);
    format!("outrigger1-{}", URL_SAFE_NO_PAD.encode([&bytes, &check[..4]].concat()))
}

#[test]
fn any_admin_invites_and_its_open_invitations_end_with_it() {
    let laptop = Machine::founder();
    let deputy = laptop.enrol(Machine::new(), &["deputy", "--mine", "--role", "admin"]);
    let (_worker, open) = (joined(&deputy, &WORKER), token(&deputy, &["late", "--mine"]));
    laptop.run(&["invite", "worker", "--mine"]).fails(&["conflict", "--rejoin"]);

    deputy.run(&["revoke", "worker"]).ok();
    deputy.run(&["revoke", "deputy"]).fails(&["cannot revoke itself"]);
    deputy.run(&["revoke", "laptop"]).fails(&["holds the CA"]);
    laptop.run(&["revoke", "deputy"]).ok();
    Machine::new().run(&["join", &open]).fails(&["used, expired or unknown"]);
}

#[test]
fn of_several_homes_that_race_with_one_token_one_joins() {
    let laptop = Machine::founder();
    let (token, homes) = (token(&laptop, &WORKER), [(); 4].map(|()| Machine::new()));
    let joins = homes.each_ref().map(|home| home.start(&["join", &token]));
    let mut codes = joins.map(|mut join| join.wait().code.unwrap());
    codes.sort();
    assert_eq!(codes, [0, 1, 1, 1]);
}

#[test]
fn flags_that_cannot_be_honoured_make_no_invitation() {
    let laptop = Machine::founder();
    for (flags, words) in [
        (&["x", "--mine", "--ttl", "1h"][..], "only for a `client`"),
        (&["x", "--mine", "--role", "client", "--ttl", "2years"], "365 days"),
        (&["x", "--mine", "--role", "client", "--hub", "hub:1"], "needs none"),
        (&["x", "--rejoin"], "cannot rejoin"),
        (&["laptop", "--rejoin"], "cannot rejoin"),
    ] {
        laptop.run(&[&["invite"], flags].concat()).fails(&[words]);
    }
    laptop.run(&["invite", "x", "--rejoin", "--role", "admin"]).exits(2);
    assert!(!laptop.path("home/identity/invitations").exists());
}

mod on_hosts {
    use super::*;

    #[test]
    fn a_used_expired_or_altered_invitation_fails() {
        let Some(lan) = Lan::new() else { return };
        let (mut laptop, far) = (Machine::new().on(&lan.host()), lan.host());
        laptop.up(&["--name", "laptop"]);
        let (worker, late) = (Machine::new().on(&far), Machine::new().on(&far));

        let good = token(&laptop, &WORKER);
        let mistyped = good.replacen("1-C", "1-D", 1);
        worker.run(&["join", &mistyped]).fails(&["not a whole invitation"]);
        worker.run(&["join", &altered(&good, 2)]).fails(&["another machine answered"]);
        worker.run(&["join", &altered(&good, 3)]).fails(&["UnknownIssuer"]);
        worker.run(&["join", &altered(&good, 4)]).fails(&["used, expired or unknown"]);
        worker.run(&["join", &good]).ok();
        late.run(&["join", &good]).fails(&["used, expired or unknown"]);

        let old = token(&laptop, &["late", "--mine"]);
        let file = laptop.path("home/identity/invitations").read_dir().unwrap().next();
        let file = file.unwrap().unwrap().path();
        let mut stored = values(&std::fs::read_to_string(&file).unwrap()).remove(0);
        let end = &mut stored["expires"]["secs_since_epoch"];
        *end = (end.as_u64().unwrap() - 60 * 60).into();
        std::fs::write(file, stored.to_string()).unwrap();
        late.run(&["join", &old]).fails(&["used, expired or unknown"]);

        late.run(&["identity"]).fails(&["in no mesh"]);
        assert_eq!(listed(&laptop, "late"), Value::Null);
    }

    #[test]
    fn a_member_that_answers_at_anothers_address_is_told_nothing() {
        let Some(lan) = Lan::new() else { return };
        let (mut laptop, far) = (Machine::new().on(&lan.host()), lan.host());
        laptop.up(&["--name", "laptop"]);
        let mut worker = laptop.enrol(Machine::new().on(&far), &WORKER);
        use_tool(&laptop, "worker").ok();

        worker.node = None;
        let mut other = joined_on(&laptop, &far);
        other.up(&["--listen", worker.ready["address"].as_str().unwrap()]);

        use_tool(&laptop, "worker").fails(&["`worker` cannot be reached"]);
        assert!(!other.metrics().contains("RelayService"));
        assert!(
            doctor(&laptop, "peer/worker")["detail"]
                .to_string()
                .contains("another machine answered")
        );
        use_tool(&laptop, "other").ok();
        assert!(other.metrics().contains("RelayService"));
    }

    fn joined_on(admin: &Machine, host: &Host) -> Machine {
        let machine = Machine::new().on(host);
        machine.run(&["join", &token(admin, &["other", "--mine"])]).ok();
        machine
    }
}
