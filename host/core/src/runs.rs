//! Runs and their coordinators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::RunRole;
use towline_proto::records::Run;
use towline_proto::{ActorKind, Code, Error, MachineId, Result, RunId, limits};

use super::access::{self, MemberId};
use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::machines::MachineRecord;
use super::mail::Mailbox;
use super::scope::{Cx, clipped};
use super::table::{In, Seq, Table};
use super::{custody, events, launches, loops, turns};

const RUNS: Table<RunRecord> = Table::new("run");
/// Kept apart, since every call about a run reads its record.
const OBJECTIVES: Table<String> = Table::new("run-objective");
pub(super) const BY_AGE: Table<RunId> = Table::new("run-age");
const BY_COORDINATOR: Table<RunId> = Table::new("run-coordinator");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RunRecord {
    pub(super) id: RunId,
    seq: Seq,
    pub(super) owner: MemberId,
    pub(super) made_on: MachineId,
    pub(super) coordinator: ActorId,
    pub(super) coordinator_handle: String,
    pub(super) generation: u64,
    created_at: towline_proto::Time,
    updated_at: towline_proto::Time,
    pub(super) closed_at: Option<towline_proto::Time>,
    pub(super) outcome: Option<String>,
    #[serde(default)]
    pub(super) shares: BTreeMap<MemberId, RunRole>,
    /// The repository in which it was made, or else in which it first got a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) project: Option<String>,
}

impl RunRecord {
    pub(super) fn view(&self, cx: &Cx) -> Result<Run> {
        Ok(Run {
            id: self.id.clone(),
            objective: OBJECTIVES.linked(cx.tx, &self.id)?,
            coordinator_handle: self.coordinator_handle.clone(),
            consumer_generation: self.generation,
            created_at: self.created_at,
            updated_at: self.updated_at,
            closed_at: self.closed_at,
            outcome: self.outcome.clone(),
        })
    }

    pub(super) fn require_open(&self) -> Result<()> {
        match self.closed_at {
            None => Ok(()),
            Some(at) => Err(Error::new(Code::RunClosed, format!("{} was closed at {at}", self.id))
                .next("towline run-create --objective TEXT")),
        }
    }

    pub(super) fn save(&mut self, cx: &mut Cx) {
        self.updated_at = cx.now;
        RUNS.put(cx.tx, &self.id, self);
    }

    /// Makes the caller its coordinator, and it the caller's current run.
    pub(super) fn bind(&mut self, cx: &mut Cx, caller: &Caller) -> Result<()> {
        let mut actor = caller.record(cx)?;
        if let Some(project) = caller.project() {
            for (project, id) in std::mem::take(&mut actor.project_runs) {
                let is_open = get(cx, &id)?.is_some_and(|run| run.closed_at.is_none());
                actor.project_runs.extend(is_open.then_some((project, id)));
            }
            actor.project_runs.insert(project, self.id.clone());
        }
        self.hand_to(cx, &mut actor)
    }

    pub(super) fn hand_to(&mut self, cx: &mut Cx, actor: &mut ActorRecord) -> Result<()> {
        let earlier = actors::get(cx, &self.coordinator)?.filter(|earlier| earlier.id != actor.id);
        if let Some(mut launch) = earlier.map(|earlier| launches::of(cx, &earlier)).transpose()?.flatten() {
            turns::withdraw(cx, &mut launch, |mailbox| *mailbox == Mailbox::Run(self.id.clone()))?;
            loops::release_run(cx, self)?;
        }
        custody::taken_up(cx, &self.id);
        BY_COORDINATOR.delete(cx.tx, In(&self.coordinator, self.seq));
        cx.changed(&self.coordinator);
        self.coordinator = actor.id.clone();
        self.coordinator_handle = actor.address();
        BY_COORDINATOR.put(cx.tx, In(&self.coordinator, self.seq), &self.id);
        self.save(cx);
        actor.current_run = Some(self.id.clone());
        actor.save(cx)
    }

    pub(super) fn delete(&self, cx: &mut Cx) {
        RUNS.delete(cx.tx, &self.id);
        custody::taken_up(cx, &self.id);
        OBJECTIVES.delete(cx.tx, &self.id);
        BY_AGE.delete(cx.tx, self.seq);
        BY_COORDINATOR.delete(cx.tx, In(&self.coordinator, self.seq));
        cx.changed(&self.coordinator);
    }
}

pub(super) fn create(cx: &mut Cx, caller: &Caller, objective: &String) -> Result<RunRecord> {
    limits::check("the objective", objective, limits::BODY)?;
    let mut run = record(cx, &caller.machine, &caller.record(cx)?, objective)?;
    run.project = caller.project();
    run.bind(cx, caller)?;
    events::log(cx, caller, "run_created", Some(&run.id), json!({}))?;
    Ok(run)
}

