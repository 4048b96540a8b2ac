//! MCP servers by name: this machine's own, then its user's, then the defaults.

use outrigger_manifest::{Entity, EntityKind, McpServer};
use outrigger_transport::Peer;
use outrigger_wire::{Code, Error, Operation};

use crate::{Catalog, files, of_kinds};

impl Catalog {
    /// Finds an MCP server by name. `me` is this machine's identity.
    pub fn server(&self, name: &str, me: &Peer) -> Result<McpServer, Error> {
        let own = files::load(&self.folder);
        self.check_not_broken(&own, name)?;
        let machine = &self.machine;
        let Peer { user, machine_id, .. } = me;
        let defaults = vec!["defaults/mcp-servers".to_owned()];
        let levels = [
            (
                &own[..],
                vec![
                    format!("machines/{machine}/mcp-servers"),
                    format!("machines/{machine_id}/mcp-servers"),
                    format!(
                        "computer-user-profiles/users/username/{user}/computers/hostname/{machine}/copilot/mcp-servers"
                    ),
                    // A file with no wrapper, or with a plain name.
                    String::new(),
                    "mcp-servers".into(),
                ],
            ),
            (
                &own[..],
                vec![format!("users/username/{user}/mcp-servers"), "${USER}/mcp-servers".into()],
            ),
            (&own[..], defaults.clone()),
            (files::defaults(), defaults),
        ];
        for (files, folders) in levels {
            let is_here = |entity: &Entity| {
                let mut names = entity.names.iter().filter_map(|parts| parts.split_last());
                let is_bare =
                    entity.payload_member.is_empty() && entity.payload["serverName"] == name;
                is_bare
                    || names.any(|(last, folder)| {
                        last == name
                            && folders
                                .iter()
                                .any(|wanted| wanted.eq_ignore_ascii_case(&folder.join("/")))
                    })
            };
            if let Some((_, entity)) = self.at_most_one(
                name,
                of_kinds(files, &[EntityKind::McpServer]).filter(|(_, entity)| is_here(entity)),
            )? {
                let read = McpServer::read(&entity.payload).map(|(server, _)| server);
                return read.map_err(|problem| {
                    problem.about(
                        &format!("The MCP server `{name}` on `{machine}`"),
                        Operation::Launch,
                    )
                });
            }
        }
        let message = format!(
            "`{machine}` has no MCP server named `{name:.128}`. Give it one with `outrigger apply FILE --on {machine}`."
        );
        Err(Operation::Launch.error(Code::NotFound, message))
    }
}
