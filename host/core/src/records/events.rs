//! The event log: who did what from where. It holds ids, never the text of mail or specs.

use crate::prelude::*;

/// What followers wait on.
pub(crate) const TOPIC: &str = "events";

impl EventRecord {
    pub(crate) fn delete(&self, cx: &mut Cx) {
        let seq = Seq(self.event.seq);
        EVENTS.delete(cx.tx, seq);
        if let Some(run) = &self.event.run_id {
            EVENTS_BY_RUN.delete(cx.tx, In(run, seq));
        }
    }
}

/// Who caused a change: a caller, or a machine reporting what it saw.
pub(crate) struct Cause<'a> {
    pub(crate) machine: &'a MachineRecord,
    pub(crate) origin: Origin,
    pub(crate) actor: Option<&'a str>,
}

impl<'a> From<&'a MachineRecord> for Cause<'a> {
    fn from(machine: &'a MachineRecord) -> Self {
        Self { machine, origin: machine.origin(), actor: None }
    }
}

pub(crate) fn log<'a>(
    cx: &mut Cx,
    cause: impl Into<Cause<'a>>,
    kind: EventKind,
    run: Option<&RunId>,
    data: Value,
) -> Result<()> {
    let Cause { machine, origin, actor } = cause.into();
    let seq = cx.next_seq()?;
    let data = if let Value::Object(fields) = data { fields } else { Default::default() };
    let actor = actor.map(String::from);
    let event = LogEvent {
        seq: seq.0,
        kind: kind.word(),
        actor,
        origin,
        member: None,
        at: cx.now,
        run_id: run.cloned(),
        data,
    };
    let record = EventRecord { event, machine: machine.id.clone(), member: machine.member.clone() };
    EVENTS.put(cx.tx, seq, &record);
    if let Some(run) = run {
        EVENTS_BY_RUN.put(cx.tx, In(run, seq), &seq);
    }
    cx.changed(TOPIC);
    Ok(())
}

pub(crate) fn of_machine(cx: &mut Cx, machine: &MachineRecord, kind: EventKind, data: Value) -> Result<()> {
    log(cx, machine, kind, None, data)
}

pub(crate) fn refusal(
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
    log(cx, Cause { machine, origin, actor }, EventKind::CallRefused, None, data)
}
