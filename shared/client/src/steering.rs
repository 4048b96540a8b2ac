//! Changing a session's model and rules, forking, sharing and moving it, and naming its files.

use outrigger_wire::v1::{
    AddRuleRequest, ChangeWorkerRequest, ChangeWorkerResponse, CommandRule, FindFilesRequest,
    ForkRequest, Guest, ListRulesRequest, Media, ReadFileRequest, ReconfigureRequest,
    RemoveRuleRequest, SessionStatus, ShareRequest,
};
use outrigger_wire::{Error, Operation};

use crate::client::Client;
use crate::router::call;

impl Client {
    /// Gives a session another model or trust profile. No turn may be running.
    pub async fn reconfigure(&self, request: ReconfigureRequest) -> Result<SessionStatus, Error> {
        Ok(call!(self, Mutate, reconfigure(request)).await?.session.unwrap_or_default())
    }

    /// Makes a new session of a session's turns up to `turn`, or else of all that have ended.
    pub async fn fork(&self, session_id: &str, turn: Option<u32>) -> Result<SessionStatus, Error> {
        let request = ForkRequest { session_id: session_id.into(), turn: turn.unwrap_or(0) };
        Ok(call!(self, Attach, fork(request)).await?.session.unwrap_or_default())
    }

    /// Adds, changes or removes a guest of a session, and returns its guests.
    pub async fn share(&self, request: ShareRequest) -> Result<Vec<Guest>, Error> {
        Ok(call!(self, Mutate, share(request)).await?.guests)
    }

    /// Stops a session, and gives what it runs in a pool to another worker of that pool.
    pub async fn change_worker(
        &self,
        request: ChangeWorkerRequest,
    ) -> Result<ChangeWorkerResponse, Error> {
        call!(self, Mutate, change_worker(request)).await
    }

    /// The commands that a session may run with no approval: its own rules, then its project's.
    pub async fn rules(&self, session_id: &str) -> Result<Vec<CommandRule>, Error> {
        let request = ListRulesRequest { session_id: session_id.into() };
        Ok(call!(self, Attach, list_rules(request)).await?.rules)
    }

    /// Adds a rule to a session, or to its project.
    pub async fn add_rule(&self, session_id: &str, rule: CommandRule) -> Result<(), Error> {
        let request = AddRuleRequest { session_id: session_id.into(), rule: Some(rule) };
        call!(self, Mutate, add_rule(request)).await.map(drop)
    }

    /// Takes a rule back.
    pub async fn remove_rule(&self, session_id: &str, rule: CommandRule) -> Result<(), Error> {
        let request = RemoveRuleRequest { session_id: session_id.into(), rule: Some(rule) };
        call!(self, Mutate, remove_rule(request)).await.map(drop)
    }

    /// The files of a running session's folder that best match a part of a path.
    pub async fn find_files(&self, session_id: &str, text: &str) -> Result<Vec<String>, Error> {
        let request = FindFilesRequest { session_id: session_id.into(), text: text.into() };
        Ok(call!(self, Attach, find_files(request)).await?.paths)
    }

    /// Reads a text or a picture in a running session's sandbox, to be a part of an input.
    pub async fn read_file(&self, session_id: &str, path: &str) -> Result<Media, Error> {
        let request = ReadFileRequest { session_id: session_id.into(), path: path.into() };
        Ok(call!(self, Attach, read_file(request)).await?.file.unwrap_or_default())
    }
}
