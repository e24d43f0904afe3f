//! Tasks' names: how one is made, and which task a caller means by it.

use towline_proto::git::branch_name;

use crate::auth::{Caller, access, prefixes};
use crate::prelude::*;

const MOST_WORDS: usize = 3;
const LONGEST: usize = 24;
/// They say nothing of which task it is.
const SMALL_WORDS: &str =
    "a an and as at be by for from in into is it its of on or please so that the this to with";

/// From the first words of a prompt or title: "Fix the lexer" gives `fix-lexer`.
pub(crate) fn from_text(text: &str) -> String {
    let first = text.trim_start().lines().next().unwrap_or_default();
    let start =
        branch_name(&clipped(first, 200).to_lowercase().replace(['\'', '’'], "").replace(['/', '\\'], " "));
    let all = Vec::from_iter(start.split(['-', '_', '.', '+', '@', '#']).filter(|word| !word.is_empty()));
    let telling =
        Vec::from_iter(all.iter().copied().filter(|word| SMALL_WORDS.split(' ').all(|it| it != *word)));
    let mut words = if telling.is_empty() { all } else { telling };
    words.truncate(MOST_WORDS);
    while words.len() > 1 && words.join("-").chars().count() > LONGEST {
        words.pop();
    }
    words.join("-").chars().take(LONGEST).collect()
}

impl TaskRecord {
    /// Saves it under this name, with a number added if another open task of its project has that.
    pub(crate) fn rename(&mut self, cx: &mut Cx, wanted: &str) -> Result<()> {
        self.give_up_name(cx)?;
        let (wanted, digits) = (branch_name(wanted), &self.id.as_str()[TaskId::PREFIX.len()..]);
        // Its id ends the search, so that a thousand tasks with the same first words cost no more than ten.
        let endings =
            (2..10).map(|number| format!("-{number}")).chain([format!("-{digits:.4}"), format!("-{digits}")]);
        for ending in [String::new()].into_iter().chain(endings) {
            self.name = format!("{wanted}{ending}");
            let holder = TASKS.find(cx.tx, TASKS_BY_NAME.get(cx.tx, In(&self.project, &self.name))?)?;
            if holder.is_none_or(|holder| holder.phase != Phase::Open) {
                break;
            }
        }
        TASKS_BY_NAME.put(cx.tx, In(&self.project, &self.name), &self.id);
        TASKS.put(cx.tx, &self.id, &*self);
        Ok(())
    }

    pub(crate) fn give_up_name(&self, cx: &mut Cx) -> Result<()> {
        if TASKS_BY_NAME.get(cx.tx, In(&self.project, &self.name))?.as_ref() == Some(&self.id) {
            TASKS_BY_NAME.delete(cx.tx, In(&self.project, &self.name));
        }
        Ok(())
    }

    pub(crate) fn is_seen_by(&self, cx: &Cx, caller: &Caller) -> Result<bool> {
        Ok(access::sees_run(caller, &*RUNS.linked_shared(cx.tx, &self.run)?))
    }
}

/// The list of the caller's repository, or outside any that of all.
pub(crate) fn list_of(caller: &Caller, phase: Phase) -> Range<TaskId> {
    TASKS_BY_PHASE.within(In(phase, caller.project().as_deref().unwrap_or(Phase::ANYWHERE)))
}

/// Those of [`list_of`] that the caller sees, oldest first.
pub(crate) fn listed(cx: &Cx, caller: &Caller, phase: Phase) -> Result<Vec<TaskRecord>> {
    let mut seen = Vec::new();
    for task in TASKS.listed(cx.tx, list_of(caller, phase))? {
        seen.extend(task.is_seen_by(cx, caller)?.then_some(task));
    }
    Ok(seen)
}

/// The task with this name or id, or that of the dispatch, chat or terminal with this id.
pub(crate) fn find(cx: &Cx, caller: &Caller, text: &str) -> Result<TaskRecord> {
    limits::check("the task's name", text, limits::SUBJECT)?;
    let seen = |id: Option<TaskId>| match TASKS.find(cx.tx, id)? {
        Some(task) if task.is_seen_by(cx, caller)? => Result::Ok(Some(task)),
        _ => Ok(None),
    };
    let named = caller.project().map(|project| TASKS_BY_NAME.get(cx.tx, In(project, text))).transpose()?;
    if let Some(task) = seen(by_id(cx, text)?)?.or(seen(named.flatten())?) {
        return Ok(task);
    }
    let open = listed(cx, caller, Phase::Open)?;
    let mut meant = Vec::from_iter(open.iter().filter(|task| task.name == text).cloned());
    if meant.is_empty() && caller.project().is_none() {
        meant.extend(listed(cx, caller, Phase::Finished)?.into_iter().filter(|task| task.name == text));
    }
    if meant.is_empty() && !text.is_empty() {
        meant.extend(open.into_iter().filter(|task| task.name.starts_with(text)));
    }
    if meant.is_empty()
        && let Some(chat) = prefixes::complete(cx, caller, &format!("session:{text}"))?
    {
        meant.extend(seen(by_id(cx, &chat)?)?);
    }
    let text = clipped(text, 80);
    let missing = || {
        Error::new(Code::TaskNotFound, format!("no task {text:?} is in view here")).next("towline ls --all")
    };
    only(meant, &format!("{text:?} fits more than one task"))?.ok_or_else(missing)
}

/// `doubt` says what is wrong if there are several.
pub(crate) fn only(mut tasks: Vec<TaskRecord>, doubt: &str) -> Result<Option<TaskRecord>> {
    if tasks.len() <= 1 {
        return Ok(tasks.pop());
    }
    let is_shared = tasks.iter().any(|it| it.project != tasks[0].project);
    let candidates = tasks.iter().map(|it| if is_shared { it.id.as_str() } else { it.name() }.to_owned());
    Err(prefixes::ambiguous(doubt.to_owned(), candidates.collect()))
}

fn by_id(cx: &Cx, text: &str) -> Result<Option<TaskId>> {
    let dispatch = match text.parse() {
        _ if text.starts_with(TaskId::PREFIX) => return Ok(Some(text.into())),
        _ if text.starts_with(DispatchId::PREFIX) => Some(text.into()),
        Ok(Address::Chat(id)) => actors_dispatch(cx, &Actor::Chat(id))?,
        Ok(Address::Terminal(id)) => actors_dispatch(cx, &Actor::Terminal(id))?,
        _ => None,
    };
    Ok(DISPATCHES.find(cx.tx, dispatch)?.map(|dispatch| dispatch.task))
}

fn actors_dispatch(cx: &Cx, actor: &Actor) -> Result<Option<DispatchId>> {
    Ok(ACTORS.get(cx.tx, ActorId::new(actor, &MachineId::default()))?.and_then(|actor| actor.dispatch))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_the_first_words_that_tell() {
        for (prompt, name) in [
            ("Fix the lexer", "fix-lexer"),
            ("\n  Don't crash in src/main.rs when the file is empty\nMore", "dont-crash-src"),
            ("Réparer l’analyseur", "réparer-lanalyseur"),
            ("Internationalisation considerations", "internationalisation"),
            ("to be", "to-be"),
            ("$(…)", "work"),
        ] {
            assert_eq!(super::from_text(prompt), name);
        }
    }
}
