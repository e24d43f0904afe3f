//! The event log: who did what from where. It holds ids, never the text of mail or specs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_proto::records::LogEvent;
use towline_proto::{Error, MachineId, Origin, Result, RunId};

use super::access::{self, MemberId};
use super::caller::Caller;
use super::machines::MachineRecord;
use super::scope::{Cx, clipped};
use super::table::{In, Range, Seq, Table};
use super::{members, runs};

const EVENTS: Table<EventRecord> = Table::new("event");
const BY_RUN: Table<Seq> = Table::new("run-event");

/// How the kinds begin that an admin sees of every member: who came, went and was refused.
const AUDITED: [&str; 7] = ["call_refused", "host_", "link_", "machine_", "reset", "stamp_", "team_"];

/// What followers wait on.
pub(super) const TOPIC: &str = "events";

#[derive(Serialize, Deserialize)]
pub(super) struct EventRecord {
    pub(super) event: LogEvent,
    machine: MachineId,
    member: MemberId,
}

impl EventRecord {
    pub(super) fn delete(&self, cx: &mut Cx) {
        let seq = Seq(self.event.seq);
        EVENTS.delete(cx.tx, seq);
        if let Some(run) = &self.event.run_id {
            BY_RUN.delete(cx.tx, In(run, seq));
        }
    }

    /// As much of it as the caller may see.
    pub(super) fn shown_to(self, cx: &Cx, caller: &Caller) -> Result<Option<LogEvent>> {
        let Self { mut event, machine, member } = self;
        let run = event.run_id.as_ref().map(|id| runs::get(cx, id)).transpose()?.flatten();
        let in_view = machine == caller.machine.id
            || run.map_or_else(|| access::acts_for(caller, &member), |run| access::sees_run(caller, &run));
        if !in_view {
            if !access::is_admin(caller) || !AUDITED.iter().any(|kind| event.kind.starts_with(kind)) {
                return Ok(None);
            }
            // A refusal's text may name what is private to its member.
            if event.kind == "call_refused" {
                event.data.shift_remove("message");
            }
        }
        Ok(Some(LogEvent { member: Some(members::linked(cx, &member)?.name), ..event }))
    }
}

/// Who caused a change: a caller, or a machine reporting what it saw.
pub(super) struct Cause<'a> {
    pub(super) machine: &'a MachineRecord,
    pub(super) origin: Origin,
    pub(super) actor: Option<&'a str>,
}

impl<'a> From<&'a Caller> for Cause<'a> {
    fn from(caller: &'a Caller) -> Self {
        Self { machine: &caller.machine, origin: caller.origin.clone(), actor: Some(&caller.address) }
    }
}

impl<'a> From<&'a MachineRecord> for Cause<'a> {
    fn from(machine: &'a MachineRecord) -> Self {
        Self { machine, origin: machine.origin(), actor: None }
    }
}

pub(super) fn log<'a>(
    cx: &mut Cx,
    cause: impl Into<Cause<'a>>,
    kind: &str,
    run: Option<&RunId>,
    data: Value,
) -> Result<()> {
    let Cause { machine, origin, actor } = cause.into();
    let seq = cx.next_seq()?;
    let data = if let Value::Object(fields) = data { fields } else { Default::default() };
    let actor = actor.map(String::from);
    let event = LogEvent {
        seq: seq.0,
        kind: kind.into(),
        actor,
        origin,
        member: None,
        at: cx.now,
        run_id: run.cloned(),
        data,
    };
    EVENTS.put(
        cx.tx,
        seq,
        &EventRecord { event, machine: machine.id.clone(), member: machine.member.clone() },
    );
    if let Some(run) = run {
        BY_RUN.put(cx.tx, In(run, seq), &seq);
    }
    cx.changed(TOPIC);
    Ok(())
}

pub(super) fn of_machine(cx: &mut Cx, machine: &MachineRecord, kind: &str, data: Value) -> Result<()> {
    log(cx, machine, kind, None, data)
}

pub(super) fn refusal(
    cx: &mut Cx,
    machine: &MachineRecord,
    origin: Origin,
    actor: Option<&str>,
    verb: &str,
    error: &Error,
) -> Result<()> {
    // Waiters call again and again through an outage; that is no refusal.
    if error.code == towline_proto::Code::LinkDown {
        return Ok(());
    }
    let data =
        json!({"verb": clipped(verb, 60), "code": error.code, "message": clipped(&error.message, 500)});
    log(cx, Cause { machine, origin, actor }, "call_refused", None, data)
}

pub(super) fn all() -> Range<EventRecord> {
    EVENTS.whole()
}

pub(super) fn of_run(run: &RunId) -> Range<Seq> {
    BY_RUN.within(run)
}

pub(super) fn get(cx: &Cx, seq: Seq) -> Result<Option<EventRecord>> {
    EVENTS.get(cx.tx, seq)
}
