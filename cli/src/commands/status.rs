//! `status`: the fleet on one screen, once or live.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use schemars::{Schema, SchemaGenerator};
use serde_json::Value;
use towline_proto::records::{LinkState, TaskStatus};
use towline_relay::Home;
use towline_relay::client::IfDown;

use super::{github, listing, machines, runs, workers};
use crate::client::{Client, RequestId};
use crate::daemon::{Presence, relay_status};
use crate::output::{Console, Reader};
use crate::prelude::*;

/// The rows of a table, where no screen bounds them.
const MOST_ROWS: usize = 50;
/// A busy fleet is drawn no more often than this, and a host that is away is looked for as often.
const FRAME: Duration = Duration::from_millis(500);
const BAR: u64 = 10;

/// The fleet is there only while the host is in reach.
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it only describes the two parts that are printed as one")]
struct StatusReply {
    #[serde(flatten)]
    presence: Presence,
    #[serde(flatten)]
    fleet: Option<FleetReply>,
}

impl Verb for Status {
    fn render(&self, fleet: &FleetReply, page: &mut Page) {
        tables(fleet, MOST_ROWS, page);
    }

    fn adjust(flags: clap::Command) -> clap::Command {
        let watch = clap::Arg::new("watch").long("watch").action(clap::ArgAction::SetTrue);
        flags.arg(watch.help("Keep it up to date until interrupted"))
    }

    fn result_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<StatusReply>()
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if invocation.matches.get_flag("watch") {
            return watch(invocation);
        }
        let (snapshot, console) = (Snapshot::take(invocation)?, &invocation.console);
        match screen(console) {
            // The prompt takes the last line.
            Some((columns, rows)) => crate::output::write(
                (snapshot.fitted(console, columns, rows - 1).join("\n") + "\n").as_bytes(),
            )?,
            None => snapshot.print(console)?,
        };
        Ok(0)
    }
}

/// The terminal's columns and rows, if the output is for one.
fn screen(console: &Console) -> Option<(usize, usize)> {
    let is_screen = console.format != Format::Json && io::stdout().is_terminal();
    let (terminal_size::Width(columns), terminal_size::Height(rows)) =
        is_screen.then(terminal_size::terminal_size)??;
    (columns > 1 && rows > 1).then_some((columns.into(), rows.into()))
}

fn is_outage(error: &Error) -> bool {
    error.code.exit_status() == Code::LinkDown.exit_status()
}

fn watch(invocation: &Invocation) -> Result<u8> {
    let (console, mut cursor, mut last) = (&invocation.console, None, String::new());
    loop {
        // The cursor comes first, so that no change falls between it and the glance.
        let wait = |home| Ok(Client::new(invocation.caller()?, home).starting_nothing());
        let changed = Home::find()?
            .map(|home| wait(home)?.call(&Changes { cursor: cursor.take() }, &RequestId::fresh()));
        match changed {
            Some(Ok(answer)) => cursor = Some(answer.reply()?.cursor),
            Some(Err(error)) if !is_outage(&error) => return Err(error),
            _ => {}
        }
        let snapshot = Snapshot::take(invocation)?;
        let frame = match screen(console) {
            // Each line is drawn over the last frame's, which does not flicker as clearing would.
            Some((columns, rows)) => {
                let lines = snapshot.fitted(console, columns - 1, rows - 1);
                let lines: String =
                    lines.iter().take(rows - 1).map(|line| format!("{line}\x1b[K\n")).collect();
                format!("\x1b[H{lines}\x1b[J")
            }
            None if console.format == Format::Json => snapshot.result.to_string(),
            None => console.plain(|page| snapshot.render(MOST_ROWS, page)) + "\n",
        };
        if frame != last {
            let reader = match console.format {
                Format::Json => snapshot.print(console)?,
                _ => crate::output::write(frame.as_bytes())?,
            };
            if reader == Reader::Gone {
                return Ok(0);
            }
            last = frame;
        }
        thread::sleep(FRAME);
    }
}

/// All that `status` knows at one moment.
struct Snapshot {
    presence: Presence,
    fleet: Option<FleetReply>,
    result: Value,
}

