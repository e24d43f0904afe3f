//! `do`: one call from a prompt to a worker, with the repository's defaults.

use towline_proto::git::{Checkout, Uncommitted, default_base};
use towline_proto::work::{Answer, Query};

use super::starting::{await_start, earlier_try};
use super::when_ready;
use crate::auth::{Caller, access, agents, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::landing::queue as landing_queue;
use crate::prelude::*;
use crate::records::links;
use crate::work::{coordination, names, task_graph};
use crate::workers::placement::search;
use crate::workers::{environments, recorded, start};

impl Flow for Do {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if let Some(step) = earlier_try(cx, caller, progress, &wakeup, self.timeout_ms)? {
            return Ok(step);
        }
        let mut call = as_start(self)?;
        let (own, installed) = match (progress, &wakeup) {
            (Progress::Choosing(own), Wakeup::Answered(_)) => {
                (
                    *own.clone(),
                    Some(wakeup.answer(|it| {
                        if let Answer::Installed { agents } = it { Some(agents) } else { None }
                    })?),
                )
            }
            (_, Wakeup::Answered(_)) => {
                (when_ready::trimmed(search::only(search::checkouts(wakeup)?)?), None)
            }
            _ => {
                access::worker_depth(cx, caller)?;
                self.on.as_ref().map(|_| recorded::named_machines(cx, caller, &call)).transpose()?;
                let wish = if self.with_changes { Uncommitted::Include } else { Uncommitted::Name };
                return search::ask_own_with(cx, caller, search::base_of(start::flags(&call)), Some(wish));
            }
        };
        let defaults = RepoRecord::of(cx, &caller.machine.id, &own)?.defaults;
        if self.on.is_none() && !defaults.run_on.is_empty() {
            call.on = Some(defaults.run_on.join(","));
        }
        if call.command.is_empty() {
            call.agent = call.agent.or(defaults.agent.clone()).or(agents::restriction(cx, caller)?);
            match (&call.agent, installed) {
                (Some(_), _) => {}
                (None, Some(installed)) => call.agent = Some(only_agent(installed)?),
                (None, None) => {
                    return Ok(ask_for_agents(cx, caller, &call)?.remembering(Progress::Choosing(own.into())));
                }
            }
        }
        let (task, warnings) = record(self, cx, caller, call, own, defaults)?;
        await_start(cx, &task, warnings, false, self.timeout_ms)
    }
}

