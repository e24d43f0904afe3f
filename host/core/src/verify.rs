//! Checks that every record can be read and agrees with its indexes, and that [nothing waits in silence](super::custody).

use std::collections::BTreeSet;

use serde_json::Value;
use towline_proto::Result;
use towline_proto::calls::VerifyReply;

use super::layout::{self, COUNTED, NEEDS, POINTS, record, spell};
use crate::tx::Tx;

const MOST_PROBLEMS: usize = 100;

struct Audit<'a> {
    tx: &'a Tx<'a>,
    reply: VerifyReply,
}

pub fn verify(tx: &Tx) -> Result<VerifyReply> {
    let mut audit = Audit { tx, reply: VerifyReply::default() };
    layout::walk(tx, "", |key, record| {
        audit.count(record.is_none().then(|| format!("{key} cannot be read")));
        Ok(())
    })?;
    audit.indexes()?;
    audit.tasks()?;
    audit.mail()?;
    audit.reply.ok = audit.reply.problem_count == 0;
    Ok(audit.reply)
}

impl Audit<'_> {
    fn indexes(&mut self) -> Result<()> {
        let tx = self.tx;
        for (table, needs) in NEEDS {
            self.each(table, |key, record| {
                for needed in needs.iter().filter_map(|need| spell(need, record)) {
                    if tx.get_bytes(&needed)?.is_none() {
                        return Ok(Some(format!("{key} lacks {needed}")));
                    }
                }
                Ok(None)
            })?;
        }
        for (index, table, ending) in POINTS {
            self.each(index, |key, id| {
                let target = format!("{table}/{}", id.as_str().unwrap_or_default());
                Ok(match layout::get(tx, &target)? {
                    None => Some(format!("{key} points to {target}, which is missing")),
                    Some(Some(record))
                        if spell(ending, &record).is_none_or(|ending| !key.ends_with(&ending)) =>
                    {
                        Some(format!("{key} is out of date for {target}"))
                    }
                    Some(_) => None,
                })
            })?;
        }
        for (index, counts) in COUNTED {
            let mut found = layout::recount(tx, index, counts)?;
            self.each(counts, |key, stored| {
                let found = found.remove(key).unwrap_or_else(|| serde_json::json!({}));
                Ok((*stored != found).then(|| format!("{key} is {stored}, but its index holds {found}")))
            })?;
            found.into_keys().for_each(|key| self.count(Some(format!("{key} is missing"))));
        }
        Ok(())
    }

    /// A worker holds a dispatched task, and its run's coordinator every other that is unfinished.
    fn tasks(&mut self) -> Result<()> {
        let tx = self.tx;
        self.each("dispatch", |key, dispatch| {
            let task = follow(tx, "task/{task}", dispatch)?;
            let active = dispatch["status"] == "pending" || dispatch["status"] == "dispatched";
            if active != (task["status"] == "dispatched" && task["dispatch"] == dispatch["id"]) {
                return Ok(Some(format!("{key} and its task disagree on whether it is active")));
            }
            let has_gone = follow(tx, "launch/{launch}", dispatch)?["status"] == "exited"
                || follow(tx, "machine/{machine}", dispatch)?.is_null();
            Ok((active && has_gone).then(|| format!("{key} holds its task, but its worker has gone")))
        })?;
        self.each("run", |key, run| {
            let counts = follow(tx, "run-task-count/{id}", run)?;
            let has_work =
                ["pending", "ready", "blocked", "dispatched"].iter().any(|it| !counts[it].is_null());
            // A worker's report resumes an agent's chat.
            let will_resume = !counts["dispatched"].is_null()
                && !follow(tx, "actor/{coordinator}", run)?["agent"].is_null();
            let is_silent = has_work && !will_resume && !is_attended(tx, run)?;
            Ok(is_silent
                .then(|| format!("{key} has unfinished tasks and no coordinator, and nobody was told")))
        })
    }

    fn mail(&mut self) -> Result<()> {
        let tx = self.tx;
        self.each("unread", |key, slot| {
            let is_held = match slot["mailbox"]["actor"].as_str() {
                Some(actor) => {
                    is_present(tx, actor)?
                        || record(tx, &format!("told/{actor}"))?.as_u64() >= slot["seq"].as_u64()
                }
                None => is_attended(tx, &follow(tx, "run/{mailbox}", slot)?)?,
            };
            Ok((!is_held).then(|| format!("{key} has no reader, and nobody was told")))
        })?;
        // Mail that is neither unread nor delivered is on its way to the agent whose mailbox it is in, or is held.
        let mut underway = BTreeSet::new();
        self.each("launch-open", |_, id| {
            let launch = record(tx, &format!("launch/{}", id.as_str().unwrap_or_default()))?;
            for slot in launch["offer"]["slots"].as_array().into_iter().flatten() {
                let reader = match slot["mailbox"]["actor"].clone() {
                    Value::Null => follow(tx, "run/{mailbox}", slot)?["coordinator"].clone(),
                    actor => actor,
                };
                underway.extend(spell("{id}", slot).filter(|_| reader == launch["actor"]));
            }
            let asked = launch["asked"].as_array().into_iter().flatten();
            for question in asked.filter_map(|asked| asked["questions"].as_array()).flatten() {
                let answer =
                    record(tx, &format!("question-answer/{}", question.as_str().unwrap_or_default()))?;
                underway.extend(answer.as_str().map(String::from));
            }
            Ok(None)
        })?;
        self.each("message-held", |_, slot| {
            underway.extend(spell("{id}", slot));
            Ok(None)
        })?;
        self.each("message", |key, message| {
            let mut is_somewhere = spell("{message/id}", message).is_some_and(|id| underway.contains(&id));
            for place in ["message-delivered/{message/id}", "unread/{mailbox}/{message/type}/{seq}"] {
                is_somewhere =
                    is_somewhere || tx.get_bytes(&spell(place, message).unwrap_or_default())?.is_some();
            }
            Ok((!is_somewhere).then(|| format!("{key} was never delivered, and nobody holds it")))
        })
    }

    /// Notes the problem that `check` finds with each sound entry of a table.
    fn each(
        &mut self,
        table: &str,
        mut check: impl FnMut(&str, &Value) -> Result<Option<String>>,
    ) -> Result<()> {
        layout::walk(self.tx, &format!("{table}/"), |key, record| {
            self.count(record.map(|record| check(key, &record)).transpose()?.flatten());
            Ok(())
        })
    }

    fn count(&mut self, problem: Option<String>) {
        self.reply.checked += 1;
        self.reply.problem_count += u64::from(problem.is_some());
        if self.reply.problems.len() < MOST_PROBLEMS {
            self.reply.problems.extend(problem);
        }
    }
}

/// The record that `from` names by `template`, or null.
fn follow(tx: &Tx, template: &str, from: &Value) -> Result<Value> {
    spell(template, from).map_or(Ok(Value::Null), |key| record(tx, &key))
}

fn is_present(tx: &Tx, actor: &str) -> Result<bool> {
    let actor = record(tx, &format!("actor/{actor}"))?;
    Ok(!actor.is_null() && follow(tx, "launch/{launch}", &actor)?["status"] != "exited")
}

/// Whether a run has a coordinator, needs none, or is known to have none.
fn is_attended(tx: &Tx, run: &Value) -> Result<bool> {
    let Some(coordinator) = run["coordinator"].as_str().filter(|_| run["closed_at"].is_null()) else {
        return Ok(true);
    };
    Ok(is_present(tx, coordinator)? || !follow(tx, "told/{id}", run)?.is_null())
}
