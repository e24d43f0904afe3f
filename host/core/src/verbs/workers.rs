//! Watching and ending workers.

use std::collections::BTreeMap;

use super::processes::{self, FOLLOW_MS, STOP_PATIENCE_MS};
use crate::auth::{Caller, access, lookup};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::prelude::*;
use crate::records::{dispatches, events};

fn steered(cx: &Cx, caller: &Caller, id: &DispatchId) -> Result<DispatchRecord> {
    let dispatch = lookup::dispatch(cx, caller, id)?;
    access::require_steering(caller, &RUNS.linked(cx.tx, &dispatch.run)?, RunRole::Coordinate)?;
    Ok(dispatch)
}

fn log(cx: &mut Cx, caller: &Caller, kind: EventKind, dispatch: &DispatchRecord) -> Result<()> {
    events::log(cx, caller, kind, Some(&dispatch.run), json!({"dispatchId": dispatch.id}))
}

/// Waits for the end of a dispatch's process, unless its machine is away.
fn await_stop<R>(cx: &Cx, dispatch: &DispatchRecord, wakeup: &Wakeup) -> Result<Option<Step<R>>> {
    let stopping = dispatch.process(cx)?.filter(|launch| launch.stop_ordered && launch.is_stopping(cx));
    Ok(stopping.filter(|_| !wakeup.is_timeout()).map(|launch| Step::watch(launch.id, STOP_PATIENCE_MS)))
}

impl Flow for WorkerShow {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let dispatch = lookup::dispatch(cx, caller, &self.dispatch)?;
        let launch = dispatch.process(cx)?;
        let mut page = TerminalPage::default();
        if let Progress::Listing(earlier) = progress {
            page.clone_from(earlier);
        } else if let Some(launch) = launch.as_ref().filter(|it| it.mode == Mode::Terminal)
            && let Some(actor) = ACTORS.get(cx.tx, &launch.actor)?
            && access::drives(cx, caller, &actor)?
        {
            page.launches.push((launch.id.clone(), launch.machine.clone()));
        }
        page.gather(cx, wakeup)?.map(|mut listed| {
            let worker = dispatch.worker(cx)?;
            let observation = Some(Observation {
                status: worker.projection.liveness.verdict,
                exact_worker: launch.is_some(),
            });
            let (run, actor) = (RUNS.linked(cx.tx, &dispatch.run)?, ACTORS.get(cx.tx, &dispatch.assignee)?);
            let drives =
                actor.filter(|_| launch.is_some()).map(|it| access::drives(cx, caller, &it)).transpose()?;
            Ok(WorkerShowReply {
                can_steer: access::may_steer(caller, &run, RunRole::Coordinate),
                can_drive: drives == Some(true) && !access::is_viewer(caller),
                dispatch: dispatch.view(),
                worker,
                terminal: listed.terminals.pop(),
                observation,
            })
        })
    }
}

/// No dispatch is in two of them.
pub(super) fn every_scope(cx: &Cx, caller: &Caller) -> Result<Vec<Scope>> {
    /// Shares have no index, so only the newest open runs are looked at.
    const MOST_READ: usize = 1000;
    let mut scopes = vec![lookup::dispatch_scope(caller)];
    if caller.machine.trusted && MEMBERS_BY_AGE.whole().first(cx.tx, 2)?.len() > 1 {
        let shared = |id: RunId| {
            let run = RUNS.linked(cx.tx, &id)?;
            let is_shared = run.owner != caller.machine.member && access::sees_run(caller, &run);
            Ok(is_shared.then_some(id))
        };
        let paging = Paging::newest(&None, Paging::USUAL)?.reading_at_most(MOST_READ);
        scopes.extend(OPEN_RUNS.whole().page(cx.tx, paging, shared)?.items.iter().map(Scope::of));
    }
    Ok(scopes)
}

impl Rule for WorkerList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<WorkerListReply> {
        let scopes = match (&self.run, self.all) {
            (Some(id), _) => vec![Scope::of(&lookup::run(cx, caller, id)?.id)],
            (None, true) => every_scope(cx, caller)?,
            (None, false) => {
                vec![
                    lookup::current_run(cx, caller)?
                        .map_or_else(|| lookup::dispatch_scope(caller), |run| Scope::of(&run.id)),
                ]
            }
        };
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let ranges =
            Vec::from_iter(scopes.iter().map(|scope| dispatches::within(scope, self.terminal_state)));
        let page = Range::merged_page(&ranges, cx.tx, paging, |id| {
            DISPATCHES.linked(cx.tx, &id)?.worker(cx).map(Some)
        })?;
        let mut counts = BTreeMap::new();
        for scope in &scopes {
            dispatches::counts(cx, scope)?
                .into_iter()
                .for_each(|(state, count)| *counts.entry(state).or_default() += count);
        }
        Ok(WorkerListReply {
            counts,
            page: Page { limit: paging.limit, has_more: page.more, next_cursor: page.next_cursor() },
            workers: page.items,
        })
    }
}

