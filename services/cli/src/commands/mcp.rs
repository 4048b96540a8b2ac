//! `mcp connect`, `mcp serve` and `mcp login`.

mod import;
mod stdio;

use std::io::IsTerminal;
use std::time::Duration;

use outrigger_access::{Resolver, variable};
use outrigger_catalog::{Catalog, Secrets};
use outrigger_manifest::{Connection, ProfileRef};
use outrigger_node::{allow_many_connections, split_address, stop_signal};
use outrigger_relay::Login;
use outrigger_relay::front::{self, Access, HttpFront, Target};
use outrigger_sandbox::heap;
use outrigger_transport::Service;
use outrigger_wire::v1::{
    HttpServer, LaunchContext, OpenStart, Program, TrustReference, open_start, program,
};
use outrigger_wire::{Code, Operation};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::launch::rooted;
use crate::args::{McpAction, Serve, Server};
use crate::background;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

pub(super) async fn run(action: McpAction, output: Output) -> Outcome {
    match action {
        McpAction::Add(flags) => import::add(flags, output).await,
        McpAction::Import { file, on, write } => import::import(&file, on, write, output).await,
        McpAction::Connect(server) => {
            // An editor passes few variables, so the node is not restarted with this command's.
            let hosted = target(server, output).await?.open().await?;
            let unusable = || failure::internal("Standard input or output cannot be used.");
            let input = stdio::input().map_err(unusable())?;
            let output = stdio::output().map_err(unusable())?;
            Ok(front::connect(hosted, input, output).await?)
        }
        McpAction::Serve(flags) => serve(flags, output).await,
        McpAction::Login { name, port } => login(&name, port, output).await,
    }
}

async fn target(
    Server { name, on, trust_profile, cwd }: Server,
    output: Output,
) -> Outcome<Target> {
    let network = background::connect(output).await?;
    let own_id = &network.me().machine_id;
    let machine = match on.as_deref().and_then(|on| on.strip_prefix(outrigger_wire::POOL_PREFIX)) {
        Some(pool) => {
            let workers = network.pool_workers(pool).await?.into_iter();
            workers.min_by_key(|(_, launches)| *launches).unwrap_or_default().0
        }
        None => super::mesh::named_or_own(&network, on.as_deref()).await?,
    };
    let catalog = Catalog::in_home(&Home::locate()?.0, network.name());
    // An entry that cannot be read is left to the launch, which says why.
    if machine.id == *own_id
        && let Ok(entry) = catalog.server(&name, network.me())
    {
        outrigger_node::environment::check_server_keys(&entry.connection)?;
    }
    let pin = |name: String| {
        let revision =
            catalog.profile(&ProfileRef::Named(name.clone())).map_err(Failure::Local)?.revision;
        Outcome::Ok(TrustReference { name, revision, ..Default::default() })
    };
    // The session id is the same at each use, so that another machine reuses the folder it keeps
    // for it.
    let digest = Sha256::digest(format!("{own_id}/{name}"));
    let session =
        uuid::Builder::from_custom_bytes(std::array::from_fn(|at| digest[at])).into_uuid();
    let cwd = cwd.or((machine.id == *own_id).then(|| ".".into()));
    let context = LaunchContext {
        session_id: session.to_string(),
        component: name.clone(),
        trust: trust_profile.into_iter().map(pin).collect::<Outcome<_>>()?,
        working_directory: cwd.map(rooted).transpose()?.unwrap_or_default(),
        ..Default::default()
    };
    let server =
        open_start::Server::Program(Program { kind: Some(program::Kind::CatalogEntry(name)) });
    let start = OpenStart { context: Some(context), server: Some(server), standalone: true };
    Ok(Target { relay: network.channel(&machine.id, Service::Relay), machine: machine.name, start })
}

async fn serve(flags: Serve, output: Output) -> Outcome {
    let Serve { server, listen, token_secret, mut hosts, idle, .. } = flags;
    let home = Home::locate()?;
    let stop = stop_signal()?;
    allow_many_connections()?;
    let read = |name: String| {
        let missing =
            format!("There is no secret `{name}`. Make it with `outrigger secret set {name}`.");
        let token = Secrets::in_home(&home.0).get(&name).map_err(Failure::Local)?;
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        token.ok_or_else(|| refuse(Code::NotFound, missing))
    };
    let token = token_secret.map(read).transpose()?;
    let unusable = || failure::internal(format!("Cannot listen on {listen}. Try another address."));
    let addresses: Vec<_> = tokio::net::lookup_host(&listen).await.map_err(unusable())?.collect();
    if !addresses.iter().all(|address| address.ip().is_loopback()) {
        if token.is_none() {
            return Err(refuse(
                Code::InvalidRequest,
                "`--no-auth` works only on loopback. Use `--token-secret NAME`.",
            ));
        }
        output.note("warning: this is plain HTTP, so the network can read the token. Put TLS or a tunnel in front.");
        hosts.extend(whoami::hostname());
    }
    hosts.extend(split_address(&listen).map(|(host, _)| host));
    let listener = TcpListener::bind(&addresses[..]).await.map_err(unusable())?;
    let url = format!("http://{}/mcp", listener.local_addr().map_err(unusable())?);

    let name = server.name.clone();
    crate::environment::refresh(output).await?;
    let target = target(server, output).await?;
    home.start_log("mcp-serve")?;
    let plain = format!("`{name}` on `{}` is at {url}", target.machine);
    let ready = json!({"name": name, "machine": target.machine, "url": url});
    let front = HttpFront::open(target, Access { token, hosts }, idle).await?;
    output.result(&ready, &plain)?;
    // It may run for longer than a certificate lasts, and a client has no node to renew that.
    let network = home.identity()?;
    let stop = async move {
        tokio::select! {
            _ = stop => {}
            never = heap::keep_trimmed() => match never {},
            () = outrigger_mesh::keep_renewed(&network, Duration::ZERO), if network.is_client() => {}
        }
    };
    front.serve(listener, stop).await.map_err(unusable())
}

async fn login(name: &str, port: u16, output: Output) -> Outcome {
    let home = Home::locate()?;
    let network = home.network()?;
    let catalog = Catalog::in_home(&home.0, network.name());
    let server = if name.contains("://") {
        HttpServer { url: name.into(), ..Default::default() }
    } else {
        match catalog.server(name, network.me()).map_err(Failure::Local)?.connection {
            Connection::Http(server) => server,
            Connection::Stdio(_) => {
                let message = format!(
                    "`{name}` is a program, and has no login. Give it a secret in its `env`."
                );
                return Err(refuse(Code::InvalidRequest, message));
            }
        }
    };
    let resolver = Resolver::unrestricted(catalog.secrets.clone(), network.name(), Operation::Tool);
    let variables = |placeholder: &str| resolver.resolve(placeholder);
    let login =
        Login::begin(&server, &variables, &catalog.secrets, port).await.map_err(Failure::Local)?;
    output.result(
        &json!({"url": login.url()}),
        &format!("Open this page to sign in:\n{}", login.url()),
    )?;
    let has_desktop =
        ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(|name| variable(name).is_some());
    if has_desktop
        && std::io::stdin().is_terminal()
        && let Err(error) = outrigger_sandbox::daemon::open_page(login.url())
    {
        output.note(&format!("No browser could be started: {error}."));
    }
    let secret = login.finish().await.map_err(Failure::Local)?;
    output.result(
        &json!({"secret": secret}),
        &format!("Logged in. To log out: outrigger secret remove {secret}"),
    )
}
