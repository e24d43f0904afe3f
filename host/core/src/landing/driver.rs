//! Moving each branch's queue on. Only the stages are stored: a step that a cut link or a restart interrupts is
//! taken again, which is safe for each.

use std::collections::BTreeMap;

use towline_proto::codec::Json;
use towline_proto::landing::LandingQuery;
use towline_proto::link::Down;
use towline_proto::work::{Answer, Query};

use super::dependencies::{self, Verdict};
use super::steps::{self, Question};
use super::{queue, repair, reviewing};
use crate::calls::Waits;
use crate::prelude::*;
use crate::records::{Links, landings};
use crate::transfer::{driver, steps::unfit};
use crate::workers::reviews::{self, Unapproved};

#[derive(Clone, Default)]
struct Queues {
    /// The one step that is under way for each branch.
    steps: BTreeMap<Target, Attempt>,
    /// The checks that may still be running, by their tasks: each one's attempt, machine and repository.
    checks: BTreeMap<TaskId, (String, MachineId, String)>,
}

#[derive(Clone)]
struct Attempt {
    task: TaskId,
    stage: LandingStage,
    machine: MachineId,
    query: LandingQuery,
    /// The link and the question's number. None while its commit is on the way.
    asked: Option<(LinkId, u64)>,
}

/// Does all that is due. False if nothing was.
pub(crate) fn drive(cx: &mut Cx) -> Result<bool> {
    let mut has_worked = false;
    while let Some(task) = cx.host.effects.landings.pop_first() {
        if let Some(landing) = LANDINGS.get(cx.tx, &task)? {
            follow(cx, landing)?;
            has_worked = true;
        }
        reviewing::follow(cx, &task)?;
        // Its landing may have gone, which others were waiting for.
        has_worked |= cx.memory::<Queues>().steps.values().any(|it| it.task == task)
            || !LANDING_QUEUE.whole().is_empty(cx.tx)?;
        cancel_check(cx, &task)?;
    }
    if has_worked || !cx.host.effects.changed_machines.is_empty() {
        let before = cx.host.changes;
        review_steps(cx)?;
        has_worked = begin_steps(cx)? || has_worked || cx.host.changes != before;
    }
    Ok(has_worked)
}

/// Brings a landing into line with what has become of its task.
fn follow(cx: &mut Cx, mut landing: Landing) -> Result<()> {
    use LandingStage as S;
    let task = TASKS.linked(cx.tx, &landing.task)?;
    let (is_done, result) = (task.status == TaskStatus::Completed, task.result(cx)?.map(|it| it.commit));
    let unapproved = reviews::unapproved(cx, &task)?;
    let undecided = if let Some(Unapproved::Undecided(why)) = &unapproved { Some(why.clone()) } else { None };
    let pushed = landing.pull.as_ref().and_then(|it| Some(it.pushed.as_ref()?.result.clone()));
    match landing.stage.clone() {
        S::Moving(_) | S::Pushing(_) => {}
        _ if task.status == TaskStatus::Cancelled => queue::forget(cx, &task.id)?,
        S::Publishing | S::Opening => {}
        S::Repairing(hold, good) => repair::follow(cx, landing, hold, good)?,
        S::Waiting if let Some(why) = undecided => {
            queue::hold(cx, landing, Hold::new(HoldReason::Review, why))?
        }
        S::Waiting if is_done && unapproved.is_none() => landing.enter(cx, S::Queued),
        S::Queued | S::Checking(_) if unapproved.is_some() => landing.enter(cx, S::Waiting),
        S::Held(hold, _) if hold.reason == HoldReason::Review && is_done && undecided.is_none() => {
            landing.enter(cx, S::Waiting)
        }
        S::Waiting | S::Held(..) if task.phase != Phase::Open && !is_done => queue::forget(cx, &task.id)?,
        S::Waiting => {}
        _ if !is_done => queue::withdraw(cx, &task.id)?,
        S::Held(_, about) if about != result => queue::withdraw(cx, &task.id)?,
        S::Checking(merged) if Some(&merged.result) != result.as_ref() => landing.enter(cx, S::Queued),
        S::Open | S::Fetching(_) if pushed != result => landing.enter(cx, S::Queued),
        S::Queued | S::Checking(_) | S::Open | S::Fetching(_) | S::Updating(..) | S::Held(..) => {}
    }
    Ok(())
}

/// Ends a check whose outcome nobody wants any more. If its machine is away, `clean` does that.
fn cancel_check(cx: &mut Cx, task: &TaskId) -> Result<()> {
    let Some((attempt, machine, repo)) = cx.memory::<Queues>().checks.get(task).cloned() else {
        return Ok(());
    };
    if !LANDINGS
        .get(cx.tx, task)?
        .is_some_and(|it| matches!(it.stage, LandingStage::Checking(it) if it.attempt == attempt))
    {
        cx.memory_mut::<Queues>().checks.remove(task);
        ask(cx, &machine, LandingQuery::Cancel { task: task.clone(), repo });
    }
    Ok(())
}

/// None if the machine is away.
pub(crate) fn ask(cx: &mut Cx, machine: &MachineId, query: LandingQuery) -> Option<(LinkId, u64)> {
    let (link, id) = (cx.memory::<Links>().to(machine)?, cx.memory_mut::<Waits>().ticket().0);
    cx.send(link, Down::Query { id, query: Json::new(&Query::Landing { query }) });
    Some((link, id))
}

