//! Watching and ending workers.

use serde_json::json;
use towline_proto::calls::*;
use towline_proto::records::{Mode, ProcessStatus, TerminalState, WorkerState};
use towline_proto::{Code, DispatchId, Error, Result};

use super::processes::{self, FOLLOW_MS, STOP_PATIENCE_MS};
use crate::caller::Caller;
use crate::dispatches::{self, DispatchRecord, End};
use crate::launches;
use crate::rule::{Flow, News, Rule, Step};
use crate::scope::Cx;
use crate::table::Paging;
use crate::tasks::Move;
use crate::{access, actors, events, runs};

fn steered(cx: &Cx, caller: &Caller, id: &DispatchId) -> Result<DispatchRecord> {
    let dispatch = dispatches::visible(cx, caller, id)?;
    access::require_steering(caller, &runs::linked(cx, &dispatch.run)?, RunRole::Coordinate)?;
    Ok(dispatch)
}

fn log(cx: &mut Cx, caller: &Caller, kind: &str, dispatch: &DispatchRecord) -> Result<()> {
    events::log(cx, caller, kind, Some(&dispatch.run), json!({"dispatchId": dispatch.id}))
}

/// Waits for the end of a dispatch's process, unless its machine is away.
fn await_stop<R>(cx: &Cx, dispatch: &DispatchRecord, news: &News) -> Result<Option<Step<R>>> {
    let stopping = dispatch.process(cx)?.filter(|launch| launch.stop_ordered && launch.is_stopping(cx));
    Ok(stopping.filter(|_| !news.is_timeout()).map(|launch| Step::watch(launch.id, STOP_PATIENCE_MS)))
}

impl Rule for WorkerShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<WorkerShowReply> {
        let dispatch = dispatches::visible(cx, caller, &self.dispatch)?;
        Ok(WorkerShowReply { dispatch: dispatch.view(), worker: dispatch.worker(cx)? })
    }
}

impl Rule for WorkerList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<WorkerListReply> {
        let run = match &self.run {
            Some(id) => Some(runs::visible(cx, caller, id)?),
            None => runs::current(cx, caller)?,
        };
        let scope = run.map_or_else(|| dispatches::scope_of(caller), |run| run.id.to_string());
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = dispatches::within(&scope, self.terminal_state)
            .page(cx.tx, paging, |id| dispatches::linked(cx, &id)?.worker(cx).map(Some))?;
        Ok(WorkerListReply {
            counts: dispatches::counts(cx, &scope)?,
            page: Page { limit: paging.limit, has_more: page.more, next_cursor: page.next_cursor() },
            workers: page.items,
        })
    }
}

impl Flow for WorkerRead {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorkerReadReply>> {
        let dispatch = dispatches::visible(cx, caller, &self.dispatch)?;
        let launch = dispatch.process(cx)?.ok_or_else(|| {
            Error::new(
                Code::TerminalNotRunning,
                format!("Towline holds no output of {}", dispatch.assignee_handle),
            )
        })?;
        // A process that had a life before this dispatch, or has one after, shows more than the run.
        let only_this = dispatch.requested != LaunchSettings::default() && dispatch.successor(cx)?.is_none();
        if let Some(actor) = actors::get(cx, &dispatch.assignee)?.filter(|_| !only_this) {
            access::require_driving(cx, caller, &actor)?;
        }
        if self.source == Some(Source::Transcript) && launch.mode == Mode::Terminal {
            return Err(Error::invalid("this worker is a terminal, and has no transcript"));
        }
        processes::read(&launch, &self.cursor, self.limit, if self.follow { FOLLOW_MS } else { 0 })
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, launch: &str, news: News) -> Result<Step<WorkerReadReply>> {
        let mut output = processes::output(news)?;
        let chat = launches::get(cx, &launch.into())?.is_some_and(|launch| launch.mode == Mode::Chat);
        let as_turns = chat && self.source != Some(Source::Terminal);
        if !as_turns {
            output.lines.extend(output.turns.iter().flat_map(|turn| turn.text.lines().map(String::from)));
        }
        Ok(Step::Done(WorkerReadReply {
            dispatch_id: self.dispatch.clone(),
            source: if as_turns { Source::Transcript } else { Source::Terminal },
            cursor: output.cursor.to_string(),
            terminal: (!as_turns).then_some(Tail { tail: output.lines }),
            transcript: as_turns.then_some(Transcript { messages: output.turns }),
            status: if output.exit.is_some() { ProcessStatus::Exited } else { ProcessStatus::Running },
            truncated: output.truncated,
        }))
    }
}