/// A new run of `machine`'s member, which is saved when it is handed to its coordinator.
pub(super) fn record(
    cx: &mut Cx,
    machine: &MachineRecord,
    coordinator: &ActorRecord,
    objective: &String,
) -> Result<RunRecord> {
    let run = RunRecord {
        id: RunId::mint(cx.random()),
        seq: cx.next_seq()?,
        owner: machine.member.clone(),
        made_on: machine.id.clone(),
        coordinator: coordinator.id.clone(),
        coordinator_handle: coordinator.address(),
        generation: 1,
        created_at: cx.now,
        updated_at: cx.now,
        closed_at: None,
        outcome: None,
        shares: BTreeMap::new(),
        project: None,
    };
    OBJECTIVES.put(cx.tx, &run.id, objective);
    BY_AGE.put(cx.tx, run.seq, &run.id);
    Ok(run)
}

pub(super) fn get(cx: &Cx, id: &RunId) -> Result<Option<RunRecord>> {
    RUNS.get_often(cx.tx, id)
}

pub(super) fn linked(cx: &Cx, id: &RunId) -> Result<RunRecord> {
    get(cx, id)?.map_or_else(|| RUNS.linked(cx.tx, id), Ok)
}

pub(super) fn not_found(id: &RunId) -> Error {
    Error::new(Code::RunNotFound, format!("no run {} is in view", clipped(id.as_str(), 80)))
        .next("towline run-list")
}

pub(super) fn visible(cx: &Cx, caller: &Caller, id: &RunId) -> Result<RunRecord> {
    get(cx, id)?.filter(|run| access::sees_run(caller, run)).ok_or_else(|| not_found(id))
}

/// A run that is of no repository becomes one of the caller's, as it gets a task there.
pub(super) fn settle_in(cx: &mut Cx, caller: &Caller, id: &RunId) -> Result<()> {
    let (mut run, mut actor) = (linked(cx, id)?, caller.record(cx)?);
    let Some(project) = caller.project().filter(|_| run.project.is_none()) else { return Ok(()) };
    run.project = Some(project.clone());
    run.save(cx);
    if actor.current_run.as_ref() != Some(id) {
        return Ok(());
    }
    actor.project_runs.insert(project, id.clone());
    actor.save(cx)
}

/// The run that the caller last made or used in its repository, even if another has taken it over.
/// A chat is one conversation, and has one wherever it is.
fn last_used(cx: &Cx, caller: &Caller) -> Result<Option<RunRecord>> {
    let actor = caller.record(cx)?;
    let find = |id: Option<&RunId>| id.map(|id| get(cx, id)).transpose().map(Option::flatten);
    let latest = find(actor.current_run.as_ref())?;
    let Some(project) = caller.project().filter(|_| actor.actor.kind() != ActorKind::Chat) else {
        return Ok(latest);
    };
    match latest.filter(|run| run.project.as_ref().is_none_or(|its| *its == project)) {
        None => Ok(find(actor.project_runs.get(&project))?.filter(|run| run.closed_at.is_none())),
        latest => Ok(latest),
    }
}

pub(super) fn current(cx: &Cx, caller: &Caller) -> Result<Option<RunRecord>> {
    Ok(last_used(cx, caller)?.filter(|run| access::require_coordinator(caller, run).is_ok()))
}

/// The runs that an actor coordinates, oldest first.
pub(super) fn held_by(cx: &Cx, actor: &ActorId) -> Result<Vec<RunId>> {
    BY_COORDINATOR.within(actor).all(cx.tx)
}

pub(super) fn required() -> Error {
    Error::new(Code::RunRequired, "you have no current run")
        .next("towline run-create --objective TEXT")
        .next("Or pick one with --run, from: towline run-list")
}

/// The run to change: `--run`, or else the current one. The caller must coordinate it.
pub(super) fn coordinated(cx: &Cx, caller: &Caller, given: Option<&RunId>) -> Result<RunRecord> {
    let run = match given {
        Some(id) => get(cx, id)?.ok_or_else(|| not_found(id))?,
        None => last_used(cx, caller)?.ok_or_else(required)?,
    };
    access::require_coordinator(caller, &run)?;
    Ok(run)
}

/// The run to read: `--run`, or else the current one, or else the one that the caller works in.
pub(super) fn to_read(cx: &Cx, caller: &Caller, given: Option<&RunId>) -> Result<RunRecord> {
    if let Some(id) = given {
        return visible(cx, caller, id);
    }
    let run = match (current(cx, caller)?, caller.dispatch(cx)?) {
        (None, Some(dispatch)) => get(cx, &dispatch.run)?,
        (current, _) => current,
    };
    run.filter(|run| access::sees_run(caller, run)).ok_or_else(required)
}
