//! The wide views: `status` and `pending`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::processes::Process;
use crate::alerts::sending;
use crate::auth::{Caller, access, lookup};
use crate::calls::Rule;
use crate::github::{polling, threads};
use crate::mail::notices::MOST_READ;
use crate::mail::{mailboxes, questions};
use crate::prelude::*;
use crate::records::{accounts, dispatches, machines, tasks};
use crate::workers::quotas;

#[derive(Serialize)]
enum Waiting {
    Question(Question),
    Gate(Gate),
    Approval(Approval),
    Comment(HeldComment),
}

impl Waiting {
    /// Its id, if the caller may not answer it.
    fn read_only(&self, cx: &Cx, caller: &Caller) -> Result<Option<String>> {
        let (id, run, role) = match self {
            Self::Question(it) => (it.message_id.as_str(), it.run_id.as_ref(), RunRole::Answer),
            Self::Gate(it) => (it.id.as_str(), Some(&it.run_id), RunRole::Answer),
            Self::Approval(it) => (it.id.as_str(), None, RunRole::Answer),
            Self::Comment(it) => (it.run_id.as_str(), Some(&it.run_id), RunRole::Coordinate),
        };
        let may = match RUNS.find(cx.tx, run)?.filter(|run| access::sees_run(caller, run)) {
            Some(run) => access::may_steer(caller, &run, role),
            None => !access::is_viewer(caller),
        };
        Ok((!may).then(|| id.to_owned()))
    }

    fn headline(&self) -> Awaited {
        let (kind, since, text) = match self {
            Self::Question(it) => ("question", it.created_at, &it.question),
            Self::Gate(it) => ("gate", it.created_at, &it.question),
            Self::Approval(it) => ("permission", it.created_at, &format!("{} {}", it.tool, it.detail)),
            Self::Comment(it) => ("comment", it.created_at, &it.body),
        };
        Awaited { kind: kind.into(), since, text: one_line(text, 200) }
    }
}

fn waiting(cx: &Cx, caller: &Caller, only: Option<&RunId>, paging: Paging) -> Result<Paged<Waiting>> {
    let in_view = |id: &RunId| -> Result<bool> {
        let run = RUNS.linked(cx.tx, id)?;
        Ok(run.closed_at.is_none() && access::sees_run(caller, &run) && only.is_none_or(|only| only == id))
    };
    PENDING.whole().page(cx.tx, paging, |open| match open {
        PendingItem::Gate(id) => {
            let gate = GATES.linked(cx.tx, id)?.gate;
            let shown = in_view(&gate.run_id)? && !TASKS.linked(cx.tx, &gate.task_id)?.is_settled();
            Ok(shown.then_some(Waiting::Gate(gate)))
        }
        PendingItem::Approval(launch, seq) => {
            let Ok(Process { actor, launch }) = Process::of_launch(cx, &launch) else {
                return Ok(None);
            };
            let run = dispatches::latest(cx, &actor)?.map(|dispatch| dispatch.run);
            let shown =
                access::drives(cx, caller, &actor)? && only.is_none_or(|only| run.as_ref() == Some(only));
            let prompt = launch.prompts.iter().find(|prompt| shown && prompt.seq == seq);
            Ok(prompt.map(|prompt| Waiting::Approval(prompt.view(&actor))))
        }
        PendingItem::Comment(run, seq) => {
            let shown = RUNS.get(cx.tx, &run)?.is_some() && in_view(&run)?;
            Ok(threads::held(cx, &run, seq)?.filter(|_| shown).map(Waiting::Comment))
        }
        PendingItem::Question(id) => {
            let question = MESSAGES.linked(cx.tx, &id)?;
            // A question is mail: an agent sees only those that are for it, a person all in view.
            let own = mailboxes::consumer(cx, &question.mailbox)?.as_ref() == Some(&caller.id);
            let shown = match &question.mailbox {
                Mailbox::Run(run) => (own || caller.is_name()) && in_view(run)?,
                Mailbox::Actor(id) => own && only.is_none() && ACTORS.get(cx.tx, id)?.is_some(),
            };
            Ok(shown.then(|| Waiting::Question(questions::view(&question, None))))
        }
    })
}

impl Rule for Pending {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<PendingReply> {
        self.run.as_ref().map(|id| lookup::run(cx, caller, id)).transpose()?;
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = waiting(cx, caller, self.run.as_ref(), paging)?;
        let (count, next_cursor) = (page.items.len(), page.next_cursor());
        let mut reply = PendingReply {
            questions: Vec::new(),
            gates: Vec::new(),
            approvals: Vec::new(),
            comments: Vec::new(),
            read_only: Vec::new(),
            count,
            next_cursor,
        };
        for item in page.items {
            reply.read_only.extend(item.read_only(cx, caller)?);
            match item {
                Waiting::Question(question) => reply.questions.push(question),
                Waiting::Approval(approval) => reply.approvals.push(approval),
                Waiting::Comment(comment) => reply.comments.push(comment),
                Waiting::Gate(gate) => reply.gates.push(gate),
            }
        }
        Ok(reply)
    }
}

