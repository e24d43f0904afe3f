//! `explain`: where something is and what holds it there. Each fact is shown only to a caller who
//! could also get it from another verb, or who sent the mail that it is about.

mod finding;
mod graph;
mod messages;
mod worker;

use crate::auth::{Caller, access, lookup};
use crate::calls::Rule;
use crate::mail::recipients;
use crate::prelude::*;
use crate::records::dispatches;

impl Rule for Explain {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ExplainReply> {
        // A retry key is any text, so it is tried where an id names nothing.
        match record(cx, caller, &self.id) {
            Err(unknown) if unknown.code != Code::StoreFailed => {
                messages::of_request(cx, caller, &self.id)?.ok_or(unknown)
            }
            found => found,
        }
    }
}

fn record(cx: &Cx, caller: &Caller, id: &str) -> Result<ExplainReply> {
    let id = id.strip_prefix("run:").or(id.strip_prefix("dispatch:")).unwrap_or(id);
    let unknown = |code, what| Error::new(code, format!("no {what} {} is in view", clipped(id, 80)));
    match id.split_inclusive('_').next().unwrap_or_default() {
        MessageId::PREFIX => messages::of_message(cx, caller, &id.into())?
            .ok_or_else(|| unknown(Code::MessageNotFound, "message").next("towline inbox")),
        TaskId::PREFIX => graph::of_task(cx, caller, &id.into()),
        RunId::PREFIX => graph::of_run(cx, caller, &lookup::run(cx, caller, &id.into())?),
        DispatchId::PREFIX => worker::of_dispatch(cx, caller, &lookup::dispatch(cx, caller, &id.into())?),
        GateId::PREFIX => match GATES.get(cx.tx, GateId::from(id))?.map(|record| record.gate) {
            Some(gate) if access::sees_run(caller, &RUNS.linked(cx.tx, &gate.run_id)?) => {
                graph::of_task(cx, caller, &gate.task_id)
            }
            _ => Err(unknown(Code::GateNotFound, "gate").next("towline gate-list")),
        },
        _ if matches!(id.parse(), Ok(Address::Chat(_) | Address::Terminal(_))) => {
            let actor = recipients::find(cx, caller, id).ok();
            match actor.map(|actor| dispatches::latest(cx, &actor)).transpose()?.flatten() {
                Some(dispatch) if access::sees_dispatch(cx, caller, &dispatch)? => {
                    worker::of_dispatch(cx, caller, &dispatch)
                }
                _ => Err(unknown(Code::DispatchNotFound, "worker").next("towline worker-list")),
            }
        }
        _ => Err(unknown(Code::RequestNotFound, "request")
            .next("If it was queued on another machine, ask there")
            .next("Or give the id of a message, task, dispatch, gate or run")),
    }
}
