//! `exec`. The command is this process's own child, so no node is involved.

use std::io;

use outrigger_catalog::Catalog;
use outrigger_executor::Trial;
use outrigger_manifest::{Entity, EntityKind, Problem, ProfileRef};
use outrigger_sandbox::{Exit, Process, Sandbox};
use outrigger_wire::{Code, Operation};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::launch::is_file;
use crate::args::Exec;
use crate::config::Config;
use crate::failure::{self, Failure, Outcome};
use crate::home::Home;
use crate::node::stop_signal;
use crate::output::Output;

/// The status that `env` and `docker run` give for a failure of their own.
const NOT_LAUNCHED: u8 = 125;

pub(super) async fn exec(flags: Exec, output: Output) -> Outcome {
    let status = run(flags, output).await.unwrap_or_else(|failure| {
        failure.report(output, Operation::Launch);
        NOT_LAUNCHED
    });
    if status == 0 { Ok(()) } else { Err(Failure::Status(status)) }
}

/// A sandbox of this process's own, and the home that it hides.
pub(super) async fn sandbox(log_name: &str) -> Outcome<(Home, Sandbox)> {
    let home = Home::locate()?.create()?;
    let config = Config::read(&home)?;
    home.start_log(log_name)?;
    let sandbox = Sandbox::open(home.host(), config.backends()).await;
    Ok((home, sandbox.map_err(failure::local("Processes cannot be launched here."))?))
}

async fn run(flags: Exec, output: Output) -> Outcome<u8> {
    let Exec { trust_profile, cwd, mut command } = flags;
    let stop = stop_signal()?;
    let (home, sandbox) = sandbox("exec").await?;
    let name = home.identity().map_or_else(|_| "this machine".into(), |it| it.name().to_owned());
    let catalog = Catalog::in_home(&home.0, &name);
    let fault = || failure::local("The command could not be set up.");
    let (stderr, errors) = pipe::pipe().map_err(fault())?;
    let trial = Trial {
        profile: catalog.profile(&profile(&trust_profile)?).map_err(Failure::Local)?,
        profile_name: trust_profile,
        secrets: catalog.secrets,
        command: command.remove(0),
        args: command,
        cwd: std::path::absolute(cwd.unwrap_or(".".into())).map_err(fault())?,
        stderr,
    };
    let (process, proxy) = trial.start(&sandbox).await.map_err(|refused| {
        let message = format!("The command did not start. {}", refused.advice);
        Failure::Own { code: refused.code, message, cause: Some(refused.cause) }
    })?;
    let Process { stdin, stdout, contained, tree, .. } = process;
    contained.iter().flat_map(|it| it.caveat).for_each(|it| output.note(&format!("warning: {it}")));

    let ended = async {
        let tree = tree.watch();
        let exit = async {
            tokio::select! {
                exit = tree.gone() => exit,
                signal = stop => Exit::Signal((tree.end().await, signal).1),
            }
        };
        tokio::join!(exit, pass(stdout, tokio::io::stdout()), pass(errors, tokio::io::stderr())).0
    };
    let beside = futures::future::join(pass(tokio::io::stdin(), stdin), proxy);
    let exit = tokio::select! {
        exit = ended => exit,
        ((), never) = beside => match never {},
    };
    Ok(match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 + signal as u8,
        Exit::Unknown => NOT_LAUNCHED,
    })
}

/// The bytes are the command's own, and so are not escaped. When one end closes, so does the other.
async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    match tokio::io::copy(&mut from, &mut to).await.map(drop).and(to.flush().await) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            tracing::warn!(%error, "a pipe broke")
        }
        _ => {}
    }
}

fn profile(named: &str) -> Outcome<ProfileRef> {
    if !is_file(named) {
        return Ok(ProfileRef::Named(named.into()));
    }
    let read = outrigger_catalog::read_text(named.as_ref()).and_then(|text| {
        let entity = Entity::parse(&text)?;
        outrigger_catalog::check(&entity).map(|_| entity)
    });
    let about = |problem: Problem| Failure::Local(problem.about(named, Operation::Launch));
    match read.map_err(about)? {
        Entity {
            kind: EntityKind::TrustProfile,
            payload: serde_json::Value::Object(members),
            ..
        } => Ok(ProfileRef::Inline(members)),
        _ => Err(failure::refuse(Code::InvalidRequest, format!("{named} is not a trust profile."))),
    }
}
