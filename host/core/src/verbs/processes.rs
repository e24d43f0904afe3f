//! Steps that workers, terminals and chats share.

use towline_proto::work::{Answer, Output, Query};

use crate::auth::{Caller, access};
use crate::calls::{Step, Wakeup};
use crate::mail::recipients;
use crate::prelude::*;
use crate::records::launches;
use crate::workers::launching;

pub(crate) const START_PATIENCE_MS: u64 = 60_000;
pub(crate) const STOP_PATIENCE_MS: u64 = 30_000;
/// How long one call of a follower waits for more.
pub(crate) const FOLLOW_MS: u64 = 30_000;

/// A chat or terminal with its latest launch.
pub(crate) struct Process {
    pub(super) actor: ActorRecord,
    pub(super) launch: LaunchRecord,
}

impl Process {
    /// The one at `address`, if it is of `kind` and on a machine where the caller may drive it.
    pub(super) fn at(cx: &Cx, caller: &Caller, address: &str, kind: ActorKind) -> Result<Self> {
        let actor = recipients::find(cx, caller, address)?;
        access::require_driving(cx, caller, &actor)?;
        match launches::of(cx, &actor)?.filter(|_| actor.actor.kind() == kind) {
            Some(launch) => Ok(Self { actor, launch }),
            None => {
                let message = format!("{} is a {}, not a {kind}", actor.address(), actor.actor.kind());
                Err(Error::new(Code::TerminalNotFound, message).next(format!("towline {kind} list")))
            }
        }
    }

    pub(super) fn of_launch(cx: &Cx, id: &LaunchId) -> Result<Self> {
        let gone = || Error::new(Code::TerminalNotFound, "it was removed meanwhile");
        let launch = LAUNCHES.get(cx.tx, id)?.ok_or_else(gone)?;
        Ok(Self { actor: ACTORS.get(cx.tx, &launch.actor)?.ok_or_else(gone)?, launch })
    }

    /// Waits for a launch to start.
    pub(super) fn started(cx: &mut Cx, id: &LaunchId, wakeup: &Wakeup) -> Result<Step<Self>> {
        let process = Self::of_launch(cx, id)?;
        if let Some(why) = &process.launch.failure {
            launching::remove_actor(cx, &process.actor)?;
            process.launch.forget(cx)?;
            return Ok(Step::Undone(Error::new(Code::LaunchFailed, why)));
        }
        let starting = process.launch.status == ProcessStatus::Starting;
        Ok(if starting && !wakeup.is_timeout() { watch(id, START_PATIENCE_MS) } else { Step::Done(process) })
    }

    /// Waits for an ordered stop, unless the machine is away.
    pub(super) fn stopped(cx: &Cx, id: &LaunchId, wakeup: &Wakeup) -> Result<Step<Self>> {
        let process = Self::of_launch(cx, id)?;
        let waits = process.launch.is_stopping(cx) && !wakeup.is_timeout();
        Ok(if waits { watch(id, STOP_PATIENCE_MS) } else { Step::Done(process) })
    }

    /// A page of those of `kind` that the caller may drive, and for which `show` gives something.
    pub(super) fn list<V: serde::Serialize>(
        cx: &Cx,
        caller: &Caller,
        kind: ActorKind,
        paging: Paging,
        show: impl Fn(&Self) -> Option<V>,
    ) -> Result<Paged<V>> {
        ACTORS_BY_KIND.within(kind).page(cx.tx, paging, |id| {
            let Some(actor) = ACTORS.get(cx.tx, &id)? else { return Ok(None) };
            let reached = access::drives(cx, caller, &actor)?;
            Ok(launches::of(cx, &actor)?.filter(|_| reached).and_then(|launch| show(&Self { actor, launch })))
        })
    }
}

pub(super) fn watch<R>(launch: &LaunchId, patience_ms: u64) -> Step<R> {
    Step::watch(launch, patience_ms).remembering(Progress::Launch(launch.clone()))
}

/// Asks a launch's machine for its output.
pub(crate) fn read<R>(
    launch: &LaunchRecord,
    cursor: &Option<String>,
    limit: Option<u32>,
    wait_ms: u64,
    until: Option<u64>,
    written: Option<u64>,
) -> Result<Step<R>> {
    let (cursor, limit) = (parse_cursor(cursor)?, check_limit(limit.unwrap_or(Paging::USUAL))?);
    let query =
        Query::Read { launch: launch.id.clone(), cursor, limit, wait_ms, until, screen: false, written };
    Ok(Step::ask(launch.machine.clone(), query).remembering(Progress::Launch(launch.id.clone())))
}

/// Asks for the rows that a terminal shows now.
pub(super) fn read_screen<R>(launch: &LaunchRecord, limit: Option<u32>) -> Result<Step<R>> {
    let limit = check_limit(limit.unwrap_or(Paging::MOST))?;
    let query = Query::Read {
        launch: launch.id.clone(),
        cursor: None,
        limit,
        wait_ms: 0,
        until: None,
        screen: true,
        written: None,
    };
    Ok(Step::ask(launch.machine.clone(), query).remembering(Progress::Launch(launch.id.clone())))
}

pub(crate) fn output(wakeup: Wakeup) -> Result<Output> {
    wakeup.answer(|answer| if let Answer::Output(output) = answer { Some(output) } else { None })
}
