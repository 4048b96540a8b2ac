//! A real PostgreSQL server, which takes only TLS and a password.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const NOBODY: u32 = 65534;
const PORT: u16 = 54329;
pub(crate) const PASSWORD: &str = "open-sesame";

pub(crate) struct Postgres {
    server: Option<Running>,
    host: Option<Host>,
    ip: Ipv4Addr,
    folder: tempfile::TempDir,
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|it| it.unwrap().path());
    versions.map(|it| it.join("bin").join(name)).filter(|it| it.exists()).max().unwrap()
}

/// The server refuses to run as root.
fn user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

impl Postgres {
    /// On a host, or else at a loopback address of its own.
    pub(crate) fn start(host: Option<&Host>) -> Self {
        let own = || Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let (ip, folder) = (host.map_or_else(own, |host| host.ip), tempfile::tempdir().unwrap());
        std::os::unix::fs::chown(folder.path(), user(), user()).unwrap();
        let mut new = Self { server: None, host: host.cloned(), ip, folder };
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let script = format!(
            "echo {PASSWORD} >password
             {initdb} -D data -U app --pwfile password -A scram-sha-256 --no-sync
             echo 'hostssl all all all scram-sha-256' >data/pg_hba.conf
             for ca in ca stranger; do
                 openssl req -x509 {key} -subj /CN=$ca -keyout $ca.key -out $ca.pem
             done
             openssl req -x509 {key} -subj /CN=db -CA ca.pem -CAkey ca.key \
                 -addext subjectAltName=IP:{ip} -addext basicConstraints=CA:FALSE \
                 -keyout data/server.key -out data/server.crt",
            initdb = program("initdb").display()
        );
        Running::start(new.command("sh".into()).args(["-ec", &script])).wait().ok();
        new.up();
        new
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = match (&self.host, user()) {
            (Some(host), user) => host.command_as(user, program),
            (None, user) => {
                let mut command = Command::new(program);
                user.map(|user| command.uid(user).gid(user));
                command
            }
        };
        command.current_dir(self.folder.path()).env_clear().env("PATH", "/usr/bin:/bin");
        command
    }

    pub(crate) fn up(&mut self) {
        let flags = format!("-D data -h {} -p {PORT} -l --unix-socket-directories=", self.ip);
        self.server =
            Some(Running::start(self.command(program("postgres")).args(flags.split(' '))));
        eventually("the server answers", || self.try_sql("SELECT 1").code == Some(0));
    }

    /// As in a crash: it must recover at its next start.
    pub(crate) fn down(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::QUIT);
            server.wait();
        }
    }

    /// With no password.
    pub(crate) fn bare_url(&self) -> String {
        let ca = self.folder.path().join("ca.pem");
        format!("postgres://app@{}:{PORT}/postgres?sslrootcert={}", self.ip, ca.display())
    }

    pub(crate) fn url(&self) -> String {
        self.bare_url().replace("app@", &format!("app:{PASSWORD}@"))
    }

    fn try_sql(&self, sql: &str) -> Ran {
        Running::start(self.command(program("psql")).args([&self.url(), "-Atc", sql])).wait()
    }

    pub(crate) fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).ok().stdout.trim().into()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.down();
    }
}
