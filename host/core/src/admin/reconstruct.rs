//! Records that are made anew from what the rest of the store says of them.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use towline_proto::HostId;
use towline_proto::agents::AgentLaunch;

use super::scan::{self, select, sound};
use crate::prelude::*;

const LOST: &str = "(This text was damaged in the host's store, and is lost.)";
const NOTHING: &str = "Nothing is lost: it has been made anew from other records.";

pub(crate) struct Sources<'a, 't> {
    pub(crate) tx: &'a Tx<'t>,
    pub(crate) now: Time,
    pub(crate) host: &'a HostId,
    pub(crate) machine: &'a MachineId,
}

/// The number that ends a key.
fn seq_in(key: &str) -> u64 {
    key.rsplit('/').next().and_then(|seq| u64::from_str_radix(seq, 16).ok()).unwrap_or_default()
}

fn part(key: &str, index: usize) -> &str {
    key.split('/').nth(index).unwrap_or_default()
}

impl Sources<'_, '_> {
    /// With what is lost all the same.
    pub(crate) fn stand_in(&self, key: &str) -> Result<Option<(Value, &'static str)>> {
        let (table, id) = key.split_once('/').unwrap_or_default();
        let (made, cost) = match table {
            "message" => (self.message(id)?, "That message's sender and text are lost."),
            "actor" => (
                self.actor(id)?,
                "That chat, terminal or name has lost its settings. A process now counts as restricted.",
            ),
            "run" => (self.run(id)?, "That run has lost its shares and its times, and is open."),
            "task" => (self.task(id)?, "That task has lost its title, its parent and its times."),
            "launch" => {
                (self.launch(id)?, "That process can be stopped, but can no longer make calls as itself.")
            }
            "member" => {
                (self.member(id)?, "That member is shown as a viewer. Their machines keep their rights.")
            }
            "machine" if id == self.machine.as_str() => {
                (self.own_machine()?, "The cap on its workers is lost.")
            }
            "task-spec" | "run-objective" => (Some(json!(LOST)), "That text is lost."),
            "identity" => (Some(self.identity()?), NOTHING),
            "seq" => (Some(self.last_seq()?), NOTHING),
            "unread" => (self.slot(key)?, NOTHING),
            "open" => (self.open(seq_in(key))?, NOTHING),
            "message-delivered" => (Some(json!(self.now)), "The time of that delivery is lost."),
            "run-watch" => (Some(json!({"run": id, "told_of_stall": false})), NOTHING),
            "run-event" => (Some(json!(seq_in(key))), NOTHING),
            "task-dependant" => (Some(json!(part(key, 2))), NOTHING),
            _ if COUNTED.iter().any(|(_, counts)| *counts == table) => (Some(json!({})), NOTHING),
            _ => (self.index_entry(key)?, NOTHING),
        };
        Ok(made.map(|made| (made, cost)))
    }

    /// The key of the last entry of `index` that points to `id`.
    fn entry<K, V: DeserializeOwned + Display>(
        &self,
        index: &Table<K, V>,
        id: &str,
    ) -> Result<Option<String>> {
        Ok(select(self.tx, index, |target| target.to_string() == id)?.pop().map(|(key, _)| key))
    }

    fn last<K, V: DeserializeOwned>(
        &self,
        table: &Table<K, V>,
        fits: impl Fn(&V) -> bool,
    ) -> Result<Option<V>> {
        Ok(select(self.tx, table, fits)?.pop().map(|(_, record)| record))
    }

