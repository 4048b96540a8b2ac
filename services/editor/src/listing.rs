//! `session/list`: the sessions on all of the user's machines, a page at a time.

use std::cmp::Reverse;
use std::path::Path;
use std::time::{Duration, SystemTime};

use outrigger_fleet::FoundSession;
use outrigger_wire::v1::SessionStatus;
use serde_json::json;

use crate::acp;
use crate::errors::{self, invalid};
use crate::launcher::Launcher;

const PAGE_SESSIONS: usize = 50;

/// A place in the list, which starts with the latest activity. A cursor names the last place of its
/// page, so sessions that come or go between two pages shift no others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    activity_micros: Reverse<u64>,
    session_id: String,
}

impl Position {
    fn of(status: &SessionStatus) -> Self {
        let time = status.activity_time.and_then(|time| SystemTime::try_from(time).ok());
        let since_epoch = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let micros = since_epoch.and_then(|since| u64::try_from(since.as_micros()).ok());
        Self {
            activity_micros: Reverse(micros.unwrap_or(0)),
            session_id: status.session_id.clone(),
        }
    }

    fn parse(cursor: &str) -> Result<Self, acp::Error> {
        let position = cursor.split_once('/').and_then(|(micros, id)| {
            Some(Self { activity_micros: Reverse(micros.parse().ok()?), session_id: id.into() })
        });
        position.ok_or_else(|| invalid("The cursor is not one that `session/list` gave."))
    }

    fn cursor(&self) -> String {
        format!("{}/{}", self.activity_micros.0, self.session_id)
    }

    /// The time comes from another machine, and RFC 3339 cannot write every one.
    fn activity_time(&self) -> Option<String> {
        const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
        let since_epoch = Duration::from_micros(self.activity_micros.0);
        (since_epoch < YEAR_10000).then(|| {
            humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch).to_string()
        })
    }
}

pub(crate) async fn page(
    launcher: &impl Launcher,
    request: acp::ListSessionsRequest,
) -> Result<acp::ListSessionsResponse, acp::Error> {
    let after = request.cursor.as_deref().map(Position::parse).transpose()?;
    let wanted = request.cwd.as_deref();
    // With a fixed folder, the sessions that this editor starts are not in the editor's own.
    let is_wanted = |folder: &Path| {
        wanted.is_none_or(|wanted| wanted == folder) || launcher.fixed_folder() == Some(folder)
    };
    let all = launcher.list().await.map_err(|error| errors::to_acp(&error))?;
    let mut rest: Vec<_> = all
        .into_iter()
        .filter(|found| is_wanted(found.status.working_directory.as_ref()))
        .map(|found| (Position::of(&found.status), found))
        .filter(|(position, _)| after.as_ref().is_none_or(|after| position > after))
        .collect();
    rest.sort_by(|(a, _), (b, _)| a.cmp(b));
    let has_more = rest.len() > PAGE_SESSIONS;
    rest.truncate(PAGE_SESSIONS);
    let next_cursor = rest.last().filter(|_| has_more).map(|(position, _)| position.cursor());
    let sessions = rest.iter().map(|(position, found)| describe(found, position, wanted));
    Ok(acp::ListSessionsResponse::new(sessions.collect()).next_cursor(next_cursor))
}

fn describe(found: &FoundSession, position: &Position, wanted: Option<&Path>) -> acp::SessionInfo {
    let status = &found.status;
    // ACP needs an absolute path, which a folder below another machine's `~` does not have.
    let own_folder = Some(Path::new(&status.working_directory)).filter(|path| path.is_absolute());
    let folder = wanted.or(own_folder).unwrap_or(Path::new("/"));
    let details = json!({"machine": found.owner.name, "state": found.state()});
    acp::SessionInfo::new(status.session_id.clone(), folder)
        .title(status.title.clone())
        .updated_at(position.activity_time())
        .meta(acp::Meta::from_iter([("outrigger".to_owned(), details)]))
}
