//! `ls`, `wait` and `report`.

use towline_proto::forge::ChecksState;
use towline_proto::records::{Measure, TaskState, TaskSummary};

use super::assigning::has_ended_well;
use crate::output::{TaskProgress, fitted, need};
use crate::prelude::*;
use crate::verb::Ids;

const COLUMNS: usize = 80;
const HEADING: [&str; 7] = ["TASK", "STATE", "AGENT", "ON", "CHANGES", "SPENT", "NEXT"];

/// In at most five characters.
fn rounded(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..10_000_000 => format!("{}k", count / 1000),
        _ => format!("{}M", count / 1_000_000),
    }
}

/// Tokens, and their cost where that is known.
pub(super) fn spent(tokens: u64, cost_usd: Option<f64>) -> String {
    let cost = cost_usd.map(|cost| format!(" {}", Measure::Cost.spelled(cost))).unwrap_or_default();
    or_blank(&(tokens > 0).then(|| rounded(tokens) + &cost))
}

fn row(task: &TaskSummary) -> [String; 7] {
    let has_changes = task.added + task.removed > 0;
    let verb = task.next.as_ref().and_then(|command| command.split(' ').nth(1));
    [
        task.name.clone(),
        match task.pull_request.as_ref().filter(|_| task.state != TaskState::Landed) {
            Some(pull) if pull.checks == ChecksState::None => format!("{} #{}", task.state, pull.number),
            Some(pull) => format!("{} #{} {}", task.state, pull.number, pull.checks),
            None => task.state.to_string(),
        },
        fitted(&or_blank(&task.agent), 8),
        fitted(&or_blank(&task.machine), 10),
        or_blank(&has_changes.then(|| format!("+{} -{}", rounded(task.added), rounded(task.removed)))),
        spent(task.tokens, task.cost_usd),
        or_blank(&verb),
    ]
}

/// The names have the room that is left. The start of a name will do for the whole.
fn table(tasks: &[TaskSummary], empty: &str, page: &mut Page) {
    let mut rows = Vec::from_iter(tasks.iter().map(row));
    let width =
        |at: usize| rows.iter().map(|row| row[at].chars().count()).fold(HEADING[at].len(), usize::max) + 2;
    let room = COLUMNS.saturating_sub((1..HEADING.len()).map(width).sum()).max(12);
    rows.iter_mut().for_each(|row| row[0] = fitted(&row[0], room));
    page.table(HEADING, rows, empty);
}

fn is_being_moved(task: &TaskSummary) -> bool {
    task.next.as_ref().is_some_and(|it| it.starts_with("towline move "))
}

impl Verb for Ls {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.tasks.iter().map(|task| &task.name)));

    fn render(&self, reply: &LsReply, page: &mut Page) {
        let empty = match self.search {
            Some(_) => "No task has that text".to_owned(),
            None => format!(
                "No {}tasks. Start one: {}",
                if self.all { "" } else { "open " },
                page.command("do PROMPT")
            ),
        };
        table(&reply.tasks, &empty, page);
        page.more(&reply.next_cursor);
        if !reply.tasks.is_empty() {
            page.gap();
        }
        // What the others wait for is shown while there are few enough to read.
        let is_shown = |task: &&TaskSummary| {
            task.state <= TaskState::Done
                || task.state == TaskState::InReview && reply.tasks.len() <= 10
                || task.state == TaskState::Limited
                || is_being_moved(task)
                || task.state.is_moving() && reply.tasks.len() <= 10
        };
        for (task, detail) in
            reply.tasks.iter().filter(is_shown).filter_map(|it| Some((it, it.detail.as_ref()?)))
        {
            let line = format!("{}: {detail}", task.name);
            // The host's own words for a pause end with what matters.
            let is_whole = matches!(task.state, TaskState::Limited | TaskState::InReview)
                || is_being_moved(task)
                || task.next.as_ref().is_some_and(|it| it.starts_with("towline resume "));
            page.line(if is_whole { line } else { fitted(&line, COLUMNS) });
        }
        reply.quotas.iter().for_each(|quota| page.line(quota));
        page.suggest(&reply.tasks.iter().find_map(|task| task.next.clone()));
    }
}

impl Verb for Wait {
    const IDS: Option<Ids<Self>> =
        Some(|reply| ids(reply.tasks.iter().filter(|it| !it.is_moving()).map(|it| &it.name)));

    fn render(&self, reply: &WaitReply, page: &mut Page) {
        let mut tasks = reply.tasks.clone();
        tasks.sort_by_key(|task| task.state);
        table(&tasks, "No task here is under way", page);
        for task in tasks.iter().filter(|task| task.state < TaskState::Done) {
            page.gap();
            match reply.needs.iter().find(|need| need.task.id == task.id) {
                Some(asked) => need(asked, page),
                None => {
                    page.line(format!("{}:", task.name));
                    page.block(&or_blank(&task.detail));
                }
            }
        }
        if reply.timed_out {
            page.aside("The time ran out, and the tasks go on");
        }
        if reply.needs.is_empty() {
            page.suggest(&tasks.into_iter().find_map(|task| task.next));
        }
    }

    fn succeeded(reply: &WaitReply) -> bool {
        reply.tasks.iter().all(|task| has_ended_well(task.state) && !task.is_moving())
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let console = &invocation.console;
        conclude(&self, &invocation.client()?.wait(&self, &mut TaskProgress::new(console))?, console)
    }
}

impl Verb for Report {
    fn render(&self, reply: &ReportReply, page: &mut Page) {
        reply.markdown.lines().for_each(|line| page.verbatim(line));
    }
}
