//! The journeys that are under way: their questions, their share of each link, and their waits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use towline_proto::codec::Json;
use towline_proto::link::{Down, Note};
use towline_proto::work::{Answer, Query};
use towline_proto::{Code, Error, LaunchId, MachineId, Result, Time};

use super::boarding;
use super::journey::{self, Journey};
use crate::io::LinkId;
use crate::rule::{Awaiting, Step};
use crate::scope::Cx;
use crate::{calls, links, machines};

/// The chunks in flight on one link, whatever the number of journeys. A call waits behind no more.
const WINDOW: usize = 2;
const MEMO_PREFIX: &str = "journey_";
/// A call waits for as long as its journey moves.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Traffic {
    /// By the id of the launch that each is for, or the memo of the call that waits on it.
    moving: BTreeMap<String, Traveller>,
    /// Launches whose journeys are in the store, unless the step that made them was discarded.
    pub(super) boarded: BTreeSet<LaunchId>,
    /// For the calls that are about to be resumed.
    over: BTreeMap<String, Journey>,
    /// Since when each machine has been waited for, in vain.
    away: BTreeMap<MachineId, Time>,
}

struct Traveller {
    journey: Journey,
    /// What those who are shown its progress wait on.
    topic: String,
    launch: Option<LaunchId>,
    /// How long a call waits for a machine that is away. A launch waits for ever.
    patience: Option<Duration>,
    began: Time,
    /// Its latest question. The one that has waited longest asks first.
    number: u64,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Ready,
    Asked { machine: MachineId, link: LinkId },
    Awaiting(MachineId),
}

impl Traffic {
    pub(crate) fn deadline(&self) -> Option<Time> {
        let boarded = (!self.boarded.is_empty()).then(Time::default);
        self.moving.values().filter_map(|it| self.gives_up_at(it)).chain(boarded).min()
    }

    fn gives_up_at(&self, traveller: &Traveller) -> Option<Time> {
        let State::Awaiting(machine) = &traveller.state else { return None };
        Some(traveller.began.max(*self.away.get(machine)?) + traveller.patience?)
    }

    /// Whether it must let another go first: one that brings the same commit, or that fills the link.
    fn must_yield(&self, journey: &Journey, machine: &MachineId) -> bool {
        let others = self.moving.values();
        if journey.is_bulky() {
            let is_there =
                |it: &&Traveller| matches!(&it.state, State::Asked { machine: to, .. } if to == machine);
            return others.filter(is_there).filter(|it| it.journey.is_bulky()).count() >= WINDOW;
        }
        let mut busy =
            others.filter(|it| it.journey.has_begun_leg() || matches!(it.state, State::Asked { .. }));
        !journey.has_begun_leg()
            && journey.claim().is_some()
            && busy.any(|it| it.journey.claim() == journey.claim())
    }

    fn add(&mut self, now: Time, key: String, journey: Journey, topic: String) -> &mut Traveller {
        let state = State::Ready;
        let traveller =
            Traveller { journey, topic, launch: None, patience: None, began: now, number: 0, state };
        self.moving.entry(key).or_insert(traveller)
    }
}

/// Takes up the journeys of launches again, when the host starts.
pub(crate) fn reopen(cx: &mut Cx) -> Result<()> {
    cx.live.traffic.boarded = boarding::waiting(cx)?;
    Ok(())
}

/// Makes a journey for a call, which is resumed when it is over. It ends if the call does.
/// The call's memo is the journey's name, followed by `rest`.
pub(crate) fn attend<R>(cx: &mut Cx, journey: Journey, patience: Duration, rest: &str) -> Step<R> {
    let memo = format!("{MEMO_PREFIX}{:032x}", cx.random());
    cx.live.traffic.add(cx.now, memo.clone(), journey, memo.clone()).patience = Some(patience);
    let awaiting = Awaiting::Change { topics: vec![memo.clone()], patience: FOR_EVER, for_mail: false };
    Step::Later { memo: memo + rest, awaiting }
}

/// The finished journey of a call that has been resumed. With none, it begins again.
pub(crate) fn attended(cx: &mut Cx, name: &str) -> Option<Journey> {
    cx.live.traffic.over.remove(name)
}

/// What a launch is waiting for, if that is commits.
pub(crate) fn standing(cx: &Cx, launch: &LaunchId) -> Result<Option<String>> {
    cx.live.traffic.moving.get(launch.as_str()).map(|it| it.doing(cx, true)).transpose()
}

/// The machine that is away and holds up a launch's commits.
pub(crate) fn awaited<'a>(cx: &'a Cx, launch: &LaunchId) -> Option<&'a MachineId> {
    match &cx.live.traffic.moving.get(launch.as_str())?.state {
        State::Awaiting(machine) => Some(machine),
        _ => None,
    }
}

/// Does nothing unless a journey put the question `number` on this link.
pub(crate) fn hear(cx: &mut Cx, link: LinkId, number: u64, answer: &Json<Result<Answer>>) -> Result<()> {
    let Some((key, mut traveller)) =
        cx.live.traffic.moving.extract_if(.., |_, it| it.has_asked(link, number)).next()
    else {
        return Ok(());
    };
    let before = traveller.journey.progress();
    traveller.state = State::Ready;
    traveller.journey.hear(answer.parse().flatten().and_then(|answer| match answer {
        Answer::Travel { answer } => Ok(answer),
        _ => Err(journey::unfit()),
    }));
    match traveller.journey.progress() {
        Some((done, total)) if before.is_some_and(|before| before.0 != done) => {
            traveller.show(cx, Note::Progress { text: traveller.doing(cx, false)?, done, total });
        }
        _ if traveller.journey.is_packing() => {
            traveller.show(cx, Note::Step { text: traveller.doing(cx, false)? })
        }
        _ => {}
    }
    cx.live.traffic.moving.insert(key, traveller);
    Ok(())
}