/// The caller's and those of the runs that are shared with it, and how many there are in all.
fn active_workers(cx: &Cx, caller: &Caller, runs: &[RunSummary]) -> Result<(Vec<Worker>, usize)> {
    const LISTED: usize = 50;
    const LOOKED_AT: usize = 500;
    let scopes = runs.iter().map(|it| Scope::of(&it.run.id)).chain(super::workers::every_scope(cx, caller)?);
    let ranges = Vec::from_iter(scopes.map(|scope| dispatches::within(scope, Some(TerminalState::Active))));
    let mut seen = BTreeSet::new();
    let newest = Paging::newest(&None, Paging::MOST)?;
    let ids =
        Range::merged_page(&ranges, cx.tx, newest, |id| Ok(seen.insert(id.clone()).then_some(id)))?.items;
    let workers = ids.iter().take(LOOKED_AT).map(|id| DISPATCHES.linked(cx.tx, id)?.worker(cx));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    workers.sort_by_key(|Worker { projection, checking_since, .. }| {
        let waits = matches!(
            projection.stage.activity,
            Activity::Blocked | Activity::Waiting | Activity::Done | Activity::Paused
        );
        (!waits || checking_since.is_some()) && projection.liveness.verdict == Liveness::Live
    });
    workers.truncate(LISTED);
    Ok((workers, ids.len()))
}

impl Rule for Status {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<FleetReply> {
        let machines =
            Vec::from_iter(machines::all(cx)?.into_iter().filter(|it| access::reaches(caller, it)));
        let active = |it: &MachineRecord| {
            Ok((
                it.name.clone(),
                dispatches::counts(cx, &it.id)?.remove(&TerminalState::Active).unwrap_or_default(),
            ))
        };
        let machine_workers = machines.iter().map(active).collect::<Result<_>>()?;
        let runs = OPEN_RUNS.whole().page(cx.tx, Paging::newest(&None, 10)?, |id| {
            let record = RUNS.linked(cx.tx, &id)?;
            if !access::sees_run(caller, &record) {
                return Ok(None);
            }
            let mut run = record.view(cx)?;
            run.objective = one_line(&run.objective, 200);
            let account = accounts::of_run(cx, &id)?;
            let (spent, budget) = (account.spent_by(cx.now), account.budget());
            Ok(Some(RunSummary { run, tasks: tasks::counts(cx, &id)?, spent, budget }))
        })?;
        let (workers, worker_count) = active_workers(cx, caller, &runs.items)?;
        let waiting = waiting(cx, caller, None, Paging::oldest(&None, Paging::MOST)?)?.items;
        Ok(FleetReply {
            machines: machines.iter().map(|machine| machine.view(cx)).collect(),
            machine_workers,
            is_viewer: access::is_viewer(caller),
            more_runs: runs.more,
            runs: runs.items,
            workers,
            worker_count,
            github: polling::status(cx, caller)?,
            quotas: quotas::known(cx, caller)?,
            warnings: warnings_for(cx, caller)?,
            pending: waiting.len(),
            waiting: waiting.iter().take(5).map(Waiting::headline).collect(),
        })
    }
}
const SHOWN_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);
const MOST_SHOWN: u32 = 5;

/// For `status`, newest first.
fn warnings_for(cx: &Cx, caller: &Caller) -> Result<Vec<Warning>> {
    let config = cx.host.config_error.as_ref().filter(|_| access::is_admin(caller));
    let config = config.map(|error| Warning { code: error.code.to_string(), message: error.message.clone() });
    let paging = Paging::newest(&None, MOST_SHOWN)?.reading_at_most(MOST_READ);
    let mut causes = Vec::new();
    let page =
        WARNINGS.whole().page(cx.tx, paging, |WarningRecord { at, member, machine, warning, cause }| {
            let is_theirs =
                caller.is_name() && (machine == caller.machine.id || access::acts_for(caller, &member));
            let is_current =
                cause.as_ref().map_or(Ok(true), |cause| Ok(!causes.contains(cause) && cause.lasts(cx)?));
            causes.extend(cause);
            is_current.map(|is_current| {
                (is_current && is_theirs && cx.now.since(at) < SHOWN_FOR).then_some(warning)
            })
        })?;
    let standbys = if access::is_admin(caller) { crate::admin::hosting::warnings(cx)? } else { Vec::new() };
    Ok(config.into_iter().chain(standbys).chain(sending::warnings(cx, caller)?).chain(page.items).collect())
}
