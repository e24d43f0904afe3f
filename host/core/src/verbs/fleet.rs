//! The wide views: `status` and `pending`.

use std::collections::BTreeSet;

use serde::Serialize;
use towline_proto::calls::*;
use towline_proto::records::{Activity, Approval, Gate, Liveness, Question, TerminalState, Worker};
use towline_proto::{Result, RunId};

use super::processes::Process;
use crate::caller::Caller;
use crate::github::{self, threads};
use crate::mail::{self, Mailbox};
use crate::questions::{self, Open};
use crate::rule::Rule;
use crate::scope::{Cx, one_line};
use crate::table::{Page, Paging, Range};
use crate::{access, actors, dispatches, machines, runs, tasks, warnings};

#[derive(Serialize)]
enum Waiting {
    Question(Question),
    Gate(Gate),
    Approval(Approval),
    Comment(HeldComment),
}

impl Waiting {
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

fn waiting(cx: &Cx, caller: &Caller, only: Option<&RunId>, paging: Paging) -> Result<Page<Waiting>> {
    let in_view = |id: &RunId| -> Result<bool> {
        let run = runs::linked(cx, id)?;
        Ok(run.closed_at.is_none() && access::sees_run(caller, &run) && only.is_none_or(|only| only == id))
    };
    questions::OPEN.whole().page(cx.tx, paging, |open| match open {
        Open::Gate(id) => {
            let gate = tasks::GATES.linked(cx.tx, id)?.gate;
            let shown = in_view(&gate.run_id)? && !tasks::linked(cx, &gate.task_id)?.is_settled();
            Ok(shown.then_some(Waiting::Gate(gate)))
        }
        Open::Approval(launch, seq) => {
            let Ok(Process { actor, launch }) = Process::of_launch(cx, launch.as_str()) else {
                return Ok(None);
            };
            let run = dispatches::latest(cx, &actor)?.map(|dispatch| dispatch.run);
            let shown =
                access::drives(cx, caller, &actor)? && only.is_none_or(|only| run.as_ref() == Some(only));
            let prompt = launch.prompts.iter().find(|prompt| shown && prompt.seq == seq);
            Ok(prompt.map(|prompt| Waiting::Approval(prompt.view(&actor))))
        }
        Open::Comment(run, seq) => {
            let shown = runs::get(cx, &run)?.is_some() && in_view(&run)?;
            Ok(threads::held(cx, &run, seq)?.filter(|_| shown).map(Waiting::Comment))
        }
        Open::Question(id) => {
            let question = mail::linked(cx, &id)?;
            // A question is mail: an agent sees only those that are for it, a person all in view.
            let own = mail::consumer(cx, &question.mailbox)?.as_ref() == Some(&caller.id);
            let shown = match &question.mailbox {
                Mailbox::Run(run) => (own || caller.is_name()) && in_view(run)?,
                Mailbox::Actor(id) => own && only.is_none() && actors::get(cx, id)?.is_some(),
            };
            Ok(shown.then(|| Waiting::Question(questions::view(&question, None))))
        }
    })
}

impl Rule for Pending {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<PendingReply> {
        self.run.as_ref().map(|id| runs::visible(cx, caller, id)).transpose()?;
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = waiting(cx, caller, self.run.as_ref(), paging)?;
        let (count, next_cursor) = (page.items.len(), page.next_cursor());
        let mut reply = PendingReply {
            questions: Vec::new(),
            gates: Vec::new(),
            approvals: Vec::new(),
            comments: Vec::new(),
            count,
            next_cursor,
        };
        for item in page.items {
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
    let scopes = runs.iter().map(|it| it.run.id.to_string()).chain([dispatches::scope_of(caller)]);
    let ranges = Vec::from_iter(scopes.map(|scope| dispatches::within(scope, Some(TerminalState::Active))));
    let mut seen = BTreeSet::new();
    let newest = Paging::newest(&None, Paging::MOST)?;
    let ids =
        Range::merged_page(&ranges, cx.tx, newest, |id| Ok(seen.insert(id.clone()).then_some(id)))?.items;
    let workers = ids.iter().take(LOOKED_AT).map(|id| dispatches::linked(cx, id)?.worker(cx));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    workers.sort_by_key(|Worker { projection, checking_since, .. }| {
        let waits =
            matches!(projection.stage.activity, Activity::Blocked | Activity::Waiting | Activity::Done);
        (!waits || checking_since.is_some()) && projection.liveness.verdict == Liveness::Live
    });
    workers.truncate(LISTED);
    Ok((workers, ids.len()))
}

impl Rule for Status {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<FleetReply> {
        let machines = machines::all(cx)?.into_iter().filter(|machine| access::reaches(caller, machine));
        let runs = runs::BY_AGE.whole().page(cx.tx, Paging::newest(&None, 10)?, |id| {
            let record = runs::linked(cx, &id)?;
            if record.closed_at.is_some() || !access::sees_run(caller, &record) {
                return Ok(None);
            }
            let mut run = record.view(cx)?;
            run.objective = one_line(&run.objective, 200);
            Ok(Some(RunSummary { run, tasks: tasks::counts(cx, &id)? }))
        })?;
        let (workers, worker_count) = active_workers(cx, caller, &runs.items)?;
        let waiting = waiting(cx, caller, None, Paging::oldest(&None, Paging::MOST)?)?.items;
        Ok(FleetReply {
            machines: machines.map(|machine| machine.view(cx)).collect(),
            more_runs: runs.more,
            runs: runs.items,
            workers,
            worker_count,
            github: github::status(cx, caller)?,
            warnings: warnings::shown_to(cx, caller)?,
            pending: waiting.len(),
            waiting: waiting.iter().take(5).map(Waiting::headline).collect(),
        })
    }
}
