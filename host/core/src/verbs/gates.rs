use super::tasks::{WHOLE_RUN, require_idle};
use crate::auth::{Caller, access, lookup};
use crate::calls::Rule;
use crate::prelude::*;
use crate::records::{events, tasks};

impl Rule for GateCreate {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<GateReply> {
        let options = json!(self.options.as_deref().unwrap_or_default()).to_string();
        limits::check("the question", &self.question, limits::BODY)?;
        limits::check("the list of options", &options, limits::BODY)?;
        let (mut task, run) = lookup::coordinated_task(cx, caller, &self.task, None)?;
        run.require_open()?;
        require_idle(&task)?;
        if task.is_settled() {
            let message = format!("{}, so a gate would hold nothing back", task.standing(cx)?);
            return Err(Error::new(Code::InvalidTransition, message));
        }
        let gate = Gate {
            id: GateId::mint(cx.random()),
            run_id: run.id.clone(),
            task_id: task.id.clone(),
            question: self.question.clone(),
            options,
            status: GateStatus::Pending,
            resolution: None,
            resolved_by: None,
            created_at: cx.now,
            resolved_at: None,
        };
        let seq = cx.next_seq()?;
        GATES.put(cx.tx, &gate.id, &GateRecord { seq, gate: gate.clone() });
        GATES_OF.put(cx.tx, In(&run.id, seq), &gate.id);
        GATES_OF.put(cx.tx, In(&task.id, seq), &gate.id);
        PENDING.put(cx.tx, seq, &PendingItem::Gate(gate.id.clone()));
        task.pending_gates.push(gate.id.clone());
        task.save(cx)?;
        let data = json!({"gateId": gate.id, "taskId": task.id});
        events::log(cx, caller, EventKind::GateCreated, Some(&run.id), data)?;
        Ok(GateReply { gate })
    }
}

impl Rule for GateResolve {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<GateReply> {
        limits::check("the resolution", &self.resolution, limits::BODY)?;
        let GateRecord { seq, mut gate } = GATES.get(cx.tx, &self.id)?.ok_or_else(|| {
            let message = format!("there is no gate {}", clipped(self.id.as_str(), 80));
            Error::new(Code::GateNotFound, message).next("towline gate-list")
        })?;
        access::require_steering(caller, &RUNS.linked(cx.tx, &gate.run_id)?, RunRole::Answer)?;
        match &gate.resolution {
            Some(first) if *first == self.resolution => return Ok(GateReply { gate }),
            Some(first) => {
                let by = gate.resolved_by.as_deref().unwrap_or_default();
                let message = format!("{} was already resolved by {by}", gate.id);
                return Err(
                    Error::new(Code::AnswerConflict, message).with("resolution", clipped(first, 1000))
                );
            }
            None => {}
        }
        gate.status = GateStatus::Resolved;
        gate.resolution = Some(self.resolution.clone());
        (gate.resolved_by, gate.resolved_at) = (Some(caller.address.clone()), Some(cx.now));
        GATES.put(cx.tx, &gate.id, &GateRecord { seq, gate: gate.clone() });
        PENDING.delete(cx.tx, seq);
        let mut task = TASKS.linked(cx.tx, &gate.task_id)?;
        task.pending_gates.retain(|pending| *pending != gate.id);
        task.save(cx)?;
        let data = json!({"gateId": gate.id, "taskId": task.id});
        events::log(cx, caller, EventKind::GateResolved, Some(&gate.run_id), data)?;
        Ok(GateReply { gate })
    }
}

impl Rule for GateList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<GateListReply> {
        let (run, range) = match &self.task {
            Some(id) => {
                let task =
                    TASKS.get(cx.tx, id)?.filter(|task| self.run.as_ref().is_none_or(|run| *run == task.run));
                let run = task.and_then(|task| lookup::run(cx, caller, &task.run).ok());
                (run.ok_or_else(|| tasks::not_found(id))?, GATES_OF.within(id))
            }
            None => {
                let run = lookup::run_to_read(cx, caller, self.run.as_ref())?;
                let range = GATES_OF.within(&run.id);
                (run, range)
            }
        };
        let page =
            range.page(cx.tx, Paging::oldest(&self.cursor, self.limit.unwrap_or(WHOLE_RUN))?, |id| {
                let gate = GATES.linked(cx.tx, id)?.gate;
                Ok(self.status.is_none_or(|status| status == gate.status).then_some(gate))
            })?;
        let next_cursor = page.next_cursor();
        Ok(GateListReply { run_id: run.id, count: page.items.len(), next_cursor, gates: page.items })
    }
}