impl Snapshot {
    fn take(invocation: &Invocation) -> Result<Self> {
        let (caller, home) = (invocation.caller()?, Home::find()?);
        let mut relay = home.as_ref().map(|home| relay_status(home, IfDown::Fail)).transpose()?.flatten();
        let mut fleet = None;
        if let (Some(home), Some(relay)) = (&home, relay.as_mut().filter(|relay| relay.host_pid.is_some())) {
            match Client::new(caller, home.clone()).starting_nothing().call(&Status {}, &invocation.request) {
                Ok(answer) => fleet = Some(answer),
                Err(error) if is_outage(&error) => relay.host_pid = None,
                Err(error) => return Err(error),
            }
        }
        let presence = Presence::new(home.as_ref(), relay.as_ref());
        let mut result = json!(presence);
        for (key, value) in fleet.iter().filter_map(|fleet| fleet.json.as_object()).flatten() {
            result[key] = value.clone();
        }
        Ok(Self { presence, fleet: fleet.and_then(|fleet| fleet.reply().ok()), result })
    }

    fn render(&self, most: usize, page: &mut Page) {
        self.presence.render(page);
        self.fleet.iter().for_each(|fleet| tables(fleet, most, page));
    }

    fn print(&self, console: &Console) -> Result<Reader> {
        console.print(&self.result, |page| self.render(MOST_ROWS, page))
    }

    /// With its tables cut until it fits, or until each has one row.
    fn fitted(&self, console: &Console, columns: usize, rows: usize) -> Vec<String> {
        let text = |most| console.plain(|page| self.render(most, page));
        let fitting = (2..=MOST_ROWS).rev().map(text).find(|text| text.lines().count() <= rows);
        let clip = |line: &str| match line.chars().nth(columns) {
            Some(_) => line.chars().take(columns - 1).chain(['…']).collect(),
            None => line.to_owned(),
        };
        fitting.unwrap_or_else(|| text(1)).lines().map(clip).collect()
    }
}

/// What needs a person comes first, on the page and in each table.
fn tables(fleet: &FleetReply, most: usize, page: &mut Page) {
    let rest = |page: &mut Page, all: usize, shown: usize, line: &str| {
        if all > shown {
            page.next(&format!("and {} more", all - shown), line);
        }
    };
    if !fleet.warnings.is_empty() {
        page.gap();
        fleet
            .warnings
            .iter()
            .take(most)
            .for_each(|warning| page.line(format!("warning: {}", warning.message)));
    }
    if fleet.pending > 0 {
        page.gap();
        page.next(&format!("{} to give", counted(fleet.pending, "answer")), "pending");
        let waiting = fleet.waiting.iter().take(most);
        page.columns(waiting.map(|it| [format!("  {}", it.kind), age(it.since), gist(&it.text)]));
    }

    let mut machines = fleet.machines.clone();
    machines.sort_by_key(|machine| machine.state == LinkState::Online);
    machines.truncate(most);
    page.gap();
    machines::table(&machines, page);
    rest(page, fleet.machines.len(), machines.len(), "machine list");
    fleet.quotas.iter().take(most).for_each(|quota| page.line(quota));

    let empty = format!("No open runs. Start one: {}", page.command(runs::CREATE));
    page.gap();
    page.table(["RUN", "DONE", "TASKS", "SPENT", "OBJECTIVE"], fleet.runs.iter().take(most).map(run), &empty);
    if fleet.more_runs || fleet.runs.len() > most {
        page.next("and more", "run-list");
    }

    let workers = &fleet.workers[..most.min(fleet.workers.len())];
    if !workers.is_empty() {
        page.gap();
        workers::table(workers, "", page);
        rest(page, fleet.worker_count, workers.len(), "worker-list --terminal-state active");
    }
    github::table(&fleet.github, page);
}

fn run(RunSummary { run, tasks, spent, budget }: &RunSummary) -> [String; 5] {
    let done = tasks.get(&TaskStatus::Completed).copied().unwrap_or_default();
    let all =
        tasks.iter().filter(|(status, _)| **status != TaskStatus::Cancelled).map(|(_, count)| count).sum();
    let filled = (done * BAR).checked_div(all).unwrap_or_default();
    let bar: String = (0..BAR).map(|cell| if cell < filled { '█' } else { '░' }).collect();
    let others = tasks.iter().filter(|(status, count)| **status != TaskStatus::Completed && **count > 0);
    let others: Vec<_> = others.map(|(status, count)| format!("{count} {status}")).collect();
    let of_limits =
        budget.limits().map(|(it, most)| format!("{} of {}", it.spelled(spent.get(it)), it.spelled(most)));
    let spent = match budget.is_empty() {
        true => listing::spent(spent.usage.tokens(), spent.usage.cost_usd),
        false => Vec::from_iter(of_limits).join(", "),
    };
    [run.id.to_string(), format!("{bar} {done}/{all}"), others.join(", "), spent, gist(&run.objective)]
}