/// The `worker-start` that its own flags amount to.
fn as_start(call: &Do) -> Result<WorkerStart> {
    if call.prompt.trim().is_empty() {
        return Err(Error::invalid("say what to do"));
    }
    if call.with_changes && (call.after.is_some() || call.base_branch.is_some() || call.repo.is_some()) {
        return Err(Error::invalid(
            "--with-changes starts from what you have now, so it takes no --after, --base-branch or --repo",
        ));
    }
    call.budget()?;
    limits::check("the prompt", &call.prompt, limits::BODY)?;
    limits::check("the name", call.name.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    let Do {
        agent,
        model,
        effort,
        permissions,
        on,
        cwd,
        repo,
        setup,
        mode,
        env,
        command,
        verify_timeout_ms,
        ..
    } = call.clone();
    let mut start = WorkerStart {
        worktree: call.worktree.clone().or_else(|| cwd.is_none().then(|| "new-child".into())),
        base_branch: call.base_branch.clone(),
        fallback: call.fallback.clone(),
        max_tokens: call.max_tokens,
        max_cost: call.max_cost,
        max_time: call.max_time.clone(),
        verify: call.verify.clone().filter(|line| !line.trim().is_empty()),
        verify_is_default: call.verify.is_none(),
        report_exit: call.report_exit || !command.is_empty(),
        agent,
        model,
        effort,
        permissions,
        on,
        cwd,
        repo,
        setup,
        mode,
        env,
        command,
        verify_timeout_ms,
        ..WorkerStart::default()
    };
    if start.makes_worktree() && start.repo.is_none() {
        let is_child = start.worktree.as_deref() == Some("new-child");
        start.base_branch.get_or_insert_with(|| default_base(is_child).into());
    }
    Ok(start)
}

fn ask_for_agents(cx: &Cx, caller: &Caller, call: &WorkerStart) -> Next<Do> {
    let mut machines = recorded::named_machines(cx, caller, call)?;
    let machine =
        machines.swap_remove(machines.iter().position(|it| links::is_online(cx, &it.id)).unwrap_or(0));
    links::require(cx, &machine.id)
        .map_err(|error| error.next("Or name the agent with --agent, and the task waits for it"))?;
    let (agents, environment) =
        (agents::to_examine(cx, &machine).unwrap_or_default(), environments::given(cx, caller, &machine.id)?);
    Ok(Step::ask(machine.id, Query::Installed { agents, environment }))
}

fn only_agent(mut installed: Vec<String>) -> Result<String> {
    let error = match installed.len() {
        1 => return Ok(installed.remove(0)),
        0 => Error::new(Code::AgentNotFound, "no agent is installed on that machine")
            .next("Install Claude Code, Codex, Pi or Gemini there, or give a command after --"),
        _ => {
            Error::invalid(format!("several agents are installed: {}", one_line(&installed.join(", "), 200)))
                .next("Choose one with --agent")
                .next(format!(
                    "Or for this repository: towline repo set --agent {}",
                    one_line(&installed[0], 40)
                ))
        }
    };
    Err(error)
}

/// `edit`, for an agent that has such a mode and no profile of the user's choosing.
pub(super) fn usual_permissions(cx: &Cx, agent: &str, defaults: &RepoDefaults) -> Option<String> {
    let chosen =
        defaults.permissions.clone().filter(|_| defaults.agent.as_ref().is_none_or(|its| its == agent));
    let has_own = cx.host.config.agents.get(agent).is_some_and(|it| it.permissions.is_some());
    chosen.or_else(|| (agents::has_modes(cx, agent) && !has_own).then(|| "edit".into()))
}

/// Makes the task, and records its start.
fn record(
    asked: &Do,
    cx: &mut Cx,
    caller: &Caller,
    mut call: WorkerStart,
    mut own: Checkout,
    defaults: RepoDefaults,
) -> Result<(TaskId, Vec<Warning>)> {
    // A restricted agent's helper keeps its own settings, as with `worker-start`.
    let is_restricted = agents::restriction(cx, caller)?.is_some();
    if let Some(agent) = call.agent.as_ref().filter(|_| call.permissions.is_none() && !is_restricted) {
        call.permissions = usual_permissions(cx, agent, &defaults);
    }
    // A person chose this check, so a restricted agent's task has it too, though it could not give one.
    let mut check = defaults.verify.filter(|_| asked.verify.is_none());
    call.verify = call.verify.or(check.take_if(|_| !is_restricted));

    let mut warnings = std::mem::take(&mut own.warnings);
    let base = search::base_of(start::flags(&call)).unwrap_or_default().to_owned();
    if !own.is_git && call.makes_worktree() && call.repo.is_none() {
        return Err(Error::new(Code::RepoNotFound, format!("{} is in no git repository", own.folder))
            .next("Run it in your repository, or add --cwd . to work in this folder itself"));
    }
    let mut checkouts = Checkouts { known: [(base, Ok(own))].into(), ..Checkouts::default() };
    checkouts.ask_for::<()>(cx, caller, &call)?;
    call.verify = call.verify.or(check);

    let after = asked.after.iter().flat_map(|list| list.iter()).take(limits::DEPENDENCIES + 1);
    let mut after = after.map(|text| names::find(cx, caller, text)).collect::<Result<Vec<_>>>()?;
    // If all of them are on the branch, the caller's commit is the better start.
    if after.iter().all(|it| it.landed().is_some_and(|it| it.merged.is_none())) {
        after.clear();
    }
    warnings.retain(|_| after.is_empty());
    let run = run_for(cx, caller, asked.run.as_ref().or(after.first().map(|it| &it.run)))?;
    let new = TaskCreate {
        spec: asked.prompt.clone(),
        task_title: asked.task_title.clone(),
        deps: Some(towline_proto::List(after.into_iter().map(|it| it.id).collect())),
        parent: asked.parent.clone(),
        ..TaskCreate::default()
    };
    let mut task = task_graph::create(cx, caller, &run, &new)?;
    task.allows_check = !is_restricted && call.permissions.as_deref() != Some("ask");
    let usual = names::from_text(asked.task_title.as_ref().unwrap_or(&asked.prompt));
    task.rename(cx, asked.name.as_ref().unwrap_or(&usual))?;
    call.name = call.makes_worktree().then(|| task.name.clone());
    let values = checkouts.record(cx, caller, &task, call, true)?;
    if asked.land || asked.pr {
        landing_queue::ask_standing(cx, caller, &task, asked.pr)?;
    }
    environments::decline(cx, caller)?;
    values.keep(cx, &asked.env);
    Ok((task.id, warnings))
}

fn run_for(cx: &mut Cx, caller: &Caller, given: Option<&RunId>) -> Result<RunRecord> {
    if given.is_some() {
        return lookup::coordinated_run(cx, caller, given);
    }
    match lookup::current_run(cx, caller)?.filter(|run| run.closed_at.is_none()) {
        Some(run) => Ok(run),
        None => {
            let folder =
                caller.context.project.as_deref().map_or("no repository", towline_proto::git::folder_name);
            coordination::create(cx, caller, &format!("Tasks in {}", one_line(folder, 200)))
        }
    }
}
