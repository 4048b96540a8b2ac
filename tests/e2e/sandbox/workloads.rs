//! Ordinary work gives the same output under `dev` as with no sandbox.

use super::users;

fn assert_same(name: &str, script: &str) {
    for (machine, is_root) in users() {
        machine.sh("git config --global user.name Author; git config --global user.email author@example.com");
        let [outside, inside] = ["unconfined", "dev"].map(|profile| {
            machine.sh(&format!("mkdir {profile}"));
            machine
                .run(&[
                    "exec",
                    "--trust-profile",
                    profile,
                    "--cwd",
                    profile,
                    "--",
                    "bash",
                    "-c",
                    script,
                ])
                .ok()
        });
        assert!(!outside.stdout.is_empty());
        assert_eq!(
            (inside.stdout, inside.stderr),
            (outside.stdout, outside.stderr),
            "{name}, root: {is_root}"
        );
    }
}

macro_rules! workloads {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            assert_same(stringify!($name), include_str!(concat!("../../workloads/short/", stringify!($name), ".sh")));
        }
    )*};
}

workloads!(files, git, make, python);
