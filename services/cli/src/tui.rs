//! The terminal UI of `run` and `attach`: a viewer like any other, with no rights of its own.

mod app;
mod approvals;
mod composer;
mod draw;
mod feed;
mod form;
mod items;
mod jobs;
mod keys;
mod leave;
mod log;
mod markdown;
mod panel;
mod places;
mod question;
mod queue;
mod screen;
mod sheet;
mod text;
mod view;

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use outrigger_client::{Attachment, Client};
use outrigger_wire::Error;
use outrigger_wire::v1::{AttachIntent, AttachRequest};
use tokio::time::{Instant, sleep_until};

use self::app::App;
pub(crate) use self::form::Missing;
use self::leave::Leaving;
use self::places::Places;
use self::screen::Screen;
pub(crate) use self::screen::until_signal;
use self::view::View;
use crate::failure::Outcome;
use crate::home::Home;
use crate::output::{Output, short};

/// After this a lost connection is shown. The trying goes on.
const ATTACH_PATIENCE: Duration = Duration::from_secs(1);
/// The least time between two drawings.
const FRAME: Duration = Duration::from_millis(12);

pub(crate) fn is_wanted(output: Output) -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    !output.json && !is_dumb && stdin().is_terminal() && stdout().is_terminal()
}

/// An attachment for [`view`].
pub(crate) async fn attach(client: &Client, id: &str) -> Result<Attachment, Error> {
    let client = client.clone().with_patience(ATTACH_PATIENCE);
    client.attach_with(attach_request(id, AttachIntent::StartOrAttach)).await
}

fn attach_request(id: &str, intent: AttachIntent) -> AttachRequest {
    let (session_id, intent) = (id.into(), intent.into());
    AttachRequest { session_id, intent, interactive: true, ..Default::default() }
}

pub(crate) struct Viewing {
    pub(crate) client: Client,
    pub(crate) attachment: Attachment,
    /// Shown at the start.
    pub(crate) notes: Vec<String>,
}

/// Shows the session until the person leaves, and detaches however that ends.
pub(crate) async fn view(
    Viewing { client, attachment, notes }: Viewing,
    output: Output,
) -> Outcome {
    let mut places = Places::default();
    let machines = Home::locate()?.network()?.known_machines()?;
    places.names.extend(machines.into_iter().map(|machine| (machine.id, machine.name)));
    let mut root = View::new(&client, attachment, places);
    root.show_placements();
    notes.into_iter().for_each(|note| root.note(note));

    let mut app = App::new(client, root);
    let ended = until_signal(converse(&mut app)).await;
    let how = ended.as_ref().map_or(Leaving::AsSet, |how| *how);
    let left = until_signal(leave::leave(app, how, output)).await;
    ended.and(left)
}

async fn converse(app: &mut App) -> Outcome<Leaving> {
    let mut screen = Screen::take()?;
    let (mut due, mut is_stale) = (Instant::now(), true);
    loop {
        if is_stale && Instant::now() >= due {
            let start = Instant::now();
            screen.draw(|frame| app.draw(frame))?;
            app.read_older();
            // On a slow terminal, or with a huge answer, at most half of the time goes to drawing.
            (due, is_stale) = (Instant::now() + FRAME.max(start.elapsed()), false);
        }
        tokio::select! {
            // Keys that are already typed are taken before a modal can get the keyboard.
            biased;
            event = screen.event() => {
                if let Some(how) = app.react(&event?) {
                    return Ok(how);
                }
            }
            () = sleep_until(due), if is_stale => continue,
            () = app.update() => {}
        }
        is_stale = true;
    }
}
