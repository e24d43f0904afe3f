//! Which task a call means, where it may name none.

use crate::auth::Caller;
use crate::prelude::*;
use crate::work::names;

/// The task that `text` names. With none, the only open one of the caller's repository that `fits`, which `what`
/// describes, as in "is done".
pub(super) fn pick(
    cx: &Cx,
    caller: &Caller,
    text: Option<&str>,
    what: &str,
    fits: impl Fn(&TaskRecord) -> Result<bool>,
) -> Result<TaskRecord> {
    if let Some(text) = text {
        return names::find(cx, caller, text);
    }
    let mut fitting = Vec::new();
    for task in names::listed(cx, caller, Phase::Open)? {
        fitting.extend(fits(&task)?.then_some(task));
    }
    let none = || Error::new(Code::TaskNotFound, format!("no task here {what}")).next("towline ls");
    names::only(fitting, &format!("more than one task {what}"))?.ok_or_else(none)
}

pub(super) fn pick_started(cx: &Cx, caller: &Caller, text: Option<&str>) -> Result<TaskRecord> {
    pick(cx, caller, text, "has been started", |task| Ok(task.dispatch.is_some()))
}

/// For `[TASK] TEXT`, where one word alone is the text unless it names a task.
pub(super) fn task_and_text<'a>(
    cx: &Cx,
    caller: &Caller,
    task: &'a Option<String>,
    text: &'a Option<String>,
) -> Result<(Option<&'a str>, &'a str)> {
    let is_task = |word: &str| {
        names::find(cx, caller, word).is_ok_and(|it| it.name == word || word.contains(['_', ':']))
    };
    match (task.as_deref(), text.as_deref()) {
        (task, Some(text)) if !text.trim().is_empty() => Ok((task, text)),
        (Some(word), None) if !is_task(word) && !word.trim().is_empty() => Ok((None, word)),
        _ => Err(Error::invalid("give the text too")),
    }
}
