//! The commands that Towline offers for starting a task. Each is safe to paste in any folder: it
//! names every setting that the task had, so none falls back to the user's own checkout.

use towline_proto::quoted;

use super::recorded;
use crate::prelude::*;
use crate::transfer::repos;

/// For a task in a repository, when nothing is known of where it ran.
const APART: [&str; 2] = ["--worktree", "new-child"];

/// What follows `towline` to give the dispatch's task another try.
pub(crate) fn retry(cx: &Cx, dispatch: &DispatchRecord) -> Result<String> {
    let DispatchRecord { id, task, .. } = dispatch;
    if dispatch.unattended && recorded::can_repeat(cx, task)? {
        return Ok(format!("task-update --id {task} --status ready"));
    }
    Ok(format!("worker-start --task {task} --retry-of {id} {}", settings(cx, dispatch)?))
}

/// What follows `towline` to start a task, with `flag` if there is one.
pub(crate) fn start(cx: &Cx, task: &TaskRecord, flag: Option<&str>) -> Result<String> {
    let mut words = vec!["worker-start", "--task", task.id.as_str()];
    words.extend(flag);
    if let Some(id) = &task.dispatch {
        return Ok(format!("{} {}", words.join(" "), settings(cx, &DISPATCHES.linked(cx.tx, id)?)?));
    }
    words.extend(RUNS.linked(cx.tx, &task.run)?.project.iter().flat_map(|_| APART));
    Ok(format!("{} --agent ID", words.join(" ")))
}

/// Text with a line end or an escape would not be shown as it is, and so is left for the user to fill in.
fn is_shown(word: &str) -> bool {
    !word.contains(char::is_control) && word.len() <= 4096
}

fn settings(cx: &Cx, dispatch: &DispatchRecord) -> Result<String> {
    let asked = &dispatch.requested;
    let mut words = place(cx, dispatch)?;
    let mut give = |flag: &str, value: Option<String>| {
        let shown = value.map(|value| if is_shown(&value) { value } else { "TEXT".into() });
        words.extend(shown.into_iter().flat_map(|value| [flag.to_owned(), value]));
    };
    give("--verify", dispatch.verify.as_ref().map(|verify| verify.command.clone()));
    let limit = dispatch.verify.as_ref().map(|verify| verify.timeout_ms);
    give("--verify-timeout-ms", limit.filter(|ms| *ms != Verify::TIMEOUT_MS).map(|ms| ms.to_string()));
    give("--mode", asked.mode.map(|mode| mode.to_string()));
    asked.env.iter().for_each(|name| give("--env", Some(name.clone())));
    give("--model", asked.model.clone());
    give("--effort", asked.effort.clone());
    give("--permissions", asked.permissions.clone());
    give("--fallback", Some(asked.fallback.join(",")).filter(|list| !list.is_empty()));
    give("--agent", asked.agent.clone().or_else(|| asked.command.is_empty().then(|| "ID".into())));
    words.extend(dispatch.report_exit.then(|| "--report-exit".into()));
    if !asked.command.is_empty() {
        let is_whole = asked.command.len() <= 100 && asked.command.iter().all(|word| is_shown(word));
        words.push("--".into());
        words.extend(if is_whole { asked.command.clone() } else { vec!["COMMAND".into()] });
    }
    Ok(Vec::from_iter(words.iter().map(|word| quoted(word))).join(" "))
}

/// A worker that ran has left its work in its folder, so the next one goes on there.
fn place(cx: &Cx, dispatch: &DispatchRecord) -> Result<Vec<String>> {
    let Some(machine) = MACHINES.get(cx.tx, &dispatch.machine)? else {
        return Ok(APART.map(String::from).into());
    };
    let launch = dispatch.process(cx)?.filter(|_| !dispatch.is_by_restricted);
    let mut words = vec!["--on".into(), machine.name.to_string()];
    if let Some(cwd) = launch.as_ref().filter(|launch| launch.pid.is_some()).and_then(|it| it.cwd.clone()) {
        words.extend(["--cwd".into(), cwd]);
    } else if dispatch.placement.is_empty() {
        words.extend(RUNS.linked(cx.tx, &dispatch.run)?.project.iter().flat_map(|_| APART.map(String::from)));
    } else {
        words.extend(dispatch.placement.clone());
        let repo = launch.and_then(|launch| launch.new_worktree).map(|new_worktree| new_worktree.repo_id);
        // A machine that was to be given a checkout may not have got it.
        let known = repos::on(cx, &machine.id)?;
        let repo = repo.filter(|id| known.iter().any(|it| it.id() == *id));
        words.extend(repo.into_iter().flat_map(|id| ["--repo".into(), id]));
    }
    Ok(words)
}
