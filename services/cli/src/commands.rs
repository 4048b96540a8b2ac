//! Dispatches a parsed command to the code that carries it out.

mod acp;
mod archive;
mod attachments;
mod catalog;
mod changes;
mod console;
mod copy;
mod demo;
mod doctor;
mod exec;
mod explain;
mod follow;
mod forward;
mod launch;
mod login;
mod logs;
mod mcp;
mod mesh;
mod modals;
mod models;
mod pool;
mod processes;
mod prompt;
mod prune;
mod repair;
mod run;
mod search;
mod secrets;
mod sessions;
mod settings;
mod takeover;

use clap::CommandFactory;
use outrigger_transport::Service;

use crate::args::{Arguments, Command, SessionsAction};
use crate::failure::Outcome;
use crate::node;
use crate::output::Output;

pub(crate) async fn run(command: Command, output: Output) -> Outcome {
    match command {
        Command::Up { node, detach: false } => node::run(&Service::ALL, node, output).await,
        Command::Up { node, detach: true } => node::detach(node, output).await,
        Command::Serve { service, node } => node::run(&[service.into()], node, output).await,
        Command::Down => node::down(output).await,
        Command::Drain => pool::drain(output).await,
        Command::Service(action) => node::service(action, output).await,
        Command::Console { rotate } => console::console(rotate, output).await,
        Command::Demo => demo::run(output).await,
        Command::Invite(invite) => mesh::invite(invite, output).await,
        Command::Join { token } => mesh::join(&token, output).await,
        Command::Machines => mesh::machines(output).await,
        Command::Revoke { name } => mesh::revoke(name, output).await,
        Command::Ca(action) => mesh::ca(action, output).await,
        Command::Identity { on } => mesh::identity(on, output).await,
        Command::Validate { files } => catalog::validate(&files, output),
        Command::Apply(apply) => catalog::apply(apply, output).await,
        Command::Get { kind, name: None, on } => catalog::list(kind, on, output).await,
        Command::Get { kind, name: Some(name), on } => catalog::get(kind, name, on, output).await,
        Command::Delete { kind, name, on } => catalog::delete(kind, name, on, output).await,
        Command::Config(action) => settings::run(action, output),
        Command::Secret(action) => secrets::run(action, output),
        Command::Models(flags) => models::list(flags, output).await,
        Command::Explain(flags) => explain::explain(&flags, output).await,
        Command::Run(flags) => run::run(flags, output).await,
        Command::Login(flags) => login::login(flags, output).await,
        Command::Acp(flags) => acp::serve(flags, output).await,
        Command::Sessions { action: None, search, limit } => {
            sessions::list(&search.unwrap_or_default(), limit, output).await
        }
        Command::Sessions { action: Some(SessionsAction::Rename { session, title }), .. } => {
            sessions::rename(&session.id, title, output).await
        }
        Command::Fork { session, turn } => {
            sessions::fork(&session.id, turn.map(Into::into), output).await
        }
        Command::Sessions { action: Some(SessionsAction::Delete { session, force }), .. } => {
            sessions::delete(&session.id, force, output).await
        }
        Command::Diff(flags) => changes::diff(flags, output).await,
        Command::Undo(flags) => changes::undo(flags, output).await,
        Command::Push(flags) => copy::push(flags, output).await,
        Command::Pull(flags) => copy::pull(flags, output).await,
        Command::Prune { yes } => prune::prune(yes, output).await,
        Command::Takeover(flags) => takeover::takeover(flags, output).await,
        Command::Repin { id, .. } => sessions::repin(id.as_deref(), output).await,
        Command::Export(session) => archive::export(&session.id, output).await,
        Command::Import { file, on } => archive::import(&file, on.as_deref(), output).await,
        Command::Attach { id } => sessions::attach(id, output).await,
        Command::Share(flags) => sessions::share(flags, output).await,
        Command::Move(flags) => pool::change_worker(flags, output).await,
        Command::Send(send) => sessions::send(send, output).await,
        Command::Forward(flags) => forward::forward(flags, output).await,
        Command::Approvals(flags) => sessions::approvals(flags, output).await,
        Command::Interrupt(session) => sessions::interrupt(&session.id, output).await,
        Command::Stop(session) => sessions::stop(&session.id, output).await,
        Command::Mcp(action) => mcp::run(action, output).await,
        Command::Exec(flags) => exec::exec(flags, output).await,
        Command::Ps => processes::ps(output).await,
        Command::Kill { launch } => processes::kill(&launch, output).await,
        Command::Doctor => doctor::doctor(output).await,
        Command::Repair => repair::repair(output).await,
        Command::Audit => logs::audit(output),
        Command::Logs { correlation_id } => logs::show(correlation_id.as_deref(), output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "outrigger", &mut script);
            output.text(&String::from_utf8_lossy(&script))
        }
    }
}