/// The log counts as ending at `until`.
pub(crate) fn read(
    call: &WorkerRead,
    cx: &Cx,
    caller: &Caller,
    follow_ms: u64,
    until: Option<u64>,
) -> Next<WorkerRead> {
    let dispatch = lookup::dispatch(cx, caller, &call.dispatch)?;
    let launch = dispatch.process(cx)?.ok_or_else(|| {
        Error::new(
            Code::TerminalNotRunning,
            format!("Towline holds no output of {}", dispatch.assignee_handle),
        )
    })?;
    // A process that had a life before this dispatch, or has one after, shows more than the run.
    let only_this = dispatch.requested != LaunchSettings::default() && dispatch.successor(cx)?.is_none();
    if let Some(actor) = ACTORS.get(cx.tx, &dispatch.assignee)?.filter(|_| !only_this) {
        access::require_driving(cx, caller, &actor)?;
    }
    if call.source == Some(Source::Transcript) && launch.mode == Mode::Terminal {
        return Err(Error::invalid("this worker is a terminal, and has no transcript"));
    }
    processes::read(
        &launch,
        &call.cursor,
        call.limit,
        if call.follow { follow_ms } else { 0 },
        until,
        call.written,
    )
}

impl Flow for WorkerRead {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        read(self, cx, caller, FOLLOW_MS, None)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let mut output = processes::output(wakeup)?;
        let chat = LAUNCHES.get(cx.tx, progress.launch()?)?.is_some_and(|launch| launch.mode == Mode::Chat);
        let as_turns = chat && self.source != Some(Source::Terminal);
        if !as_turns {
            output.lines.extend(output.turns.iter().flat_map(|turn| turn.text.lines().map(String::from)));
        }
        Ok(Step::Done(WorkerReadReply {
            dispatch_id: self.dispatch.clone(),
            source: if as_turns { Source::Transcript } else { Source::Terminal },
            cursor: output.cursor.to_string(),
            terminal: (!as_turns).then_some(Tail { tail: output.lines }),
            transcript: as_turns
                .then_some(Transcript { messages: output.turns, unfinished: output.unfinished }),
            status: if output.exit.is_some() { ProcessStatus::Exited } else { ProcessStatus::Running },
            truncated: output.truncated,
        }))
    }
}

impl Flow for WorkerStop {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        let running = dispatch.process(cx)?.is_some_and(|launch| !launch.has_ended());
        if let Some(newer) = dispatch.successor(cx)?.filter(|_| running) {
            let message = format!("{} has gone on to {newer}", dispatch.assignee_handle);
            return Err(
                Error::new(Code::ActorBusy, message).next(format!("towline worker-stop --dispatch {newer}"))
            );
        }
        dispatch.stop(cx, caller, Move::Held)?;
        log(cx, caller, EventKind::WorkerStopped, &dispatch)?;
        self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let dispatch = lookup::dispatch(cx, caller, &self.dispatch)?;
        let running = dispatch.process(cx)?.is_some_and(|launch| !launch.has_ended());
        let state = if running { WorkerState::StopUnknown } else { WorkerState::Stopped };
        let waiting = await_stop(cx, &dispatch, &wakeup)?;
        Ok(waiting.unwrap_or(Step::Done(WorkerStateReply { dispatch_id: dispatch.id, state })))
    }
}

impl Rule for WorkerAbandon {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<WorkerStateReply> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        if dispatch.is_active() {
            let why = format!("it was abandoned by {}", caller.address);
            dispatch.end(cx, caller, Ending::Abandoned(why), Move::Held)?;
        }
        Ok(WorkerStateReply { state: dispatch.worker_state(), dispatch_id: dispatch.id })
    }
}

impl Flow for WorkerRelease {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        if dispatch.is_active() {
            return Err(Error::new(Code::ActorBusy, format!("{} has not settled", dispatch.id))
                .next(format!("Wait for its report, or: towline worker-stop --dispatch {}", dispatch.id)));
        }
        dispatch.release(cx)?;
        dispatch.delete_secrets(cx)?;
        log(cx, caller, EventKind::WorkerReleased, &dispatch)?;
        self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let dispatch = lookup::dispatch(cx, caller, &self.dispatch)?;
        let waiting = await_stop(cx, &dispatch, &wakeup)?;
        Ok(waiting.unwrap_or(Step::Done(TerminalStateReply {
            state: dispatch.terminal_state(),
            dispatch_id: dispatch.id,
        })))
    }
}

impl Rule for WorkerRetain {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TerminalStateReply> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        let state = match dispatch.terminal_state() {
            closed @ (TerminalState::ReleasePending | TerminalState::Released) => closed,
            _ => TerminalState::Retained,
        };
        dispatch.retained = true;
        // An active one is listed as retained once it settles.
        if state == TerminalState::Retained {
            dispatch.set_release(Release::Retained);
        }
        dispatch.save(cx)?;
        log(cx, caller, EventKind::WorkerRetained, &dispatch)?;
        Ok(TerminalStateReply { dispatch_id: dispatch.id, state })
    }
}
