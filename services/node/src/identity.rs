//! Opening what a home holds, under the settings in its `config.toml`.

use outrigger_access::Gate;
use outrigger_catalog::Catalog;
use outrigger_sandbox::Sandbox;
use outrigger_transport::{IdentityFolder, Network};
use outrigger_wire::Code;

use crate::config::Config;
use crate::error::{self, NodeError, Result, refuse};
use crate::home::Home;

impl Home {
    /// Opens the home's identity, whether or not its certificate is current.
    pub fn identity(&self) -> Result<Network> {
        if !self.has_identity() {
            let message =
                "This home is in no mesh. Make one with `outrigger up`, or use `outrigger join`.";
            return Err(refuse(Code::NotFound, message));
        }
        let (files, place) = match Config::read(self)?.outside_files(self) {
            Some(files) => (files, format!("under `[tls]` in {}", self.config().display())),
            None => (IdentityFolder::in_home(&self.0).files(), format!("in {}", self.0.display())),
        };
        let unusable = error::internal(format!("The identity {place} cannot be used."));
        Network::with_files(&self.0, files).map_err(unusable)
    }

    /// Opens the identity for making calls. The home that holds the CA renews an expired
    /// certificate.
    pub fn network(&self) -> Result<Network> {
        let network = self.identity()?;
        let renew = || {
            let life = Config::read(self)?.certificate_life();
            outrigger_mesh::renew_with_own_ca(&network, life).map_err(NodeError::Local)
        };
        if network.credentials().certificate.is_current() || renew()? {
            return Ok(network);
        }
        let message = format!(
            "This machine's certificate is outside its dates. {}",
            certificate_remedy(&network)
        );
        Err(refuse(Code::Unauthorized, message))
    }

    pub fn gate(&self, network: &Network, config: &Config) -> Gate {
        Gate::new(network.clone(), Catalog::in_home(&self.0, network.name()), &config.access)
    }

    /// Opens a sandbox for a command that launches processes itself, and starts that command's log.
    pub async fn open_sandbox(&self, log_name: &str) -> Result<Sandbox> {
        let config = Config::read(self)?;
        self.start_log(log_name)?;
        let sandbox = Sandbox::open(self.host(), config.backends()).await;
        sandbox.map_err(error::internal("Processes cannot be launched here."))
    }
}

/// Tells the user what to do about a certificate that is outside its dates.
pub(crate) fn certificate_remedy(network: &Network) -> String {
    let name = network.name();
    if network.credentials().certificate.not_before > std::time::SystemTime::now() {
        "It has not begun, so this machine's clock may be behind. Set it.".into()
    } else if network.has_outside_ca() {
        "Replace the files under `[tls]` in config.toml with new ones from their CA.".into()
    } else if !outrigger_mesh::is_auto_renewed(network) {
        "Its `--ttl` is over. Ask for a new invitation, and run `outrigger join TOKEN` here.".into()
    } else if network.founder().is_ok_and(|founder| founder.id == network.me().machine_id) {
        "This home holds the CA, so `outrigger up` renews it.".into()
    } else {
        format!(
            "If the clock is right, have an admin run `outrigger invite {name} --rejoin`, and run \
             `outrigger join TOKEN` here. It keeps its id and all of its data."
        )
    }
}
