//! Records that are made anew from what the rest of the store says of them.

use serde_json::{Value, json};
use towline_proto::{Actor, HostId, MachineId, Result, Time};

use crate::access::MemberId;
use crate::layout::{self, COUNTED, POINTS, record, select, spell};
use crate::tx::Tx;

const LOST: &str = "(This text was damaged in the host's store, and is lost.)";
const NOTHING: &str = "Nothing is lost: it has been made anew from other records.";

pub(super) struct Sources<'a, 't> {
    pub(super) tx: &'a Tx<'t>,
    pub(super) now: Time,
    pub(super) host: &'a HostId,
    pub(super) machine: &'a MachineId,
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
    pub(super) fn stand_in(&self, key: &str) -> Result<Option<(Value, &'static str)>> {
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
            "actor-name" => (Some(json!(id.replace('/', "@"))), NOTHING),
            _ if COUNTED.iter().any(|(_, counts)| *counts == table) => (Some(json!({})), NOTHING),
            _ => (self.index_entry(table, key)?, NOTHING),
        };
        Ok(made.map(|made| (made, cost)))
    }

    fn index_entry(&self, index: &str, key: &str) -> Result<Option<Value>> {
        let Some((_, table, ending)) = POINTS.iter().find(|it| it.0 == index && !it.2.is_empty()) else {
            return Ok(None);
        };
        let fits = |_: &str, record: &Value| {
            spell(ending, record).is_some_and(|it| key.ends_with(&format!("/{it}")))
        };
        Ok(select(self.tx, table, fits)?.pop().map(|(key, _)| json!(key[table.len() + 1..])))
    }

    /// The key of the last entry of `index` that points to `id`.
    fn entry(&self, index: &str, id: &str) -> Result<Option<String>> {
        Ok(select(self.tx, index, |_, target| target == id)?.pop().map(|(key, _)| key))
    }

    fn message(&self, id: &str) -> Result<Option<Value>> {
        let Some(place) = self.entry("mailbox", id)? else { return Ok(None) };
        let (mailbox, unread) =
            (part(&place, 1), select(self.tx, "unread", |_, slot| slot["id"] == id)?.pop());
        let run =
            Some(mailbox).filter(|id| id.starts_with(towline_proto::RunId::PREFIX) && !id.contains('@'));
        Ok(Some(json!({
            "seq": seq_in(&place),
            "mailbox": if run.is_some() { json!({"run": mailbox}) } else { json!({"actor": mailbox}) },
            "message": {
                "id": id, "run_id": run, "from_handle": "towline", "to_handle": mailbox, "subject": LOST, "body": "",
                "type": unread.map_or(json!("status"), |(_, slot)| slot["kind"].clone()), "priority": "normal", "read": 0,
                "created_at": self.now, "origin": {"machine": "host", "kind": "host"},
            },
        })))
    }

    fn slot(&self, key: &str) -> Result<Option<Value>> {
        let found = select(self.tx, "message", |_, message| message["seq"] == seq_in(key))?.pop();
        Ok(found.map(|(_, it)| {
            json!({"id": it["message"]["id"], "mailbox": it["mailbox"], "kind": part(key, 2), "seq": it["seq"]})
        }))
    }

    fn open(&self, seq: u64) -> Result<Option<Value>> {
        let find = |table| Ok(select(self.tx, table, |_, it| it["seq"] == seq)?.pop().map(|(_, it)| it));
        let gate: Result<_> = find("gate");
        let question = find("message")?.map(|it| json!({"question": it["message"]["id"]}));
        Ok(question.or(gate?.map(|it| json!({"gate": it["gate"]["id"]}))))
    }

    fn actor(&self, id: &str) -> Result<Option<Value>> {
        let launches = select(self.tx, "launch", |_, launch| launch["actor"] == id)?;
        let launch = launches
            .iter()
            .map(|(_, it)| it)
            .max_by_key(|it| (it["status"] != "exited", it["ended_at"].as_str()));
        let (actor, machine) = match (id.split_once('@'), id.strip_prefix("session:")) {
            (Some((name, machine)), _) => (Actor::Name(name.parse()?), Some(machine)),
            (_, chat) => (
                chat.map_or_else(|| Actor::Terminal(id.into()), |chat| Actor::Chat(chat.into())),
                launch.and_then(|launch| launch["machine"].as_str()),
            ),
        };
        let machine = record(self.tx, &format!("machine/{}", machine.unwrap_or_default()))?;
        let Some(place) = self.entry("actor-kind", id)?.filter(|_| !machine.is_null()) else {
            return Ok(None);
        };
        let latest = |table, field: &str| -> Result<_> {
            let all = select(self.tx, table, |_, it| it[field] == id && it["closed_at"].is_null())?;
            Ok(all.into_iter().map(|(_, it)| it).max_by_key(|it| it["seq"].as_u64()).unwrap_or_default())
        };
        let (run, dispatch) = (latest("run", "coordinator")?, latest("dispatch", "assignee")?);
        // It may have been a restricted agent.
        let agent = launch.map(|_| json!({"name": "unknown", "restricted": true}));
        Ok(Some(json!({
            "id": id, "seq": seq_in(&place), "actor": actor, "machine": machine["id"], "machine_name": machine["name"],
            "made_from": machine["id"], "created_at": self.now, "launch": launch.map(|it| &it["id"]),
            "current_run": run["id"], "dispatch": dispatch["id"], "depth": dispatch["depth"].as_u64().unwrap_or_default(),
            "started_as_worker": false, "agent": agent,
        })))
    }

    fn run(&self, id: &str) -> Result<Option<Value>> {
        let Some(place) = self.entry("run-coordinator", id)? else { return Ok(None) };
        let coordinator = record(self.tx, &format!("actor/{}", part(&place, 1)))?;
        let machine = record(
            self.tx,
            &format!("machine/{}", coordinator["machine"].as_str().unwrap_or(self.machine.as_str())),
        )?;
        let name = part(&place, 1)
            .split_once('@')
            .map(|(name, _)| format!("{name}@{}", machine["name"].as_str().unwrap_or_default()));
        Ok((!machine.is_null()).then(|| {
            json!({
                "id": id, "seq": seq_in(&place), "owner": machine["member"], "made_on": machine["id"],
                "coordinator": part(&place, 1), "coordinator_handle": name.as_deref().unwrap_or(part(&place, 1)),
                "generation": 1, "created_at": self.now, "updated_at": self.now,
            })
        }))
    }

    fn task(&self, id: &str) -> Result<Option<Value>> {
        let Some(place) = self.entry("run-task-status", id)? else { return Ok(None) };
        let status = part(&place, 2);
        let deps = select(self.tx, "task-dependant", |_, dependant| dependant == id)?;
        let gates = select(self.tx, "gate", |_, it| {
            it["gate"]["task_id"] == id && it["gate"]["status"] == "pending"
        })?;
        let dispatches = select(self.tx, "dispatch", |_, dispatch| dispatch["task"] == id)?;
        let spec = record(self.tx, &format!("task-spec/{id}"))?;
        Ok(Some(json!({
            "id": id, "seq": seq_in(&place), "run": part(&place, 1), "status": status,
            "label": crate::scope::one_line(spec.as_str().unwrap_or(id), 80),
            "held": status == "blocked" && gates.is_empty(),
            "deps": Vec::from_iter(deps.iter().map(|(key, _)| part(key, 1))),
            "pending_gates": Vec::from_iter(gates.iter().map(|(key, _)| part(key, 1))),
            "dispatch": dispatches.iter().max_by_key(|(_, it)| it["seq"].as_u64()).map(|(_, it)| &it["id"]),
            "crashes": 0, "created_at": self.now,
            "completed_at": matches!(status, "completed" | "failed" | "cancelled").then_some(self.now),
        })))
    }

    fn launch(&self, id: &str) -> Result<Option<Value>> {
        let Some((_, actor)) = select(self.tx, "actor", |_, actor| actor["launch"] == id)?.pop() else {
            return Ok(None);
        };
        let is_chat = actor["id"].as_str().is_some_and(|id| id.starts_with("session:"));
        Ok(Some(json!({
            "id": id, "actor": actor["id"], "machine": actor["machine"], "mode": if is_chat { "chat" } else { "terminal" },
            "status": if self.entry("launch-open", id)?.is_some() { "running" } else { "exited" },
            "activity": "unknown", "stop_ordered": false,
        })))
    }

    fn member(&self, id: &str) -> Result<Option<Value>> {
        let (name, age) = (self.entry("member-name", id)?, self.entry("member-age", id)?);
        Ok(Some(json!({
            "id": id, "seq": age.as_deref().map_or(0, seq_in), "name": name.as_deref().map_or("unknown", |key| part(key, 1)),
            "role": "viewer", "revoked_at": age.is_none().then_some(self.now),
        })))
    }

    fn own_machine(&self) -> Result<Option<Value>> {
        let seq = self.entry("machine-age", self.machine.as_str())?.as_deref().map_or(1, seq_in);
        Ok(Some(json!({
            "id": self.machine, "seq": seq, "name": "host", "kind": "host", "member": MemberId::first(), "trusted": true,
            "adding": false,
        })))
    }

    /// After a restore, relays have met an epoch from the clock.
    fn identity(&self) -> Result<Value> {
        let epoch = if self.tx.get_bytes("restore/")?.is_some() { self.now.millis() } else { 1 };
        Ok(json!({"format": crate::FORMAT, "host": self.host, "epoch": epoch}))
    }

    /// Above every number that a key ends in.
    fn last_seq(&self) -> Result<Value> {
        let mut last = 0;
        for table in [
            "event",
            "mailbox",
            "open",
            "warning",
            "actor-kind",
            "run-age",
            "run-task",
            "worker",
            "gate-of",
            "machine-age",
        ] {
            layout::walk(self.tx, &format!("{table}/"), |key, _| {
                last = seq_in(key).max(last);
                Ok(())
            })?;
        }
        Ok(json!(last + 1000))
    }
}
