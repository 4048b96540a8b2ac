//! `receiver.py`, which shows every member of a span. Each attribute is a member too.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

pub(super) const GRPC: &str = "grpc";
pub(super) const HTTP: &str = "http/protobuf";

pub(super) struct Receiver {
    _server: Running,
    /// For gRPC and for HTTP.
    urls: Vec<String>,
    folder: tempfile::TempDir,
}

/// The variables that send a process's spans to `url`, and soon.
pub(super) fn exporting(protocol: &str, url: &str) -> Vec<(&'static str, String)> {
    vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url.into()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into()),
        ("OTEL_BSP_SCHEDULE_DELAY", "50".into()),
    ]
}

impl Receiver {
    /// `tls` is empty, or a certificate's file and its key's.
    pub(super) fn start(tls: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(tool("phoenix/bin/python"));
        command.env_clear().args(["-c", include_str!("receiver.py")]);
        let mut server = Running::start(command.arg(folder.path().join("spans")).args(tls));
        let scheme = if tls.is_empty() { "http" } else { "https" };
        let urls =
            server.line().split(' ').map(|it| format!("{scheme}://127.0.0.1:{it}")).collect();
        Self { _server: server, urls, folder }
    }

    /// A new machine, whose processes all send their spans here.
    pub(super) fn machine(&self, protocol: &str) -> Machine {
        let mut machine = Machine::new();
        machine.env = exporting(protocol, &self.urls[usize::from(protocol == HTTP)]);
        machine
    }

    pub(super) fn spans(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.folder.path().join("spans")).unwrap();
        values(text.rsplit_once('\n').map_or("", |(whole_lines, _)| whole_lines))
    }

    /// Waits for a span of this name that `is_it` takes.
    #[track_caller]
    pub(super) fn find(&self, name: &str, is_it: impl Fn(&Value) -> bool) -> Value {
        let find = || self.spans().into_iter().find(|span| span["name"] == name && is_it(span));
        eventually(&format!("`{name}` has arrived"), || find().is_some());
        find().unwrap()
    }

    #[track_caller]
    pub(super) fn named(&self, name: &str) -> Value {
        self.find(name, |_| true)
    }

    /// Follows these names down from `top`, each a child of the one before, and gives the last.
    #[track_caller]
    pub(super) fn below(&self, top: &Value, names: &[&str]) -> Value {
        names.iter().fold(top.clone(), |above, name| {
            self.find(name, |it| (&it["trace"], &it["parent"]) == (&top["trace"], &above["id"]))
        })
    }
}
