//! The wide views: `status` and `pending`.

use serde::Serialize;
use towline_proto::calls::*;
use towline_proto::records::{Approval, Gate, Question, TerminalState};
use towline_proto::{Result, RunId};

use super::processes::Process;
use crate::core::caller::Caller;
use crate::core::github::{self, threads};
use crate::core::mail::{self, Mailbox};
use crate::core::questions::{self, Open};
use crate::core::rule::Rule;
use crate::core::scope::{Cx, one_line};
use crate::core::table::{Page, Paging};
use crate::core::{access, actors, dispatches, machines, runs, tasks};

#[derive(Serialize)]
enum Waiting {
    Question(Question),
    Gate(Gate),
    Approval(Approval),
    Comment(HeldComment),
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
        let workers = dispatches::within(dispatches::scope_of(caller), Some(TerminalState::Active)).page(
            cx.tx,
            Paging::newest(&None, 50)?,
            |id| dispatches::linked(cx, &id)?.worker(cx).map(Some),
        )?;
        Ok(FleetReply {
            machines: machines.map(|machine| machine.view(cx)).collect(),
            runs: runs.items,
            workers: workers.items,
            github: github::status(cx, caller)?,
            pending: waiting(cx, caller, None, Paging::oldest(&None, Paging::MOST)?)?.items.len(),
        })
    }
}
