//! Starting a task again with the settings that it had: `revise`, `retry`, and the repair of a landing.

use towline_proto::git::default_base;

use super::queue;
use crate::auth::{Caller, lookup};
use crate::prelude::*;
use crate::records::{dispatches, events, landings};
use crate::transfer::repos;
use crate::workers::recorded::{self, Variables};
use crate::workers::{continuing, fallback, launching, workplace};

/// Those of its last start. `call` has only the names of its variables.
pub(crate) fn settings(cx: &Cx, caller: &Caller, task: &TaskRecord, again: Again) -> Result<Launching> {
    let all = dispatches::of_task(cx, &task.id)?;
    let start = STARTS.get(cx.tx, &task.id)?.filter(|_| all.last().is_none_or(|last| last.unattended));
    let (mut how, mut machines) = match (start, all.last()) {
        (Some(StartRecord { mut launching, asker, machines, .. }), _) => {
            launching.own.take_if(|_| asker.machine != caller.machine.id);
            (launching, Vec::from_iter(machines.into_iter().map(|it| it.name.to_string())))
        }
        (None, Some(last)) => (as_requested(cx, last, &all)?, vec![last.machine_name.to_string()]),
        (None, None) => {
            return Err(Error::new(
                Code::TaskNotStartable,
                format!("{} has never been started", task.name()),
            )
            .next(format!("towline worker-start --task {} --agent ID --worktree new-child", task.id)));
        }
    };
    if let Some(last) = workplace::latest(cx, &task.id)?.filter(|_| again != Again::Fresh) {
        machines = vec![last.dispatch.machine_name.to_string()];
    }
    if let Some(repo) = repos::of_task(cx, &task.id)?.filter(|_| how.call.verify_is_default) {
        how.call.verify = repo.defaults.verify;
        how.call.verify_timeout_ms.take_if(|_| how.call.verify.is_none());
    }
    (how.call.on, how.again) = (Some(machines.join(",")), Some(again));
    if how.call.makes_worktree() && how.call.repo.is_none() {
        let is_child = how.call.worktree.as_deref() == Some("new-child");
        how.call.base_branch.get_or_insert_with(|| default_base(is_child).into());
    }
    Ok(how)
}

/// For a worker that was started by hand.
fn as_requested(cx: &Cx, last: &DispatchRecord, all: &[DispatchRecord]) -> Result<Launching> {
    let LaunchSettings { mode, agent, model, effort, permissions, fallback, command, env, .. } =
        last.requested.clone();
    let agent = agent.or(ACTORS.get(cx.tx, &last.assignee)?.and_then(|actor| Some(actor.agent?.name)));
    if agent.is_none() && command.is_empty() {
        let message = format!("Towline did not start {}, and so cannot start it again", last.assignee_handle);
        return Err(Error::new(Code::TaskNotStartable, message)
            .next(format!("towline send --to dispatch:{} --subject TEXT", last.id)));
    }
    let placed = all.iter().rfind(|it| it.worktree.is_some()).unwrap_or(last);
    let flag = |name: &str| Some(placed.placement.chunks(2).find(|pair| pair[0] == name)?.get(1)?.clone());
    let call = WorkerStart {
        mode,
        agent,
        model,
        effort,
        permissions,
        fallback: (!fallback.is_empty()).then_some(towline_proto::List(fallback)),
        command,
        env,
        report_exit: last.report_exit,
        verify: last.verify.as_ref().map(|it| it.command.clone()),
        verify_timeout_ms: last.verify.as_ref().map(|it| it.timeout_ms),
        verify_is_default: last.verify.as_ref().is_some_and(|it| it.is_default),
        cwd: flag("--cwd"),
        worktree: flag("--worktree"),
        name: flag("--name"),
        base_branch: flag("--base-branch"),
        setup: flag("--setup").and_then(|word| word.parse().ok()),
        ..WorkerStart::default()
    };
    Ok(Launching::new(call, None, false))
}

/// The task's run, if the caller may change what becomes of the task, and that is not decided yet.
pub(crate) fn require_changeable(cx: &Cx, caller: &Caller, task: &TaskRecord) -> Result<RunRecord> {
    let (run, name) = (lookup::steered_run(cx, caller, task)?, task.name());
    match (task.landed(), landings::is_final(cx, task)?) {
        (_, false) => Ok(run),
        (Some(_), _) => {
            Err(Error::new(Code::InvalidTransition, format!("{name} has landed")).next("towline do PROMPT"))
        }
        (None, _) => {
            Err(Error::new(Code::InvalidTransition, format!("{name} is being landed at this moment"))
                .next(format!("towline wait {name}")))
        }
    }
}

/// Adds to what the task's worker is told, from the next report on.
pub(crate) fn add_feedback(cx: &mut Cx, task: &TaskRecord, text: String, is_repair: bool) -> Result<()> {
    let mut all = FEEDBACK.get(cx.tx, &task.id)?.unwrap_or_default();
    all.retain(|earlier| !(is_repair && earlier.is_repair));
    all.push(Feedback { round: task.rounds + 1, text, is_repair });
    limits::check(
        "all the feedback on one task",
        &String::from_iter(all.iter().map(|it| it.text.as_str())),
        limits::BODY,
    )?;
    FEEDBACK.put(cx.tx, &task.id, &all);
    Ok(())
}

/// Ends the task's present worker unless that is to go on, and records the next start. `env` is from `--env`.
pub(crate) fn start(
    cx: &mut Cx,
    caller: &Caller,
    id: &TaskId,
    mut how: Launching,
    env: &[String],
) -> Result<()> {
    let task = TASKS.linked(cx.tx, id)?;
    require_changeable(cx, caller, &task)?.require_open()?;
    if let Some(of) = &task.reviews {
        let message = format!("{} is a review, which has only one round", task.name());
        return Err(Error::new(Code::InvalidTransition, message).next(format!("towline review {}", of.task)));
    }
    how.call.env.retain(|name| env.iter().all(|pair| variable_name(pair) != name));
    how.call.env = [&cx.memory::<Variables>().require(&task, &how.call.env)?, env].concat();
    let program = launching::program(cx, caller, how.call.agent_flags(), &how.call.command)?;
    launching::admit(cx, caller, &program, &how.call.env)?;
    let machines = recorded::named_machines(cx, caller, &how.call)?;

    if let Some(mut last) = dispatches::of_task(cx, id)?.pop() {
        let next = fallback::with_agent(cx, &how.call, how.agents.first)?;
        let agent =
            continuing::same_agent(cx, &last, &next)?.filter(|_| how.again == Some(Again::Conversation));
        if last.is_active() || agent.is_none_or(|agent| agent.actor.kind() != ActorKind::Chat) {
            last.dismiss(cx, caller, Move::Held)?;
        }
    }
    if how.again == Some(Again::Fresh) {
        let kept = FEEDBACK.get(cx.tx, id)?.into_iter().flatten().filter(|it| !it.is_repair);
        FEEDBACK.put(cx.tx, id, &kept.collect());
    }
    let mut task = TaskRecord { crashes: 0, ..TASKS.linked(cx.tx, id)? };
    let was_finished = task.phase != Phase::Open;
    task.move_to(cx, Move::Open)?;
    if was_finished {
        task.rename(cx, &task.name.clone())?;
    }
    // The values that it had stay where they are.
    drop(queue::record(cx, caller, &task, how, &machines)?);
    events::log(
        cx,
        caller,
        EventKind::TaskRestarted,
        Some(&task.run),
        json!({"taskId": id, "round": task.rounds + 1}),
    )?;
    cx.memory_mut::<Variables>().add(id, env);
    Ok(())
}
