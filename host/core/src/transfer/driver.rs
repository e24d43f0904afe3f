//! The transfers that are under way: their questions, their share of each link, and their waits.

use std::collections::BTreeMap;
use std::time::Duration;

use towline_proto::codec::Json;
use towline_proto::git::NewWorktree;
use towline_proto::link::{Down, Note};
use towline_proto::work::{Answer, Query};

use super::bases;
use super::steps::Transfer;
use super::stream::{Piece, Window};
use crate::calls::{Awaiting, Step, Waits, waits};
use crate::prelude::*;
use crate::records::{Links, links, machines};

/// How many conversations may have a chunk in flight on one link.
const CONVERSATIONS: usize = 2;
/// A call waits for as long as its transfer moves.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Clone, Default)]
pub(crate) struct Transfers {
    /// By the id of the launch or the task that each is for, or the name under which a call waits on it.
    running: BTreeMap<String, Running>,
    /// For the calls that are about to be resumed.
    over: BTreeMap<String, Transfer>,
    /// Those of landings that are over, until each landing takes its own.
    ended: BTreeMap<TaskId, Transfer>,
    /// Since when each machine has been waited for, in vain.
    away: BTreeMap<MachineId, Time>,
    /// Each is shared by all the bundles on its link, and lasts while any transfer runs.
    windows: BTreeMap<LinkId, Window>,
}

#[derive(Clone)]
struct Running {
    transfer: Transfer,
    /// What those who are shown its progress wait on.
    topic: String,
    launch: Option<LaunchId>,
    /// The task for whose landing it is.
    landing: Option<TaskId>,
    /// How long a call waits for a machine that is away. A launch waits for ever.
    patience: Option<Duration>,
    began: Time,
    /// Its latest question. The one that has waited longest asks first.
    number: u64,
    state: State,
    /// By the numbers of their questions.
    flights: BTreeMap<u64, Flight>,
}

/// A chunk of a bundle that is being read or written.
#[derive(Clone)]
struct Flight {
    piece: Piece,
    machine: MachineId,
    link: LinkId,
    since: Time,
    /// How many were in flight on its link as it left, with itself.
    place: usize,
}

#[derive(Clone, PartialEq)]
enum State {
    Ready,
    Asked { machine: MachineId, link: LinkId },
    Awaiting(MachineId),
}

impl Transfers {
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.running.values().filter_map(|it| self.gives_up_at(it)).min()
    }

    fn gives_up_at(&self, running: &Running) -> Option<Time> {
        let State::Awaiting(machine) = &running.state else { return None };
        Some(running.began.max(*self.away.get(machine)?) + running.patience?)
    }

    /// Whether it must let another go first: one that brings the same commit, or that fills the link.
    fn must_yield(&self, transfer: &Transfer, machine: &MachineId) -> bool {
        let others = self.running.values();
        if transfer.has_conversation_left() {
            let is_there =
                |it: &&Running| matches!(&it.state, State::Asked { machine: to, .. } if to == machine);
            return others.filter(is_there).filter(|it| it.transfer.has_conversation_left()).count()
                >= CONVERSATIONS;
        }
        let mut busy =
            others.filter(|it| it.transfer.has_begun_item() || matches!(it.state, State::Asked { .. }));
        !transfer.has_begun_item()
            && transfer.claim().is_some()
            && busy.any(|it| it.transfer.claim() == transfer.claim())
    }

    fn add(&mut self, now: Time, key: String, transfer: Transfer, topic: String) -> &mut Running {
        let state = State::Ready;
        let running = Running {
            transfer,
            topic,
            launch: None,
            landing: None,
            patience: None,
            began: now,
            number: 0,
            state,
            flights: BTreeMap::new(),
        };
        self.running.entry(key).or_insert(running)
    }
}

/// Takes up the transfers of launches again, when the host starts.
pub(crate) fn reopen(cx: &mut Cx) -> Result<()> {
    cx.host.effects.base_transfers = bases::waiting(cx)?;
    Ok(())
}

