//! One `outrigger` command in a tmux server of its own.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::support::*;

/// It runs the command, and then says how that ended and whether the terminal's settings are back.
const SCRIPT: &str = r#"
before=$(stty -g)
sh -c 'echo $$ > "$0"; exec "$@"' "$PID_FILE" "$@"
status=$?
[ "$before" = "$(stty -g)" ] && settings=same || settings=changed
echo "exit $status, settings $settings"
read end
"#;

pub(crate) struct Pane {
    folder: tempfile::TempDir,
    /// The machine's, which the server hands to the command.
    like: Command,
}

impl Pane {
    pub(crate) fn start(machine: &Machine, args: &[&str]) -> Self {
        Self::of(machine, &[&[env!("CARGO_BIN_EXE_outrigger")], args].concat())
    }

    /// Any program, on a screen of 80 by 24.
    pub(crate) fn of(machine: &Machine, words: &[&str]) -> Self {
        let pane = Self { folder: tempfile::tempdir().unwrap(), like: machine.command(&[]) };
        let record = format!("cat > {}", pane.folder.path().join("raw").display());
        let start = ["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", SCRIPT, "sh"];
        let settings = ["set", "-g", "status", "off", ";"];
        pane.tmux(&[&settings[..], &start, words, &[";", "pipe-pane", &record]].concat());
        pane
    }

    /// `outrigger run` with this manifest, once it takes keys.
    pub(crate) fn run(machine: &Machine, manifest: &Value) -> Self {
        let pane = Self::start(machine, &["run", &machine.write("agent.json", manifest)]);
        pane.shows(&["Type a message"]);
        pane
    }

    pub(crate) fn tmux(&self, args: &[&str]) -> String {
        Running::start(self.command().args(args)).wait().ok().stdout
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.folder.path().join("socket"));
        command.env_clear().envs(self.like.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.env("LC_ALL", "C.UTF-8").env("PID_FILE", self.folder.path().join("pid"));
        command.current_dir(self.like.get_current_dir().unwrap());
        command
    }

    /// By tmux's names for them. A word that names no key is typed.
    pub(crate) fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub(crate) fn say(&self, text: &str) {
        self.press(&[text, "Enter"]);
    }

    pub(crate) fn paste(&self, text: &str) {
        let file = self.folder.path().join("paste");
        fs::write(&file, text).unwrap();
        self.tmux(&["load-buffer", file.to_str().unwrap(), ";", "paste-buffer", "-p"]);
    }

    pub(crate) fn resize(&self, width: u16, height: u16) {
        self.tmux(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }

    pub(crate) fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Gives the first screen that is so.
    #[track_caller]
    pub(crate) fn until(&self, mut is_so: impl FnMut(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.screen();
            if is_so(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "the screen stays so:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub(crate) fn shows(&self, texts: &[&str]) -> String {
        self.until(|screen| texts.iter().all(|text| screen.contains(text)))
    }

    #[track_caller]
    pub(crate) fn loses(&self, text: &str) -> String {
        self.until(|screen| !screen.contains(text))
    }

    /// Waits until the screen is as `screens/NAME.txt` has it, but for ids, ports, times and the
    /// machine's folder. With `OUTRIGGER_WRITE_SCREENS` set, it writes that file once the screen has
    /// `texts`. With `SCREENSHOTS` set, it also saves the screen there in colour.
    #[track_caller]
    pub(crate) fn matches(&self, name: &str, texts: &[&str]) {
        let file = format!("{}/../../tests/e2e/tui/screens/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        let varying = regex::Regex::new(
            r"\b[0-9a-f]{8}\b|\.tmp\w{6}|:\d{5}\b|\S Working \d+s ─+|\d+ min ago",
        )
        .unwrap();
        let masked = |screen: &str| {
            let mask = |found: &regex::Captures| match &found[0] {
                time if time.ends_with("ago") => "just now".into(),
                other => "#".repeat(other.chars().count()),
            };
            varying.replace_all(screen, mask).into_owned()
        };
        let screen = self.shows(texts);
        if std::env::var_os("OUTRIGGER_WRITE_SCREENS").is_some() {
            fs::write(&file, masked(&screen)).unwrap();
        }
        let expected = fs::read_to_string(file).unwrap();
        self.until(|screen| masked(screen) == expected);
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            fs::write(format!("{folder}/{name}.ansi"), self.tmux(&["capture-pane", "-p", "-e"]))
                .unwrap();
        }
    }

    /// All that has been written to the terminal, once `last` is in it.
    pub(crate) fn raw(&self, last: &str) -> String {
        let read = || {
            let bytes = fs::read(self.folder.path().join("raw")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        eventually("the output is recorded", || read().contains(last));
        read()
    }

    pub(crate) fn pid(&self) -> i32 {
        fs::read_to_string(self.folder.path().join("pid")).unwrap().trim().parse().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }

    /// Asserts that it ends so and gives the terminal back as it was. Gives the unwrapped screen.
    #[track_caller]
    pub(crate) fn exits(&self, status: u8) -> String {
        let screen = self.shows(&[", settings "]);
        assert!(screen.contains(&format!("exit {status}, settings same")), "{screen}");
        let modes = "alternate #{alternate_on}, mouse #{mouse_any_flag}, cursor #{cursor_flag}";
        assert_eq!(self.tmux(&["display", "-p", modes]), "alternate 0, mouse 0, cursor 1\n");
        let raw = self.raw(", settings ");
        assert!(raw.rfind("\x1b[?2004l") >= raw.rfind("\x1b[?2004h"), "pastes stay bracketed");
        self.tmux(&["capture-pane", "-p", "-J"])
    }
}

impl Drop for Pane {
    fn drop(&mut self) {
        Running::start(self.command().arg("kill-server")).wait();
    }
}
