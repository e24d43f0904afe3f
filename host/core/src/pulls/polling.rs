//! When each pull request is opened and read. A machine is asked one question at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use towline_proto::codec::Json;
use towline_proto::forge::{ForgeAnswer, ForgeQuery};
use towline_proto::github::POLL_SECONDS;
use towline_proto::landing::{LandingAnswer, LandingQuery};
use towline_proto::work::Answer;

use super::links;
use super::tasks::{self, NewComments};
use crate::github::polling::READS;
use crate::landing::driver;
use crate::prelude::*;
use crate::records::Links;
use crate::scheduler::timers::Timers;
use crate::transfer::steps::unfit;

/// GitHub ends a request after ten seconds, so by then one that was cut off has had its effect or never will.
const SETTLING: Duration = Duration::from_secs(12);
const PATIENCE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Watched {
    Opening(TaskId),
    Task(TaskId),
    Link(RunId, Seq),
}

#[derive(Clone)]
struct Question {
    link: LinkId,
    number: u64,
    about: Watched,
    at: Time,
    is_for_worker: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Polls {
    /// One that is not here is due.
    due: BTreeMap<Watched, Time>,
    not_before: BTreeMap<MachineId, Time>,
    out: BTreeMap<MachineId, Question>,
}

impl Polls {
    pub(crate) fn set_back(&mut self, by: Duration) {
        self.due.values_mut().chain(self.not_before.values_mut()).for_each(|at| *at = *at - by);
    }
}

fn period(cx: &Cx) -> Duration {
    Duration::from_secs(
        cx.host.config.github.as_ref().map_or(POLL_SECONDS, |it| it.poll_seconds.get()).into(),
    )
}

fn watched(cx: &mut Cx) -> Result<Vec<(Watched, MachineId)>> {
    let mut all = Vec::new();
    for Landing { task, stage, to, .. } in LANDINGS.listed(cx.tx, WATCHED_PULLS.whole())? {
        all.push((
            if stage == LandingStage::Opening { Watched::Opening(task) } else { Watched::Task(task) },
            to.machine,
        ));
    }
    all.extend(links::open(cx)?.into_iter().map(|it| (Watched::Link(it.run, it.seq), it.asker.machine)));
    Ok(all)
}

pub(crate) fn tick(cx: &mut Cx) -> Result<()> {
    let (now, period) = (cx.now, period(cx));
    if cx.memory_mut::<Timers>().pulls.take_if(|at| *at <= now).is_none() {
        return Ok(());
    }
    let mut all = watched(cx)?;
    let (polls, known) =
        (cx.memory_mut::<Polls>(), BTreeSet::from_iter(all.iter().map(|(it, _)| it.clone())));
    polls.due.retain(|it, _| known.contains(it));
    all.sort_by_key(|(it, _)| (!matches!(it, Watched::Opening(_)), polls.due.get(it).copied()));
    cx.memory_mut::<NewComments>().0.retain(|task, _| known.contains(&Watched::Task(task.clone())));

    let mut next = None;
    for (it, machine) in all {
        let (polls, link) = (cx.memory::<Polls>(), cx.memory::<Links>().to(&machine));
        let is_out =
            polls.out.get(&machine).is_some_and(|out| Some(out.link) == link && now.since(out.at) < PATIENCE);
        let spaced = polls.not_before.get(&machine).filter(|_| !matches!(it, Watched::Opening(_)));
        let due = match polls.due.get(&it).max(spaced) {
            _ if is_out || link.is_none() => now + period.min(SETTLING),
            Some(due) if *due > now => *due,
            _ => {
                let query = match &it {
                    Watched::Opening(task) | Watched::Task(task) => tasks::question(cx, task)?,
                    Watched::Link(run, seq) => {
                        links::question(cx, &LINKED_PULLS.linked(cx.tx, In(run, seq))?)
                    }
                };
                ask(cx, machine, it, query);
                now + period
            }
        };
        next = next.into_iter().chain([due]).min();
    }
    cx.memory_mut::<Timers>().pulls = next;
    Ok(())
}

fn ask(cx: &mut Cx, machine: MachineId, about: Watched, query: LandingQuery) {
    let is_for_worker =
        matches!(&query, LandingQuery::Forge { query: ForgeQuery::Read(it), .. } if it.is_for_worker);
    if let Some((link, number)) = driver::ask(cx, &machine, query) {
        let question = Question { link, number, about, at: cx.now, is_for_worker };
        cx.memory_mut::<Polls>().out.insert(machine, question);
    }
}

pub(crate) fn forge_answer(answer: Result<Answer>) -> Result<ForgeAnswer> {
    if let Answer::Landing { answer: LandingAnswer::Forge { answer } } = answer? {
        Ok(answer)
    } else {
        Err(unfit())
    }
}

/// Does nothing unless a poll put the question `number` on this link.
pub(crate) fn receive(cx: &mut Cx, link: LinkId, number: u64, answer: &Json<Result<Answer>>) -> Result<()> {
    let (now, period) = (cx.now, period(cx));
    let polls = cx.memory_mut::<Polls>();
    let Some((machine, Question { about: it, is_for_worker, .. })) =
        polls.out.extract_if(.., |_, out| (out.link, out.number) == (link, number)).next()
    else {
        return Ok(());
    };
    let answer = forge_answer(answer.parse().flatten());
    polls.due.insert(it.clone(), now + if matches!(it, Watched::Opening(_)) { SETTLING } else { period });
    polls.not_before.insert(machine, now + period / READS);
    cx.memory_mut::<Timers>().pulls = Some(now);
    match it {
        Watched::Opening(task) => tasks::opened(cx, &task, answer),
        Watched::Task(task) => tasks::hear(cx, &task, is_for_worker, answer),
        Watched::Link(run, seq) => {
            LINKED_PULLS.get(cx.tx, In(&run, seq))?.map_or(Ok(()), |it| links::hear(cx, it, answer))
        }
    }
}
