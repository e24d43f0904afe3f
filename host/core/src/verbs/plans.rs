//! `plan apply`: a whole graph in one commit, made by the same rules as its single steps.

use std::collections::BTreeMap;

use towline_proto::List;

use crate::auth::{Caller, access, lookup};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::landing;
use crate::prelude::*;
use crate::records::{events, tasks};
use crate::scheduler::queue;
use crate::work::plan_file::{Gate, Plan, Task};
use crate::work::{coordination, plans, task_graph};
use crate::workers::{environments, recorded, reviews};

impl Flow for PlanApply {
    fn effect(&self) -> Effect {
        if self.dry_run { Effect::Read } else { Effect::Change }
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let mut plan = Plan::parse(&self.plan)?;
        for start in plan.tasks.iter_mut().filter_map(|task| task.start.as_mut()) {
            start.env.retain(|own| self.env.iter().all(|given| variable_name(given) != variable_name(own)));
            start.env.extend_from_slice(&self.env);
        }
        let existing = existing_run(self, cx, caller, &plan)?;
        let mut checkouts = Checkouts::recall(progress, wakeup);
        for task in &plan.tasks {
            let Some(start) = &task.start else { continue };
            recorded::machines(cx, caller, start).map_err(|error| task.blame(error))?;
            if let Some(asking) = checkouts.ask_for(cx, caller, start).map_err(|error| task.blame(error))? {
                return Ok(asking);
            }
        }

        let run_id = existing.as_ref().map(|run| run.id.clone());
        let mut run = existing.map_or_else(|| coordination::create(cx, caller, &plan.objective), Ok)?;
        run.bind(cx, caller)?;
        plans::bind(cx, caller, &plan.name, &run.id)?;
        let applied = plans::applied(cx, &run.id, &plan.name)?.into_iter().map(|it| (it.name.clone(), it));
        let (mut earlier, mut ids) = (BTreeMap::from_iter(applied), BTreeMap::new());
        let mut reply = PlanReply {
            name: plan.name.clone(),
            run_id: if self.dry_run { run_id } else { Some(run.id.clone()) },
            dry_run: self.dry_run,
            tasks: Vec::new(),
            warnings: Vec::new(),
        };
        let mut values = Vec::new();
        for task in &plan.tasks {
            let deps = task.deps.iter().filter_map(|dep| ids.get(dep).cloned()).collect();
            let mut step = Applying { caller, run: &run, task, warnings: &mut reply.warnings };
            let (record, applied, change) =
                step.apply(cx, earlier.remove(&task.name), deps).map_err(|error| task.blame(error))?;
            applied.save(cx, &run.id, &plan.name);
            match &task.start {
                _ if record.status == TaskStatus::Completed => {}
                Some(start) => values.push(
                    checkouts
                        .record(cx, caller, &record, start.clone(), true)
                        .map_err(|it| task.blame(it))?,
                ),
                None => queue::forget(cx, &record.id)?,
            }
            follow_land_setting(cx, caller, &record, task).map_err(|error| task.blame(error))?;
            follow_reviewer(cx, caller, &record, task.reviewer.as_ref())
                .map_err(|error| task.blame(error))?;
            reply.tasks.push(PlannedTask {
                name: task.name.clone(),
                task_id: (!self.dry_run || change != PlanChange::Added).then(|| record.id.clone()),
                change,
                status: record.status,
                deps: task.deps.clone(),
                gates: task.gates.iter().map(|gate| gate.question.clone()).collect(),
                on: match &task.start {
                    Some(start) => {
                        recorded::machines(cx, caller, start)?.into_iter().map(|it| it.name).collect()
                    }
                    None => Vec::new(),
                },
                agent: task.start.as_ref().and_then(|start| start.agent.clone()),
                command: task.start.as_ref().map(|start| start.command.clone()).unwrap_or_default(),
            });
            ids.insert(task.name.clone(), record.id);
        }
        for PlanTask { name, task, .. } in earlier.into_values() {
            if !TASKS.linked(cx.tx, &task)?.is_settled() {
                let message = format!(
                    "{name} is no longer in the plan, but stays in the run. To drop it: towline task-update --id {task} --status cancelled"
                );
                reply.warnings.push(Warning { code: "task_not_in_plan".into(), message });
            }
        }
        events::log(cx, caller, EventKind::PlanApplied, Some(&run.id), json!({"plan": plan.name}))?;
        environments::decline(cx, caller)?;
        // Having done it all, a dry run refuses exactly what the real one would.
        if self.dry_run {
            cx.discard();
        } else {
            values.into_iter().for_each(|values| values.keep(cx, &self.env));
        }
        Ok(Step::Done(reply))
    }
}

fn follow_land_setting(cx: &mut Cx, caller: &Caller, task: &TaskRecord, planned: &Task) -> Result<()> {
    match LANDINGS.get(cx.tx, &task.id)? {
        _ if planned.lands && task.status != TaskStatus::Cancelled && task.fate.is_none() => {
            landing::queue::ask_standing(cx, caller, task, planned.pr)
        }
        Some(earlier) if earlier.stage == LandingStage::Waiting && !earlier.is_published() => {
            landing::queue::forget(cx, &task.id)
        }
        _ => Ok(()),
    }
}

