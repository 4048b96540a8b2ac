//! `${SECRET:NAME}` and `${NAME}`, which only the launch host resolves.

use outrigger_catalog::Secrets;
use outrigger_manifest::placeholder::SECRET;
use outrigger_wire::{Code, Error, Operation};

use crate::{Admitted, Gate};

/// Reads a variable of the node's own environment.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Resolves one launch's placeholders.
pub struct Resolver {
    secrets: Secrets,
    machine: String,
    operation: Operation,
    /// `None` allows every name.
    allowed: Option<Vec<String>>,
}

impl Gate {
    /// Set `is_from_catalog` if the placeholders are in an entry of this machine's catalog.
    pub fn resolver(
        &self,
        admitted: &Admitted,
        is_from_catalog: bool,
        operation: Operation,
    ) -> Resolver {
        let allowed = admitted
            .entry
            .as_ref()
            .map(|entry| if is_from_catalog { entry.secrets.clone() } else { Vec::new() });
        let secrets = self.catalog.secrets.clone();
        Resolver { allowed, ..Resolver::unrestricted(secrets, self.network.name(), operation) }
    }
}

impl Resolver {
    /// Makes a resolver for the machine's own user.
    pub fn unrestricted(secrets: Secrets, machine: &str, operation: Operation) -> Self {
        Self { secrets, machine: machine.into(), operation, allowed: None }
    }

    /// `NAME` is the secret of that name, or else the variable.
    pub fn resolve(&self, placeholder: &str) -> Result<String, Error> {
        let Self { machine, operation, .. } = self;
        let secret = placeholder.strip_prefix(SECRET);
        let name = secret.unwrap_or(placeholder);
        if self.allowed.as_ref().is_some_and(|allowed| allowed.iter().all(|listed| listed != name))
        {
            let message = format!(
                "`{machine}` lets you use a secret or a variable only through its own MCP server entries, and only if its `[[access]]` entry lists it."
            );
            return Err(operation.error(Code::Unauthorized, message));
        }
        let value = self.secrets.get(name)?.or_else(|| variable(name).filter(|_| secret.is_none()));
        value.ok_or_else(|| {
            let or = if secret.is_some() { "" } else { ", or set that variable for its node" };
            operation.error(Code::LaunchFailed, format!("`{machine}` has no secret `{name}`. Run `outrigger secret set {name}` there{or}."))
        })
    }
}