/// Makes a transfer for a call, which is resumed when it is over. It ends if the call does.
pub(crate) fn start_for_call<R>(
    cx: &mut Cx,
    plan: TransferPlan,
    patience: Duration,
    then: Option<NewWorktree>,
) -> Step<R> {
    let name = format!("transfer_{:032x}", cx.random());
    cx.host
        .memory
        .get_mut::<Transfers>()
        .add(cx.now, name.clone(), Transfer::new(plan), name.clone())
        .patience = Some(patience);
    let awaiting = Awaiting::Change { topics: vec![name.clone()], patience: FOR_EVER, for_mail: false };
    Step::Later { progress: Progress::Transfer(name, then.map(Box::new)), awaiting }
}

/// The finished transfer of a call that has been resumed. With none, it begins again.
pub(crate) fn take_finished(cx: &mut Cx, progress: &Progress) -> Option<Transfer> {
    let Progress::Transfer(name, _) = progress else { return None };
    cx.memory_mut::<Transfers>().over.remove(name)
}

/// Makes a transfer for a task's landing, in place of any other. It waits for no machine.
pub(crate) fn start_for_landing(cx: &mut Cx, task: &TaskId, plan: TransferPlan) {
    cancel_for_landing(cx, task);
    let transfers = cx.host.memory.get_mut::<Transfers>();
    let running = transfers.add(cx.now, task.to_string(), Transfer::new(plan), task.to_string());
    (running.landing, running.patience) = (Some(task.clone()), Some(Duration::ZERO));
}

pub(crate) fn take_for_landing(cx: &mut Cx, task: &TaskId) -> Option<Transfer> {
    cx.memory_mut::<Transfers>().ended.remove(task)
}

pub(crate) fn cancel_for_landing(cx: &mut Cx, task: &TaskId) {
    take_for_landing(cx, task);
    cx.memory_mut::<Transfers>().running.remove(task.as_str());
}

/// What a launch is waiting for, if that is commits.
pub(crate) fn standing(cx: &Cx, launch: &LaunchId) -> Result<Option<String>> {
    cx.memory::<Transfers>().running.get(launch.as_str()).map(|it| it.doing(cx, true)).transpose()
}

/// The machine that is away and holds up a launch's commits.
pub(crate) fn awaited<'a>(cx: &'a Cx, launch: &LaunchId) -> Option<&'a MachineId> {
    match &cx.memory::<Transfers>().running.get(launch.as_str())?.state {
        State::Awaiting(machine) => Some(machine),
        _ => None,
    }
}

/// Does nothing unless a transfer put the question `number` on this link.
pub(crate) fn receive(
    cx: &mut Cx,
    link: LinkId,
    number: u64,
    answer: impl FnOnce() -> Result<Answer>,
) -> Result<()> {
    let Some((key, mut running)) =
        cx.memory_mut::<Transfers>().running.extract_if(.., |_, it| it.has_asked(link, number)).next()
    else {
        return Ok(());
    };
    let before = running.transfer.progress();
    running.state = State::Ready;
    match running.flights.remove(&number) {
        None => running.transfer.hear(answer()),
        Some(Flight { piece, machine, since, place, .. }) => {
            let (took, round_trip) = (cx.now.since(since), cx.memory::<Links>().round_trip(&machine));
            cx.memory_mut::<Transfers>().windows.entry(link).or_default().adjust(place, took, round_trip);
            if !running.transfer.hear_piece(piece, answer()) {
                running.flights.clear();
            }
        }
    }
    match running.transfer.progress() {
        Some((done, total)) if before.is_some_and(|before| before.0 != done) => {
            running.show(cx, Note::Progress { text: running.doing(cx, false)?, done, total });
        }
        _ if running.transfer.is_packing() => {
            running.show(cx, Note::Step { text: running.doing(cx, false)? })
        }
        _ => {}
    }
    cx.memory_mut::<Transfers>().running.insert(key, running);
    Ok(())
}

