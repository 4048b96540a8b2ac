//! Whether a session could go on with this machine as its owner. It is asked before anything stops.

use std::path::{Path, PathBuf};

use outrigger_manifest::{Bindings, Descriptor, ProfileRef, Target, Tool};
use outrigger_store::Record;
use outrigger_wire::v1::TakeoverRequest;
use outrigger_wire::{Code, Error};

use crate::plan::{Part, Plan};
use crate::takeover::OPERATION;
use crate::{Parts, blocking};

/// One session of a tree that is to come.
pub(super) struct Candidate<'a> {
    pub(super) parts: &'a Parts,
    pub(super) request: &'a TakeoverRequest,
    pub(super) record: &'a Record,
    /// Its old owner answers, and so could pin other revisions first.
    pub(super) can_repin: bool,
}

/// Whether it runs on the owner, whichever machine that is.
fn follows_owner(tool: &Tool, bindings: &Bindings) -> bool {
    let is_local = |it: Descriptor| it.target() == Ok(Target::Local);
    Part::Tool(tool).descriptor(bindings).is_ok_and(is_local)
}

impl Candidate<'_> {
    pub(super) async fn check(&self) -> Result<(), Error> {
        let what = format!("With `{}` as its owner, the session", self.parts.network.name());
        let plan = Plan::new(self.record, &self.parts.network);
        let plan = plan.map_err(|problem| problem.about(&what, OPERATION))?;
        // That is how an old owner finishes a move, which has been judged already.
        if self.request.leave_stopped && self.request.working_directory.is_empty() {
            return Ok(());
        }
        self.check_profiles(&plan).await?;
        let tools = plan.tools.iter().map(|(tool, _)| tool);
        let moving =
            Vec::from_iter(tools.filter(|it| follows_owner(it, &self.record.executor_bindings)));
        for tool in &moving {
            if tool.is_catalog_entry() {
                self.check_entry(&tool.name).await?;
            }
        }
        if moving.iter().any(|tool| tool.works_in_folder()) {
            self.check_folder().await
        } else {
            Ok(())
        }
    }

    async fn check_profiles(&self, plan: &Plan) -> Result<(), Error> {
        let (me, id) = (self.parts.network.name(), &self.request.session_id);
        let sites = plan.tools.iter().map(|it| &it.1).chain([&plan.model]);
        let references = Vec::from_iter(sites.flat_map(|it| &it.placement.trust));
        for pinned in references {
            if !pinned.inline_json.is_empty() {
                continue;
            }
            let (catalog, name) = (self.parts.catalog.clone(), &pinned.name);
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
        let (catalog, own) = (self.parts.catalog.clone(), self.parts.network.me().clone());
        let (wanted, me) = (name.to_owned(), self.parts.network.name());
        blocking(move || catalog.server(&wanted, &own)).await.map(drop).map_err(|error| {
            let message = format!(
                "`{me}` has no usable MCP server `{name}`, which would run there. Run `outrigger \
                 apply FILE --on {me}`, and try again. Nothing has moved."
            );
            OPERATION.error(Code::NotFound, message).because(&error)
        })
    }

    async fn check_folder(&self) -> Result<(), Error> {
        let (me, given) = (self.parts.network.me(), &self.request.working_directory);
        let (name, is_given) = (self.parts.network.name(), !given.is_empty());
        let callers = self.record.caller_directory.as_ref();
        let own = callers.filter(|it| it.machine_id == me.machine_id).map(|it| &it.path);
        let named = Some(given).filter(|_| is_given).or(self.record.working_directory.as_ref());
        let trouble = match (named.or(own).cloned(), callers) {
            (None, None) => return Ok(()),
            (None, Some(folder)) => format!(
                "Its tools would start in an empty folder on `{name}`, and not in {} of `{}`.",
                folder.path,
                self.parts.name_of(&folder.machine_id)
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
            "{trouble} A takeover moves no files. Put the project there, and name its folder: \
             `outrigger takeover {} --to {name} --cwd DIR`. Nothing has moved.",
            self.request.session_id
        );
        Err(OPERATION.error(Code::InvalidRequest, message))
    }
}

/// `None` if it is no folder that can be read.
fn has_entries(written: &str) -> Option<bool> {
    let path = match Path::new(written).strip_prefix("~") {
        Ok(rest) => std::env::home_dir()?.join(rest),
        Err(_) => PathBuf::from(written),
    };
    Some(path.read_dir().ok()?.next().is_some())
}
