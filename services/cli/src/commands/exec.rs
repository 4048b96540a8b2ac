//! `exec`. The command is this process's own child, so no node is involved.

mod interactive;

use std::io;

use outrigger_catalog::Catalog;
use outrigger_executor::ExecRequest;
use outrigger_manifest::{Entity, EntityKind, Problem, ProfileRef};
use outrigger_sandbox::{EventSender, Exit, Process};
use outrigger_wire::{Code, Operation};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::RwLock;

use self::interactive::{Attached, Interaction};
use super::launch::is_file;
use crate::args::Exec;
use crate::failure::{self, Failure, Outcome};
use crate::home::Home;
use crate::node::stop_signal;
use crate::output::Output;

/// `env` and `docker run` also exit with this status for a failure of their own.
const NOT_LAUNCHED: u8 = 125;
const READ_BYTES: usize = 64 << 10;

pub(super) async fn exec(flags: Exec, output: Output) -> Outcome {
    let status = run(flags, output).await.unwrap_or_else(|failure| {
        failure.report(output, Operation::Launch);
        NOT_LAUNCHED
    });
    if status == 0 { Ok(()) } else { Err(Failure::Status(status)) }
}

async fn run(flags: Exec, output: Output) -> Outcome<u8> {
    let Exec { trust_profile, cwd, reach, mut command } = flags;
    let stop = stop_signal()?;
    let home = Home::locate()?.create()?;
    let sandbox = home.open_sandbox("exec").await?;
    let identity = home.identity().ok();
    let name = identity.as_ref().map_or("this machine", |network| network.name());
    let catalog = Catalog::in_home(&home.0, name);
    let fault = || failure::internal("The command could not be set up.");
    let (stderr, errors) = pipe::pipe().map_err(fault())?;
    let (attendant, events) = EventSender::new();
    let program = format!("`{}`", command[0]);
    let trial = ExecRequest {
        profile: catalog.profile(&profile(&trust_profile)?).map_err(Failure::Local)?,
        profile_name: trust_profile,
        secrets: catalog.secrets,
        command: command.remove(0),
        args: command,
        cwd: std::path::absolute(cwd.unwrap_or(".".into())).map_err(fault())?,
        stderr,
        user: identity.as_ref().map(|network| network.me().user.clone()).unwrap_or_default(),
        reach,
        terminal: interactive::terminal(),
        attendant,
    };
    let (process, proxy) = trial.start(&sandbox).await.map_err(|refused| {
        let message = format!("The command did not start. {}", refused.advice);
        Failure::Own { code: refused.code, message, cause: Some(refused.cause) }
    })?;
    let Process { stdin, stdout, contained, terminal, tree, .. } = process;
    if let Some(caveat) = contained.as_ref().and_then(|contained| contained.caveat) {
        output.note(&format!("warning: {caveat}"));
    }

    // A question holds this lock for writing, so that the program cannot draw over it.
    let screen = RwLock::new(());
    let mut interaction =
        Interaction::new(Attached { events, terminal, name: program }, &screen, output)
            .map_err(fault())?;
    let ended = async {
        let tree = tree.watch();
        let exit = async {
            tokio::select! {
                exit = tree.gone() => exit,
                signal = stop => {
                    tree.end().await;
                    Exit::Signal(signal)
                }
            }
        };
        let (out, err) = (tokio::io::stdout(), tokio::io::stderr());
        tokio::join!(exit, copy_stream(stdout, out, &screen), copy_stream(errors, err, &screen)).0
    };
    let exit = tokio::select! {
        exit = ended => exit,
        never = interaction.run(stdin) => match never {},
        never = proxy => match never {},
    };
    interaction.finish();
    Ok(match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 + signal as u8,
        Exit::Unknown => NOT_LAUNCHED,
    })
}

/// Copies the program's bytes unescaped, while `gate` can be read, until either end closes.
async fn copy_stream(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    gate: &RwLock<()>,
) {
    let mut buffer = vec![0; READ_BYTES];
    // A terminal whose program has gone gives an error in place of an end.
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let _open = gate.read().await;
        match to.write_all(&buffer[..length]).await.and(to.flush().await) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return,
            Err(error) => return tracing::warn!(%error, "a pipe broke"),
        }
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