/// Moves every journey as far as it can go. It runs after each input.
pub(crate) fn drive(cx: &mut Cx) -> Result<()> {
    while !(cx.live.traffic.moving.is_empty() && cx.live.traffic.boarded.is_empty()) {
        for launch in std::mem::take(&mut cx.live.traffic.boarded) {
            if let Some((journey, topic)) = boarding::stored(cx, &launch)? {
                cx.live.traffic.add(cx.now, launch.to_string(), journey, topic).launch = Some(launch.clone());
            }
        }
        for (machine, since) in std::mem::take(&mut cx.live.traffic.away) {
            if cx.live.links.to(&machine).is_none() && machines::get(cx, &machine)?.is_some() {
                cx.live.traffic.away.insert(machine, since);
            }
        }
        let mut queue: Vec<_> =
            cx.live.traffic.moving.iter().map(|(key, it)| (it.number, key.clone())).collect();
        queue.sort();
        let mut has_changed = false;
        for (_, key) in queue {
            let Some(mut traveller) = cx.live.traffic.moving.remove(&key) else { continue };
            let had_claim = traveller.journey.has_begun_leg();
            if traveller.step(cx)? {
                has_changed |= had_claim && !traveller.journey.has_begun_leg();
                cx.live.traffic.moving.insert(key, traveller);
                continue;
            }
            has_changed = true;
            match &traveller.launch {
                Some(launch) => boarding::conclude(cx, launch, &traveller.journey)?,
                None => {
                    cx.changed(&key);
                    cx.live.traffic.over.insert(key, traveller.journey);
                }
            }
        }
        if !has_changed {
            break;
        }
        calls::wake(cx)?;
        cx.live.traffic.over.clear();
    }
    Ok(())
}

impl Traveller {
    fn has_asked(&self, link: LinkId, number: u64) -> bool {
        self.number == number && matches!(self.state, State::Asked { link: on, .. } if on == link)
    }

    /// Asks its next question if it can. False once it is over, or nobody wants it any more.
    fn step(&mut self, cx: &mut Cx) -> Result<bool> {
        if self.launch.is_none() && cx.live.waits.watching(self.topic.clone()).is_empty() {
            return Ok(false);
        }
        let is_late = |cx: &Cx, it: &Self| cx.live.traffic.gives_up_at(it).is_some_and(|at| at <= cx.now);
        match &self.state {
            State::Asked { machine, link } if cx.live.links.to(machine) == Some(*link) => return Ok(true),
            State::Awaiting(machine) if cx.live.traffic.away.contains_key(machine) && !is_late(cx, self) => {
                return Ok(true);
            }
            State::Asked { .. } => self.journey.restart_leg(),
            _ => {}
        }
        if self.launch.as_ref().map(|launch| boarding::is_wanted(cx, launch)).transpose()? == Some(false) {
            return Ok(false);
        }
        while let Some(machine) = self.journey.addressee().cloned() {
            let error = match links::require(cx, &machine) {
                Ok(link) => {
                    self.state = State::Ready;
                    if !cx.live.traffic.must_yield(&self.journey, &machine) {
                        let query = Json::new(&Query::Travel { query: self.journey.question() });
                        (self.number, self.state) =
                            (cx.live.waits.ticket().0, State::Asked { machine, link });
                        cx.send(link, Down::Query { id: self.number, query });
                    }
                    return Ok(true);
                }
                // The commit has arrived, and the sender's next transfer clears away its file.
                Err(error) if self.journey.is_tidying() => {
                    self.journey.hear(Err(error));
                    continue;
                }
                Err(error) => error,
            };
            cx.live.traffic.away.entry(machine.clone()).or_insert(cx.now);
            self.state = State::Awaiting(machine);
            if error.code == Code::LinkDown && !is_late(cx, self) {
                self.journey.restart_leg();
                self.show(cx, Note::Step { text: self.doing(cx, false)? });
                return Ok(true);
            }
            self.journey.give_up(Error::new(error.code, error.message));
        }
        Ok(false)
    }

    fn show(&self, cx: &mut Cx, note: Note) {
        for ticket in cx.live.waits.watching(self.topic.clone()) {
            calls::note(cx, ticket, &note);
        }
    }

    fn doing(&self, cx: &Cx, with_count: bool) -> Result<String> {
        let name = |id| -> Result<String> {
            Ok(machines::get(cx, id)?.map_or_else(|| "a removed machine".into(), |it| it.name.to_string()))
        };
        let to = name(&self.journey.to.machine)?;
        Ok(match (&self.state, self.journey.leg(), self.journey.progress()) {
            (State::Awaiting(machine), ..) => format!("Waiting for {}, which is not online", name(machine)?),
            (_, None, _) => format!("Merging on {to}"),
            (_, Some(leg), None) => format!("Packing {} on {}", leg.label, name(&leg.from)?),
            (_, Some(leg), Some((done, total))) => {
                let count = if with_count { format!(": {done} of {total} bytes") } else { String::new() };
                format!("Sending {} from {} to {to}{count}", leg.label, name(&leg.from)?)
            }
        })
    }
}