/// Moves every transfer a step. After true, resume the calls whose transfers are over, and call it again.
pub(crate) fn drive(cx: &mut Cx) -> Result<bool> {
    cx.memory_mut::<Transfers>().over.clear();
    for launch in std::mem::take(&mut cx.host.effects.base_transfers) {
        if let Some((transfer, topic)) = bases::stored(cx, &launch)? {
            cx.host.memory.get_mut::<Transfers>().add(cx.now, launch.to_string(), transfer, topic).launch =
                Some(launch.clone());
        }
    }
    for (machine, since) in std::mem::take(&mut cx.memory_mut::<Transfers>().away) {
        if !links::is_online(cx, &machine) && MACHINES.get(cx.tx, &machine)?.is_some() {
            cx.memory_mut::<Transfers>().away.insert(machine, since);
        }
    }
    let mut queue: Vec<_> =
        cx.memory::<Transfers>().running.iter().map(|(key, it)| (it.number, key.clone())).collect();
    if queue.is_empty() {
        cx.memory_mut::<Transfers>().windows.clear();
    }
    queue.sort();
    let mut has_changed = false;
    for (_, key) in queue {
        let Some(mut running) = cx.memory_mut::<Transfers>().running.remove(&key) else { continue };
        let had_claim = running.transfer.has_begun_item();
        if running.step(cx)? {
            has_changed |= had_claim && !running.transfer.has_begun_item();
            cx.memory_mut::<Transfers>().running.insert(key, running);
            continue;
        }
        has_changed = true;
        match (&running.launch, running.landing) {
            (Some(launch), _) => bases::conclude(cx, launch, &running.transfer)?,
            (_, Some(task)) => {
                cx.host.effects.landings.insert(task.clone());
                cx.memory_mut::<Transfers>().ended.insert(task, running.transfer);
            }
            _ => {
                cx.changed(&key);
                cx.memory_mut::<Transfers>().over.insert(key, running.transfer);
            }
        }
    }
    Ok(has_changed)
}

impl Running {
    fn has_asked(&self, link: LinkId, number: u64) -> bool {
        self.number == number && matches!(self.state, State::Asked { link: on, .. } if on == link)
            || self.flights.get(&number).is_some_and(|flight| flight.link == link)
    }

    fn ask(&mut self, cx: &mut Cx, link: LinkId, query: &Query) {
        self.number = cx.memory_mut::<Waits>().ticket().0;
        cx.send(link, Down::Query { id: self.number, query: Json::new(query) });
    }

    fn ask_about_chunk(&mut self, cx: &mut Cx, link: LinkId, mut query: Query) {
        if !cx.memory::<Links>().open.get(&link).is_some_and(|it| it.takes_raw_chunks) {
            return self.ask(cx, link, &query);
        }
        let bytes = query.chunk_mut().map(std::mem::take).unwrap_or_default();
        self.number = cx.memory_mut::<Waits>().ticket().0;
        cx.send(link, Down::ChunkQuery { id: self.number, query: Json::new(&query), bytes });
    }

    /// Fills the windows of both links with its bundle's chunks. False if either link has gone.
    fn stream(&mut self, cx: &mut Cx, [sender, receiver]: [MachineId; 2]) -> bool {
        let links = cx.memory::<Links>();
        let is_cut = self.flights.values().any(|flight| links.to(&flight.machine) != Some(flight.link));
        let (Some(from), Some(to), false) = (links.to(&sender), links.to(&receiver), is_cut) else {
            return false;
        };
        let size = |link| cx.memory::<Transfers>().windows.get(&link).cloned().unwrap_or_default().size;
        let (reads, writes) = (size(from), size(to));
        for (machine, link, size, is_receiver) in [(receiver, to, writes, true), (sender, from, reads, false)]
        {
            let flights =
                cx.memory::<Transfers>().running.values().chain([&*self]).flat_map(|it| it.flights.values());
            for place in flights.filter(|flight| flight.link == link).count() + 1..=size {
                let next = if is_receiver {
                    self.transfer.next_write()
                } else {
                    self.transfer.next_read(reads + writes)
                };
                let Some((piece, query)) = next else { break };
                self.ask_about_chunk(cx, link, query);
                self.flights.insert(
                    self.number,
                    Flight { piece, machine: machine.clone(), link, since: cx.now, place },
                );
            }
        }
        true
    }