impl Attempt {
    /// Its landing, unless that has gone on without it.
    fn landing(&self, cx: &Cx, to: &Target) -> Result<Option<Landing>> {
        let landing = LANDINGS.get(cx.tx, &self.task)?.filter(|it| it.to == *to && it.stage == self.stage);
        let (Some(_), LandingQuery::Merge(merge)) = (&landing, &self.query) else { return Ok(landing) };
        let result = TASKS.linked(cx.tx, &self.task)?.result(cx)?;
        let is_same = |it: &Landing| {
            it.options.accepted == merge.accepted && it.options.keep_commits == merge.keep_commits.is_some()
        };
        Ok(landing.filter(|it| is_same(it) && result.is_some_and(|it| it.commit == merge.result)))
    }

    /// Puts its question, and stays its branch's step if it could.
    fn ask(mut self, cx: &mut Cx, to: Target) {
        self.asked = ask(cx, &self.machine, self.query.clone());
        let queues = cx.memory_mut::<Queues>();
        if let LandingQuery::Check(check) = &self.query {
            queues
                .checks
                .insert(self.task.clone(), (check.attempt.clone(), self.machine.clone(), check.repo.clone()));
        }
        queues.steps.extend(self.asked.is_some().then_some((to, self)));
    }
}

/// Drops the steps whose link or landing has gone, and asks the questions whose commits have arrived.
fn review_steps(cx: &mut Cx) -> Result<()> {
    for (to, attempt) in std::mem::take(&mut cx.memory_mut::<Queues>().steps) {
        let Some(landing) = attempt.landing(cx, &to)? else {
            driver::cancel_for_landing(cx, &attempt.task);
            continue;
        };
        match (attempt.asked, driver::take_for_landing(cx, &attempt.task)) {
            (Some((link, _)), _) if cx.memory::<Links>().to(&attempt.machine) != Some(link) => {}
            (None, Some(transfer)) => match transfer.failure() {
                None => attempt.ask(cx, to),
                Some(error) if error.code == Code::LinkDown => {}
                Some(error) => steps::fail(cx, landing, error.clone())?,
            },
            _ => drop(cx.memory_mut::<Queues>().steps.insert(to, attempt)),
        }
    }
    Ok(())
}

/// Gives each idle branch the first step that can be taken. True if it began any.
fn begin_steps(cx: &mut Cx) -> Result<bool> {
    let (mut queued, mut has_begun) = (landings::queued(cx)?, false);
    // A move whose outcome is not known comes before anything, and a merge that is made before one that is not.
    queued.sort_by_key(|it| (!it.stage.is_past_recall(), it.stage == LandingStage::Queued));
    for landing in queued {
        if cx.memory::<Queues>().steps.contains_key(&landing.to) {
            continue;
        }
        if let Some(machine) = landing.awaited(cx)? {
            if MACHINES.get(cx.tx, &machine)?.is_none() {
                steps::fail(
                    cx,
                    landing,
                    Error::new(Code::MachineNotFound, "a machine that it needs has been removed"),
                )?;
            }
            continue;
        }
        // The polls see to that.
        if landing.stage == LandingStage::Opening {
            continue;
        }
        if landing.stage == LandingStage::Queued {
            match dependencies::judge(cx, &TASKS.linked(cx.tx, &landing.task)?)? {
                Verdict::Ready => {}
                Verdict::Waits => continue,
                Verdict::Held(hold) => {
                    queue::hold(cx, landing, hold)?;
                    continue;
                }
            }
        }
        has_begun = true;
        begin(cx, landing, true)?;
    }
    Ok(has_begun)
}

fn begin(cx: &mut Cx, landing: Landing, is_repeat: bool) -> Result<()> {
    let Question { transfer, machine, query } = match steps::question(cx, &landing, is_repeat) {
        Ok(question) => question,
        Err(error) => return steps::fail(cx, landing, error),
    };
    let attempt = Attempt { task: landing.task, stage: landing.stage, machine, query, asked: None };
    match transfer {
        Some(plan) => {
            driver::start_for_landing(cx, &attempt.task, plan);
            cx.memory_mut::<Queues>().steps.insert(landing.to, attempt);
        }
        None => attempt.ask(cx, landing.to),
    }
    Ok(())
}

/// Does nothing unless a landing put the question `number` on this link.
pub(crate) fn receive(cx: &mut Cx, link: LinkId, number: u64, answer: &Json<Result<Answer>>) -> Result<()> {
    let steps = &mut cx.memory_mut::<Queues>().steps;
    let Some((to, attempt)) = steps.extract_if(.., |_, it| it.asked == Some((link, number))).next() else {
        return Ok(());
    };
    cx.memory_mut::<Queues>().checks.remove(&attempt.task);
    cx.host.effects.landings.insert(attempt.task.clone());
    let Some(landing) = attempt.landing(cx, &to)? else { return Ok(()) };
    let answer = answer
        .parse()
        .flatten()
        .and_then(|it| if let Answer::Landing { answer } = it { Ok(answer) } else { Err(unfit()) });
    steps::hear(cx, landing, &attempt.query, answer)?;
    // Only here is it known that the move has not been asked for before.
    match LANDINGS.get(cx.tx, &attempt.task)?.filter(|it| matches!(it.stage, LandingStage::Moving(_))) {
        Some(moving) => begin(cx, moving, false),
        None => Ok(()),
    }
}