    fn index_entry(&self, key: &str) -> Result<Option<Value>> {
        let (mut found, link) = (None, Link::MayHave(key.to_owned()));
        scan::walk(self.tx, "", |owner, bytes| {
            let is_its = |it: &Link| *it == link || matches!(it, Link::Entry(entry, _) if entry == key);
            if scan::links(owner, bytes).is_some_and(|links| links.iter().any(is_its)) {
                found = Some(json!(part(owner, 1)));
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn message(&self, id: &str) -> Result<Option<Value>> {
        let Some(place) = self.entry(&MAILBOXES, id)? else { return Ok(None) };
        let (mailbox, unread) = (part(&place, 1), self.last(&UNREAD, |slot| slot.id.as_str() == id)?);
        let run = Some(mailbox).filter(|id| id.starts_with(RunId::PREFIX) && !id.contains('@'));
        Ok(Some(json!({
            "seq": seq_in(&place),
            "mailbox": if run.is_some() { json!({"run": mailbox}) } else { json!({"actor": mailbox}) },
            "message": {
                "id": id, "run_id": run, "from_handle": "towline", "to_handle": mailbox, "subject": LOST, "body": "",
                "type": unread.map_or(MessageType::Status, |slot| slot.kind), "priority": "normal", "read": 0,
                "created_at": self.now, "origin": {"machine": "host", "kind": "host"},
            },
        })))
    }

    fn slot(&self, key: &str) -> Result<Option<Value>> {
        let found = self.last(&MESSAGES, |message| message.seq.0 == seq_in(key))?;
        Ok(found.map(|it| json!({"id": it.id(), "mailbox": it.mailbox, "kind": part(key, 2), "seq": it.seq})))
    }

    fn open(&self, seq: u64) -> Result<Option<Value>> {
        let question =
            self.last(&MESSAGES, |it| it.seq.0 == seq)?.map(|it| PendingItem::Question(it.message.id));
        let gate = self.last(&GATES, |it| it.seq.0 == seq)?.map(|it| PendingItem::Gate(it.gate.id));
        Ok(question.or(gate).map(|item| json!(item)))
    }

    fn latest_dispatch(&self, fits: impl Fn(&DispatchRecord) -> bool) -> Result<Option<DispatchRecord>> {
        Ok(select(self.tx, &DISPATCHES, fits)?.into_iter().map(|(_, it)| it).max_by_key(|it| it.seq))
    }

    fn actor(&self, id: &str) -> Result<Option<Value>> {
        let launches = select(self.tx, &LAUNCHES, |launch| launch.actor.as_str() == id)?;
        let launch = launches.iter().map(|(_, it)| it).max_by_key(|it| (!it.has_ended(), it.ended_at));
        let (actor, machine) = match (id.split_once('@'), id.strip_prefix("session:")) {
            (Some((name, machine)), _) => (Actor::Name(name.parse()?), machine.into()),
            (_, chat) => (
                chat.map_or_else(|| Actor::Terminal(id.into()), |chat| Actor::Chat(chat.into())),
                launch.map(|launch| launch.machine.clone()).unwrap_or_default(),
            ),
        };
        let Some((place, machine)) =
            self.entry(&ACTORS_BY_KIND, id)?.zip(sound(self.tx, &MACHINES, machine)?)
        else {
            return Ok(None);
        };
        let runs = select(self.tx, &RUNS, |run| run.coordinator.as_str() == id && run.closed_at.is_none())?;
        let dispatch = self.latest_dispatch(|it| it.assignee.as_str() == id)?;
        Ok(Some(json!(ActorRecord {
            seq: Seq(seq_in(&place)),
            launch: launch.map(|it| it.id.clone()),
            current_run: runs.into_iter().max_by_key(|(_, run)| run.seq).map(|(_, run)| run.id),
            depth: dispatch.as_ref().map_or(0, |it| it.depth),
            dispatch: dispatch.map(|it| it.id),
            // It may have been a restricted agent.
            agent: launch.map(|_| AgentLaunch {
                name: "unknown".into(),
                restricted: true,
                ..AgentLaunch::default()
            }),
            ..ActorRecord::new(actor, &machine, self.now)
        })))
    }

    fn run(&self, id: &str) -> Result<Option<Value>> {
        let Some(place) = self.entry(&RUNS_BY_COORDINATOR, id)? else { return Ok(None) };
        let coordinator = part(&place, 1);
        let on = self.last(&ACTORS, |actor| actor.id.as_str() == coordinator)?.map(|actor| actor.machine);
        Ok(sound(self.tx, &MACHINES, on.as_ref().unwrap_or(self.machine))?.map(|machine| {
            let name = coordinator.split_once('@').map(|(name, _)| format!("{name}@{}", machine.name));
            json!({
                "id": id, "seq": seq_in(&place), "owner": machine.member, "made_on": machine.id,
                "coordinator": coordinator, "coordinator_handle": name.as_deref().unwrap_or(coordinator),
                "generation": 1, "created_at": self.now, "updated_at": self.now,
            })
        }))
    }

    fn task(&self, id: &str) -> Result<Option<Value>> {
        let Some(place) = self.entry(&TASKS_BY_STATUS, id)? else { return Ok(None) };
        let (id, status) = (TaskId::from(id), part(&place, 2));
        let deps = select(self.tx, &DEPENDANTS, |dependant| *dependant == id)?;
        let gates = select(self.tx, &GATES, |it| it.gate.task_id == id && it.gate.resolution.is_none())?;
        Ok(Some(json!({
            "id": id, "seq": seq_in(&place), "run": part(&place, 1), "status": status,
            "label": one_line(sound(self.tx, &SPECS, &id)?.as_deref().unwrap_or(id.as_str()), 80),
            "held": status == "blocked" && gates.is_empty(),
            "deps": Vec::from_iter(deps.iter().map(|(key, _)| part(key, 1))),
            "pending_gates": Vec::from_iter(gates.iter().map(|(_, it)| &it.gate.id)),
            "dispatch": self.latest_dispatch(|it| it.task == id)?.map(|it| it.id),
            "crashes": 0, "created_at": self.now,
            "completed_at": matches!(status, "completed" | "failed" | "cancelled").then_some(self.now),
        })))
    }

    fn launch(&self, id: &str) -> Result<Option<Value>> {
        let Some(actor) = self.last(&ACTORS, |actor| actor.launch == Some(id.into()))? else {
            return Ok(None);
        };
        Ok(Some(json!({
            "id": id, "actor": actor.id, "machine": actor.machine, "mode": actor.actor.kind(),
            "status": if self.entry(&OPEN_LAUNCHES, id)?.is_some() { "running" } else { "exited" },
            "activity": "unknown", "stop_ordered": false,
        })))
    }

    fn member(&self, id: &str) -> Result<Option<Value>> {
        let (name, age) = (self.entry(&MEMBERS_BY_NAME, id)?, self.entry(&MEMBERS_BY_AGE, id)?);
        Ok(Some(json!({
            "id": id, "seq": age.as_deref().map_or(0, seq_in), "name": name.as_deref().map_or("unknown", |key| part(key, 1)),
            "role": "viewer", "revoked_at": age.is_none().then_some(self.now),
        })))
    }

    fn own_machine(&self) -> Result<Option<Value>> {
        let seq = self.entry(&MACHINES_BY_AGE, self.machine.as_str())?.as_deref().map_or(1, seq_in);
        let entry = self.entry(&MACHINES_BY_NAME, self.machine.as_str())?;
        let name = entry.as_deref().map_or("host", |key| part(key, 1));
        let kind = if name == "host" { "host" } else { "ssh" };
        Ok(Some(json!({
            "id": self.machine, "seq": seq, "name": name, "kind": kind, "member": MemberId::first(), "trusted": true,
            "adding": false,
        })))
    }

    /// After a restore or a move, relays have met a later epoch than the first.
    fn identity(&self) -> Result<Value> {
        let has = |key: String| self.tx.get_bytes(&key).map(|record| record.is_some());
        let epoch = if has(RESTORE.key(Only))? || has(HOSTING.key(Only))? { self.now.millis() } else { 1 };
        Ok(json!({"format": FORMAT, "host": self.host, "epoch": epoch}))
    }

    /// Above every number that a key ends in.
    fn last_seq(&self) -> Result<Value> {
        let mut last = 0;
        for table in [
            EVENTS.name,
            MAILBOXES.name,
            PENDING.name,
            WARNINGS.name,
            ACTORS_BY_KIND.name,
            RUNS_BY_AGE.name,
            TASKS_BY_RUN.name,
            DISPATCHES_BY_AGE.name,
            GATES_OF.name,
            MACHINES_BY_AGE.name,
        ] {
            scan::walk(self.tx, &format!("{table}/"), |key, _| {
                last = seq_in(key).max(last);
                Ok(())
            })?;
        }
        Ok(json!(last + 1000))
    }
}