    /// Asks its next question if it can. False once it is over, or nobody wants it any more.
    fn step(&mut self, cx: &mut Cx) -> Result<bool> {
        if self.launch.is_none() && self.landing.is_none() && !waits::is_watched(cx, &self.topic) {
            return Ok(false);
        }
        let is_late =
            |cx: &Cx, it: &Self| cx.memory::<Transfers>().gives_up_at(it).is_some_and(|at| at <= cx.now);
        match &self.state {
            State::Asked { machine, link } if cx.memory::<Links>().to(machine) == Some(*link) => {
                return Ok(true);
            }
            State::Awaiting(machine)
                if cx.memory::<Transfers>().away.contains_key(machine)
                    && !is_late(cx, self)
                    && bases::substitute(cx, &self.transfer, machine)?.is_none() =>
            {
                return Ok(true);
            }
            State::Asked { .. } => self.transfer.restart_item(),
            _ => {}
        }
        if self.launch.as_ref().map(|launch| bases::is_wanted(cx, launch)).transpose()? == Some(false) {
            return Ok(false);
        }
        if let Some(ends) = self.transfer.streaming() {
            if self.stream(cx, ends) {
                return Ok(true);
            }
            self.flights.clear();
            self.transfer.restart_item();
        }
        while let Some(machine) = self.transfer.addressee().cloned() {
            let error = match links::require(cx, &machine) {
                Ok(link) => {
                    self.state = State::Ready;
                    if !cx.memory::<Transfers>().must_yield(&self.transfer, &machine) {
                        self.ask(cx, link, &self.transfer.question());
                        self.state = State::Asked { machine, link };
                    }
                    return Ok(true);
                }
                // The commit has arrived, and the sender's next transfer clears away its file.
                Err(error) if self.transfer.is_tidying() => {
                    self.transfer.hear(Err(error));
                    continue;
                }
                Err(_) if self.transfer.return_to_source() => continue,
                Err(error) => error,
            };
            if let Some(checkout) = bases::substitute(cx, &self.transfer, &machine)? {
                self.transfer.substitute(checkout);
                continue;
            }
            cx.host.memory.get_mut::<Transfers>().away.entry(machine.clone()).or_insert(cx.now);
            self.state = State::Awaiting(machine);
            if error.code == Code::LinkDown && !is_late(cx, self) {
                self.transfer.restart_item();
                self.show(cx, Note::Step { text: self.doing(cx, false)? });
                return Ok(true);
            }
            self.transfer.give_up(Error::new(error.code, error.message));
        }
        Ok(false)
    }

    fn show(&self, cx: &mut Cx, note: Note) {
        for ticket in cx.memory::<Waits>().watching(self.topic.clone()) {
            waits::note(cx, ticket, &note);
        }
    }

    fn doing(&self, cx: &Cx, with_count: bool) -> Result<String> {
        let name = |id| machines::name_of(cx, id);
        let to = name(&self.transfer.to.machine)?;
        Ok(match (&self.state, self.transfer.item(), self.transfer.progress()) {
            (State::Awaiting(machine), ..) => format!("Waiting for {}, which is not online", name(machine)?),
            _ if self.transfer.has_conversation_left() => format!("Sending its conversation to {to}"),
            (_, None, _) => format!("Merging on {to}"),
            (_, Some(item), None) => format!("Packing {} on {}", item.label, name(&item.from)?),
            (_, Some(item), Some((done, total))) => {
                let count = if with_count { format!(": {done} of {total} bytes") } else { String::new() };
                format!("Sending {} from {} to {to}{count}", item.label, name(&item.from)?)
            }
        })
    }
}
