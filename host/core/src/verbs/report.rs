//! `report`: what came of each task, and what it took.

use std::fmt::Write;
use std::time::Duration;

use super::events::since;
use crate::auth::{Caller, lookup};
use crate::calls::Rule;
use crate::prelude::*;
use crate::records::{accounts, dispatches, tasks};
use crate::work::names;
use crate::workers::quotas;

const MOST: usize = 5000;

impl Rule for Report {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ReportReply> {
        let from = self.since.as_deref().map(|text| since(text, cx.now)).transpose()?.unwrap_or_default();
        let mut all = match &self.run {
            Some(id) => TASKS.listed(cx.tx, tasks::of_run(&lookup::run(cx, caller, id)?.id, None))?,
            None => Phase::ALL
                .iter()
                .map(|phase| names::listed(cx, caller, *phase))
                .collect::<Result<Vec<_>>>()?
                .concat(),
        };
        let last_moved =
            |it: &TaskRecord| it.fate.as_ref().map(|fate| fate.at).max(it.completed_at).unwrap_or(cx.now);
        all.retain(|task| last_moved(task) >= from);
        all.sort_by_key(|task| task.seq);
        if all.len() > MOST {
            return Err(Error::invalid(format!(
                "a report has up to {MOST} tasks; narrow it with --since or --run"
            )));
        }

        let mut markdown =
            "| Task | Outcome | Rounds | Time | Tokens | Cost | Title |\n|---|---|--:|--:|--:|--:|---|\n"
                .to_owned();
        let mut rows = Vec::new();
        for task in &all {
            let spans = dispatches::of_task(cx, &task.id)?
                .into_iter()
                .map(|it| it.view().completed_at.unwrap_or(cx.now).since(it.dispatched_at));
            let (time_ms, summary) = (spans.sum::<Duration>().as_millis() as u64, task.summary(cx)?);
            let row = ReportRow {
                task: task.named(),
                state: summary.state,
                rounds: task.rounds,
                time_ms,
                usage: accounts::of_task(cx, &task.id)?.spent.usage,
            };
            let outcome = match (summary.commit, summary.held) {
                (Some(commit), _) => format!("{} as {commit:.8}", row.state),
                (_, Some(reason)) => format!("held: {reason}"),
                _ => row.state.to_string(),
            };
            let figures = figures(row.rounds, time_ms, row.usage);
            _ = writeln!(
                markdown,
                "| {} | {outcome} | {figures} | {} |",
                escaped(task.name()),
                escaped(&task.label)
            );
            rows.push(row);
        }
        let count = |state: &TaskState| rows.iter().filter(|row| row.state == *state).count();
        let outcomes =
            TaskState::ALL.iter().filter(|it| count(it) > 0).map(|it| format!("{} {it}", count(it)));
        let usage = rows.iter().fold(Usage::default(), |sum, row| sum + row.usage);
        let totals =
            figures(rows.iter().map(|it| it.rounds).sum(), rows.iter().map(|it| it.time_ms).sum(), usage);
        _ = writeln!(markdown, "| **Total** | {} | {totals} | |", Vec::from_iter(outcomes).join(", "));
        if usage.cost_usd.is_some()
            && rows.iter().any(|row| row.usage.cost_usd.is_none() && row.usage.tokens() > 0)
        {
            markdown += "\nThe total cost leaves out the tasks whose agents give none.\n";
        }
        let quotas = quotas::known(cx, caller)?;
        if !quotas.is_empty() {
            markdown.push('\n');
            markdown.extend(quotas.iter().map(|quota| format!("- {}\n", escaped(&quota.to_string()))));
        }
        Ok(ReportReply { markdown, tasks: rows, quotas })
    }
}

fn figures(rounds: u32, time_ms: u64, usage: Usage) -> String {
    let time = humantime::format_duration(Duration::from_secs(time_ms / 1000));
    let cost = usage.cost_usd.map(|cost| Measure::Cost.spelled(cost)).unwrap_or_default();
    format!("{rounds} | {time} | {} | {cost}", usage.tokens())
}

/// So that it is shown as it is, in one cell.
fn escaped(text: &str) -> String {
    text.chars()
        .flat_map(|it| "\\`*_[]<>|&~!$@".contains(it).then_some('\\').into_iter().chain([it]))
        .collect()
}
