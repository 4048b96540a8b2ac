//! Who is at the other end: what a certificate's URI says, and nothing else.

use std::fmt;

use outrigger_wire::v1::MachineRole;
use outrigger_wire::{Code, Error, Operation};

const ROLES: [MachineRole; 4] =
    [MachineRole::Worker, MachineRole::Client, MachineRole::Member, MachineRole::Admin];

/// An identity of the mesh.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub mesh: String,
    pub user: String,
    pub machine_id: String,
    pub role: MachineRole,
}

/// Returns a role's name, as people and certificates spell it.
pub fn role_name(role: MachineRole) -> &'static str {
    match role {
        MachineRole::Worker => "worker",
        MachineRole::Client => "client",
        MachineRole::Member => "member",
        MachineRole::Admin => "admin",
        MachineRole::Unspecified => "unknown",
    }
}

/// Whether this may be the name of a machine or a user. Such a name is safe in a URI and in a path.
pub fn is_valid_name(name: &str) -> bool {
    let inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    name.len() <= 63
        && name.starts_with(|c| inner(c) && !"-.".contains(c))
        && name.chars().all(inner)
}

/// The DNS name in a machine's certificate, for clients that cannot check a URI.
pub fn server_name(machine_id: &str) -> String {
    format!("{machine_id}.outrigger")
}

impl Peer {
    /// Reads `spiffe://MESH/user/U/machine/ID/role/R`.
    pub fn parse(uri: &str) -> Option<Self> {
        let parts: Vec<_> = uri.strip_prefix("spiffe://")?.split('/').collect();
        let [mesh, "user", user, "machine", machine_id, "role", role] = parts[..] else {
            return None;
        };
        let role = ROLES.into_iter().find(|known| role_name(*known) == role)?;
        let peer =
            Self { mesh: mesh.into(), user: user.into(), machine_id: machine_id.into(), role };
        [mesh, user, machine_id].into_iter().all(is_valid_name).then_some(peer)
    }

    /// Returns the identity that made a request.
    pub fn of<T>(request: &tonic::Request<T>, operation: Operation) -> Result<Self, Error> {
        let missing = || operation.error(Code::Unauthorized, "The call has no identity.");
        request.extensions().get().cloned().ok_or_else(missing)
    }

    /// Whether this identity may create and use sessions on `host`.
    pub fn may_use_sessions_of(&self, host: &Self) -> bool {
        self.role != MachineRole::Worker && self.mesh == host.mesh && self.user == host.user
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mesh, user, machine_id, role } = self;
        write!(f, "spiffe://{mesh}/user/{user}/machine/{machine_id}/role/{}", role_name(*role))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(user: &str, machine: &str, role: &str) -> Peer {
        Peer::parse(&format!("spiffe://m/user/{user}/machine/{machine}/role/{role}")).unwrap()
    }

    #[test]
    fn only_a_whole_identity_uri_is_read() {
        let uri = "spiffe://m/user/u/machine/1/role/admin";
        assert_eq!(Peer::parse(uri).unwrap().to_string(), uri);
        for (from, to) in [("admin", "root"), ("/u/", "/../"), ("/u/", "//"), ("admin", "admin/x")]
        {
            assert_eq!(Peer::parse(&uri.replace(from, to)), None, "{to}");
        }
    }

    #[test]
    fn sessions_are_for_the_same_user_and_not_for_a_worker() {
        let host = peer("u", "1", "member");
        assert!(peer("u", "2", "member").may_use_sessions_of(&host));
        assert!(!peer("u", "2", "worker").may_use_sessions_of(&host));
        assert!(!peer("v", "2", "admin").may_use_sessions_of(&host));
    }
}