/// A plan with none leaves the task's as it is.
fn follow_reviewer(cx: &mut Cx, caller: &Caller, task: &TaskRecord, agent: Option<&String>) -> Result<()> {
    let review = reviews::of(cx, &task.id)?;
    let Some(agent) = agent.filter(|it| review.agent.as_ref() != Some(it)) else { return Ok(()) };
    landing::reviewing::require_reviewer(cx, agent)?;
    if review.agent.clone().or(reviews::usual_agent(cx, &task.id)?).is_some_and(|it| it != *agent) {
        access::require_at_keyboard(caller, "change a task's reviewer")?;
    }
    ReviewRecord { agent: Some(agent.clone()), ..review }.save(cx, task)
}

fn existing_run(call: &PlanApply, cx: &Cx, caller: &Caller, plan: &Plan) -> Result<Option<RunRecord>> {
    let id = match &call.run {
        Some(id) => Some(id.clone()),
        None => plans::open_run(cx, caller, &plan.name)?.map(|run| run.id),
    };
    let Some(id) = id else {
        let Some(current) = lookup::current_run(cx, caller)? else { return Ok(None) };
        return Ok(
            (current.closed_at.is_none() && tasks::counts(cx, &current.id)?.is_empty()).then_some(current)
        );
    };
    let run = lookup::coordinated_run(cx, caller, Some(&id)).map_err(|error| match error.code {
        Code::ConsumerFenced if call.run.is_none() => error
            .next(format!("The plan {} is open in that run. For a run of your own, rename it", plan.name)),
        _ => error,
    })?;
    run.require_open()?;
    Ok(Some(run))
}

/// One task of a plan, on its way into a run.
struct Applying<'a> {
    caller: &'a Caller,
    run: &'a RunRecord,
    task: &'a Task,
    warnings: &'a mut Vec<Warning>,
}

impl Applying<'_> {
    fn apply(
        &mut self,
        cx: &mut Cx,
        earlier: Option<PlanTask>,
        deps: Vec<TaskId>,
    ) -> Result<(TaskRecord, PlanTask, PlanChange)> {
        let Task { name, title, spec, start, .. } = self.task;
        let work = digest(&[title, spec, &json!(self.task.deps).to_string()]);
        // A digest of a short secret would give it away.
        let settings = start.clone().map(|start| WorkerStart { env: Vec::new(), ..start }.body());
        let settings = settings.as_ref().map_or("", |body| body.as_str());
        let more =
            [self.task.lands.then_some("land"), self.task.pr.then_some("pr"), self.task.reviewer.as_deref()];
        let settings = digest(&Vec::from_iter([settings].into_iter().chain(more.into_iter().flatten())));
        let Some(mut applied) = earlier else {
            let new = TaskCreate {
                spec: spec.clone(),
                task_title: Some(title.clone()),
                display_name: Some(name.clone()),
                deps: Some(List(deps)),
                ..TaskCreate::default()
            };
            let task = task_graph::create(cx, self.caller, self.run, &new)?;
            self.add_gates(cx, &task.id, &self.task.gates.iter().collect::<Vec<_>>())?;
            let applied = PlanTask { name: name.clone(), task: task.id, work, settings };
            return Ok((TASKS.linked(cx.tx, &applied.task)?, applied, PlanChange::Added));
        };

        let mut task = TASKS.linked(cx.tx, &applied.task)?;
        let (status, asked) = (task.status, task.gates(cx)?);
        let gates =
            self.task.gates.iter().filter(|it| asked.iter().all(|old| old.gate.question != it.question));
        let gates: Vec<_> = gates.collect();
        let has_begun = matches!(status, TaskStatus::Dispatched | TaskStatus::Completed);
        let mut changed = status != TaskStatus::Completed && applied.settings != settings;
        if changed {
            applied.settings = settings;
        }
        if applied.work != work && !has_begun {
            task.set_title(title)?;
            task.set_spec(cx, spec)?;
            task.set_deps(cx, &deps)?;
            task.save(cx)?;
            (applied.work, changed) = (work.clone(), true);
        }
        let takes_gates = !has_begun && !task.is_settled();
        if takes_gates {
            self.add_gates(cx, &task.id, &gates)?;
            changed |= !gates.is_empty();
        }
        if applied.work != work || !(takes_gates || gates.is_empty()) {
            let message = format!("{name} is already {status}, so the plan's changes to it were left out");
            self.warnings.push(Warning { code: "task_already_started".into(), message });
        }
        let change = if changed { PlanChange::Updated } else { PlanChange::Unchanged };
        Ok((TASKS.linked(cx.tx, &applied.task)?, applied, change))
    }

    fn add_gates(&self, cx: &mut Cx, task: &TaskId, gates: &[&Gate]) -> Result<()> {
        for Gate { question, options } in gates {
            let options = Some(List(options.clone()));
            GateCreate { task: task.clone(), question: question.clone(), options }.apply(cx, self.caller)?;
        }
        Ok(())
    }
}
