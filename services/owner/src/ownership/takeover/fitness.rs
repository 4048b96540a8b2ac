//! Checks that a session could run with this machine as its owner, before anything is stopped.

use std::path::{Path, PathBuf};

use outrigger_manifest::{Bindings, Descriptor, ProfileRef, Target, Tool};
use outrigger_store::Record;
use outrigger_wire::v1::TakeoverRequest;
use outrigger_wire::{Code, Error, blocking};

use super::OPERATION;
use crate::OwnerState;
use crate::plan::{ComponentRef, ParsedRecord, Plan};

/// One session of the tree that is being taken over.
pub(super) struct Candidate<'a> {
    pub(super) state: &'a OwnerState,
    pub(super) request: &'a TakeoverRequest,
    pub(super) record: &'a Record,
    /// The old owner is reachable, so the session could be repinned there first.
    pub(super) can_repin: bool,
}

/// Returns whether it runs on the owner, whichever machine that is.
fn follows_owner(tool: &Tool, bindings: &Bindings) -> bool {
    let is_local = |descriptor: Descriptor| descriptor.target() == Ok(Target::Local);
    ComponentRef::Tool(tool).descriptor(bindings).is_ok_and(is_local)
}

impl Candidate<'_> {
    pub(super) async fn check(&self) -> Result<(), Error> {
        let what = format!("With `{}` as its owner, the session", self.state.network.name());
        let plan = ParsedRecord::parse(self.record.clone())
            .and_then(|parsed| Plan::new(&parsed, &self.state.network));
        let plan = plan.map_err(|problem| problem.about(&what, OPERATION))?;
        // Such a request comes from an old owner that retries a handover, which was checked
        // already.
        if self.request.leave_stopped && self.request.working_directory.is_empty() {
            return Ok(());
        }
        self.check_profiles(&plan).await?;
        let tools = plan.tools.iter().map(|(tool, _)| tool);
        let moving = Vec::from_iter(
            tools.filter(|tool| follows_owner(tool, &self.record.executor_bindings)),
        );
        for tool in &moving {
            if tool.is_catalog_entry() {
                self.check_entry(&tool.name).await?;
            }
        }
        let brings_copy = self.record.copy.is_some() && self.request.working_directory.is_empty();
        if !brings_copy && moving.iter().any(|tool| tool.works_in_folder()) {
            self.check_folder().await
        } else {
            Ok(())
        }
    }

    async fn check_profiles(&self, plan: &Plan) -> Result<(), Error> {
        let me = self.state.network.name();
        let id = &self.request.session_id;
        let sites = plan.tools.iter().map(|(_, site)| site).chain([&plan.model]);
        let references = Vec::from_iter(sites.flat_map(|site| &site.placement.trust));
        for pinned in references {
            if !pinned.inline_json.is_empty() {
                continue;
            }
            let catalog = self.state.catalog.clone();
            let name = &pinned.name;
            let named = ProfileRef::Named(name.clone());
            match blocking(move || catalog.profile(&named)).await {
                Err(error) => {
                    let message = format!(
                        "`{me}` has no usable trust profile `{name}`, which the session needs. Run \
                         `outrigger apply FILE --on {me}`, and try again. Nothing has moved."
                    );
                    return Err(OPERATION
                        .error(Code::TrustProfileMissing, message)
                        .because(&error));
                }
                Ok(own) if own.revision != pinned.revision && self.can_repin => {
                    let message = format!(
                        "The trust profile `{name}` of `{me}` is not the one that the session has \
                         pinned. Give the two machines the same with `outrigger apply`, run \
                         `outrigger repin {id}`, and try again. Nothing has moved."
                    );
                    return Err(OPERATION.error(Code::TrustProfileStale, message));
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }

    async fn check_entry(&self, name: &str) -> Result<(), Error> {
        let catalog = self.state.catalog.clone();
        let own = self.state.network.me().clone();
        let wanted = name.to_owned();
        let me = self.state.network.name();
        blocking(move || catalog.server(&wanted, &own)).await.map(drop).map_err(|error| {
            let message = format!(
                "`{me}` has no usable MCP server `{name}`, which would run there. Run `outrigger \
                 apply FILE --on {me}`, and try again. Nothing has moved."
            );
            OPERATION.error(Code::NotFound, message).because(&error)
        })
    }

    async fn check_folder(&self) -> Result<(), Error> {
        let given = &self.request.working_directory;
        let name = self.state.network.name();
        let is_given = !given.is_empty();
        let callers = self.record.caller_directory.as_ref();
        let own = callers
            .filter(|folder| folder.machine_id == *self.state.own_id())
            .map(|folder| &folder.path);
        let named = Some(given).filter(|_| is_given).or(self.record.working_directory.as_ref());
        let trouble = match (named.or(own).cloned(), callers) {
            (None, None) => return Ok(()),
            (None, Some(folder)) => format!(
                "Its tools would start in an empty folder on `{name}`, and not in {} of `{}`.",
                folder.path,
                self.state.name_of(&folder.machine_id)
            ),
            (Some(path), _) => {
                let written = path.clone();
                match blocking(move || Ok(has_entries(&written))).await? {
                    Some(has_entries) if has_entries || is_given || named.is_none() => {
                        return Ok(());
                    }
                    Some(_) => format!("Its folder {path} is empty on `{name}`."),
                    None => format!("`{name}` has no folder {path}."),
                }
            }
        };
        let message = format!(
            "{trouble} A takeover moves only the files of a session that was run with `--copy`. Put the project there, and name its folder: \
             `outrigger takeover {} --to {name} --cwd DIR`. Nothing has moved.",
            self.request.session_id
        );
        Err(OPERATION.error(Code::InvalidRequest, message))
    }
}

/// Returns `None` if it is no folder that can be read.
fn has_entries(written: &str) -> Option<bool> {
    let path = match Path::new(written).strip_prefix("~") {
        Ok(rest) => std::env::home_dir()?.join(rest),
        Err(_) => PathBuf::from(written),
    };
    Some(path.read_dir().ok()?.next().is_some())
}