impl Flow for WorkerStop {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorkerStateReply>> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        let mut launch = dispatch.process(cx)?;
        let running = launch.as_ref().is_some_and(|launch| !launch.has_ended());
        if let Some(newer) = dispatch.successor(cx)?.filter(|_| running) {
            let message = format!("{} has gone on to {newer}", dispatch.assignee_handle);
            return Err(
                Error::new(Code::ActorBusy, message).next(format!("towline worker-stop --dispatch {newer}"))
            );
        }
        let state = if running { WorkerState::StopUnknown } else { WorkerState::Stopped };
        if dispatch.status.is_active() {
            let why = format!("it was stopped by {}", caller.address);
            dispatch.end(cx, caller, End::Fenced { state, why, task: Move::Held })?;
        }
        if let Some(launch) = &mut launch {
            launch.stop(cx)?;
        }
        dispatch.delete_secrets(cx)?;
        log(cx, caller, "worker_stopped", &dispatch)?;
        self.resume(cx, caller, "", News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<WorkerStateReply>> {
        let dispatch = dispatches::visible(cx, caller, &self.dispatch)?;
        let running = dispatch.process(cx)?.is_some_and(|launch| !launch.has_ended());
        let state = if running { WorkerState::StopUnknown } else { WorkerState::Stopped };
        let waiting = await_stop(cx, &dispatch, &news)?;
        Ok(waiting.unwrap_or(Step::Done(WorkerStateReply { dispatch_id: dispatch.id, state })))
    }
}

impl Rule for WorkerAbandon {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<WorkerStateReply> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        if dispatch.status.is_active() {
            let why = format!("it was abandoned by {}", caller.address);
            dispatch.end(cx, caller, End::Fenced { state: WorkerState::Abandoned, why, task: Move::Held })?;
        }
        Ok(WorkerStateReply { dispatch_id: dispatch.id, state: dispatch.state })
    }
}

impl Flow for WorkerRelease {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<TerminalStateReply>> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        if dispatch.status.is_active() {
            return Err(Error::new(Code::ActorBusy, format!("{} has not settled", dispatch.id))
                .next(format!("Wait for its report, or: towline worker-stop --dispatch {}", dispatch.id)));
        }
        dispatch.release(cx)?;
        dispatch.delete_secrets(cx)?;
        log(cx, caller, "worker_released", &dispatch)?;
        self.resume(cx, caller, "", News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<TerminalStateReply>> {
        let dispatch = dispatches::visible(cx, caller, &self.dispatch)?;
        let waiting = await_stop(cx, &dispatch, &news)?;
        Ok(waiting.unwrap_or(Step::Done(TerminalStateReply {
            dispatch_id: dispatch.id,
            state: dispatch.terminal_state,
        })))
    }
}

impl Rule for WorkerRetain {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TerminalStateReply> {
        let mut dispatch = steered(cx, caller, &self.dispatch)?;
        let state = match dispatch.terminal_state {
            closed @ (TerminalState::ReleasePending | TerminalState::Released) => closed,
            _ => TerminalState::Retained,
        };
        dispatch.retained = true;
        // An active one is listed as retained once it settles.
        if !dispatch.status.is_active() {
            dispatch.terminal_state = state;
        }
        dispatch.save(cx)?;
        log(cx, caller, "worker_retained", &dispatch)?;
        Ok(TerminalStateReply { dispatch_id: dispatch.id, state })
    }
}
