//! What an admitted caller may run.

use outrigger_manifest::{Connection, Descriptor, Model, Problem, ProviderKind, Tool, ToolRules};
use outrigger_trust::Network;
use outrigger_wire::v1::{CommandLine, HttpServer, Program, open_start, program};
use outrigger_wire::{Code, Error, Operation};

use crate::{Admitted, Gate};

pub enum Runnable {
    Builtin(String),
    Command(CommandLine),
    Http(HttpServer),
}

/// An MCP server or another program, with a catalog entry looked up.
pub struct Server {
    pub runs: Runnable,
    /// The `serverName` in this machine's own checks of a call.
    pub name: String,
    pub rules: ToolRules,
    /// Whether it is defined by this machine's catalog, and not by the caller.
    pub is_from_catalog: bool,
}

impl Admitted {
    fn may_inline(&self) -> bool {
        self.entry.as_ref().is_none_or(|entry| entry.inline)
    }
}

impl Gate {
    /// Looks a server up, and adds its catalog entry's own profile to `admitted`.
    pub fn server(
        &self,
        admitted: &mut Admitted,
        named: open_start::Server,
    ) -> Result<Server, Error> {
        let server = self.look_up(admitted, named)?;
        let Runnable::Http(http) = &server.runs else {
            if !server.is_from_catalog {
                self.check_image(admitted)?;
            }
            return Ok(server);
        };
        admitted.image = None;
        let subject = format!("The MCP server `{}` on `{}`", server.name, self.network.name());
        if admitted.trust.requires_containment() {
            let message = format!(
                "{subject} is reached over HTTP, so it cannot be contained as its trust profile requires. Use a stdio server, or a profile with no paths and no network rules."
            );
            return Err(Operation::Launch.error(Code::UnsupportedPolicy, message));
        }
        if http.oauth.is_some() && admitted.caller != *self.network.me() {
            return Err(Tool::oauth_must_be_local().about(&subject, Operation::Launch));
        }
        Ok(server)
    }

    fn check_image(&self, admitted: &Admitted) -> Result<(), Error> {
        match admitted.image.as_ref().zip(admitted.entry.as_ref()) {
            Some((image, entry)) if !entry.allows_image(image) => {
                Err(crate::unauthorized(format!(
                    "`{}` does not run the image `{image}` for you. Ask its user to add it to your `images`.",
                    self.network.name()
                )))
            }
            _ => Ok(()),
        }
    }

    fn look_up(&self, admitted: &mut Admitted, named: open_start::Server) -> Result<Server, Error> {
        let given = |runs, name| {
            Ok(Server { runs, name, rules: ToolRules::default(), is_from_catalog: false })
        };
        let kind = match named {
            open_start::Server::Program(Program { kind }) => kind,
            open_start::Server::HttpServer(http) => {
                return given(Runnable::Http(http), admitted.context.component.clone());
            }
        };
        let name = match kind {
            Some(program::Kind::CommandLine(_)) if !admitted.may_inline() => {
                return Err(self.not_inline("commands"));
            }
            Some(program::Kind::Builtin(name)) if name == "shell" && !admitted.may_inline() => {
                return Err(self.not_inline("shell commands"));
            }
            Some(program::Kind::CommandLine(line)) => {
                return given(Runnable::Command(line), admitted.context.component.clone());
            }
            Some(program::Kind::Builtin(name)) => {
                return given(Runnable::Builtin(name.clone()), name);
            }
            Some(program::Kind::CatalogEntry(name)) => name,
            None => {
                return Err(
                    Operation::Launch.error(Code::InvalidRequest, "A launch needs a `program`.")
                );
            }
        };
        let entry = self.catalog.server(&name, self.network.me())?;
        // An entry has this machine's secrets, so the caller does not choose its programs.
        admitted.image = None;
        if let Some(profile) = &entry.trust_profile {
            let composed = self.catalog.profile(profile)?;
            let target = composed.trust.default_target();
            if let Some(image) = target.image() {
                let about = |problem: Problem| {
                    problem.about(&format!("The target of `{name}`"), Operation::Launch)
                };
                Descriptor::local().in_image(&image).check_leads_here(&|_| true).map_err(about)?;
                admitted.image = Some(image);
            }
            self.impose(admitted, composed.trust, (profile.name(), composed.revision))?;
        }
        let runs = match entry.connection {
            Connection::Stdio(line) => Runnable::Command(line),
            Connection::Http(http) => Runnable::Http(http),
        };
        Ok(Server { runs, name: entry.name, rules: entry.rules, is_from_catalog: true })
    }

    /// A model's requests leave from the node, so nothing else would hold them to the ceiling's
    /// network. An agent has a shell.
    pub fn check_model(&self, admitted: &Admitted, model: &Model) -> Result<(), Error> {
        if model.provider_kind() == ProviderKind::Agent && admitted.image.is_some() {
            let message = "An agent such as `claude` or Copilot cannot run in a container image. Take that target away.";
            return Err(Operation::Launch.error(Code::Unsupported, message));
        }
        if model.provider_kind() == ProviderKind::Agent && !admitted.may_inline() {
            return Err(self.not_inline("agents with a shell"));
        }
        let may_choose = admitted.may_inline() && admitted.host_trust.network() == Network::Open;
        if may_choose || model.endpoint.is_none() {
            return Ok(());
        }
        Err(crate::unauthorized(format!(
            "`{}` takes no endpoint from you. Leave it out, or ask its user for `inline = true` and a ceiling with an open network.",
            self.network.name()
        )))
    }
}
