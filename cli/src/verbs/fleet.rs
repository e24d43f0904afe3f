use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};
use towline_proto::calls::*;
use towline_proto::records::LogEvent;
use towline_proto::{Code, Result};
use towline_relay::Home;
use towline_relay::client::IfDown;

use super::{Step, Verb, call_once, chats, follow, gates, github, ids, machines, or_blank, runs, workers};
use crate::calling::{Client, Deadline, RequestId};
use crate::commands::{Invocation, Topic};
use crate::local::{Presence, relay_status};
use crate::output::{self, Page, Reader, age, counted, gist};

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
    const TOPIC: Topic = Topic::Overview;

    fn render(&self, fleet: &FleetReply, page: &mut Page) {
        page.gap();
        machines::table(&fleet.machines, page);
        page.gap();
        let rows = fleet.runs.iter().map(|RunSummary { run, tasks }| {
            let tasks = tasks
                .iter()
                .filter(|(_, count)| **count > 0)
                .map(|(status, count)| format!("{count} {status}"));
            [run.id.to_string(), gist(&run.objective), tasks.collect::<Vec<_>>().join(", ")]
        });
        let empty = format!("No open runs. Start one: {}", page.command(runs::CREATE));
        page.table(["RUN", "OBJECTIVE", "TASKS"], rows, &empty);
        if !fleet.workers.is_empty() {
            page.gap();
            workers::table(&fleet.workers, "", page);
        }
        github::table(&fleet.github, page);
        if fleet.pending > 0 {
            page.gap();
            page.next(&format!("{} to give", counted(fleet.pending, "answer")), "pending");
        }
    }

    fn result_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<StatusReply>()
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let (caller, home) = (invocation.caller()?, Home::find()?);
        let mut relay = home.as_ref().map(|home| relay_status(home, IfDown::Fail)).transpose()?.flatten();
        let mut fleet = None;
        if let (Some(home), Some(relay)) = (&home, relay.as_mut().filter(|relay| relay.host_pid.is_some())) {
            match Client::new(caller, home.clone()).starting_nothing().call(&self, &invocation.request) {
                Ok(answer) => fleet = Some(answer),
                Err(error) if error.code.exit_status() == Code::LinkDown.exit_status() => {
                    relay.host_pid = None
                }
                Err(error) => return Err(error),
            }
        }
        let presence = Presence::new(home.as_ref(), relay.as_ref());
        let mut result = json!(presence);
        for (key, value) in fleet.iter().filter_map(|fleet| fleet.json.as_object()).flatten() {
            result[key] = value.clone();
        }
        invocation.console.print(&result, |page| {
            presence.render(page);
            fleet.iter().flat_map(|fleet| fleet.reply()).for_each(|fleet| self.render(&fleet, page));
        })?;
        Ok(0)
    }
}

impl Verb for Pending {
    const TOPIC: Topic = Topic::Overview;

    fn render(&self, reply: &PendingReply, page: &mut Page) {
        if reply.count == 0 {
            page.line("Nothing waits for an answer");
        }
        for question in &reply.questions {
            let id = &question.message_id;
            page.gap();
            page.line(format!(
                "{id}  question from {}, {} ago",
                question.asker_handle,
                age(question.created_at)
            ));
            page.block(&question.question);
            let answer = page.command(format!("reply --id {id} --body TEXT"));
            page.fields([("Options", question.options.join(", ")), ("Reply", answer)]);
        }
        for gate in &reply.gates {
            page.gap();
            gates::open_gate(gate, page);
        }
        for comment in &reply.comments {
            page.gap();
            github::held(comment, page);
        }
        for approval in &reply.approvals {
            page.gap();
            chats::open_approval(approval, page);
        }
        page.more(&reply.next_cursor);
    }

    fn ids(reply: &PendingReply) -> Option<Vec<String>> {
        let questions = reply.questions.iter().map(|question| question.message_id.as_str());
        let approvals = reply.approvals.iter().map(|approval| approval.id.as_str());
        ids(questions
            .chain(reply.gates.iter().map(|gate| gate.id.as_str()))
            .chain(approvals)
            .chain(reply.comments.iter().map(|comment| comment.url.as_str())))
    }
}

fn details(event: &LogEvent) -> String {
    let details = event.data.iter().filter_map(|(key, value)| match value {
        Value::Null => None,
        // An id says what it is.
        Value::String(id) if key.ends_with("Id") && id.contains('_') => Some(id.clone()),
        Value::String(word) if !word.contains(' ') => Some(format!("{key}={word}")),
        other => Some(format!("{key}={other}")),
    });
    // What belongs to a run names it, unless something narrower is named.
    let run = event.run_id.iter().filter(|_| !event.data.keys().any(|key| key.ends_with("Id")));
    run.map(ToString::to_string).chain(details).collect::<Vec<_>>().join(" ")
}

/// One event a line. With no `--limit` or `--follow` that is the whole log, page after page.
fn json_lines(mut call: Events, invocation: &Invocation) -> Result<u8> {
    let whole = call.limit.is_none() && !call.follow;
    if whole {
        (call.cursor, call.limit) = (call.cursor.or(Some("0".into())), Some(1000));
    }
    let mut client = invocation.client()?;
    loop {
        let answer = match call.follow {
            true => client.persist(Deadline::never(), |_| call.clone())?,
            false => client.call(&call, &RequestId::fresh())?,
        };
        let lines = answer.json["events"].as_array().into_iter().flatten().map(|event| format!("{event}\n"));
        let reader = output::write(output::escaped(&lines.collect::<String>()).as_bytes())?;
        let reply = answer.reply()?;
        if reader == Reader::Gone || !(call.follow || (whole && reply.next_cursor.is_some())) {
            return Ok(0);
        }
        (call.cursor, client) = (Some(reply.cursor), client.waiter());
    }
}

impl Verb for Events {
    const TOPIC: Topic = Topic::Overview;

    fn render(&self, reply: &EventsReply, page: &mut Page) {
        // The least widths keep one batch of a follow in line with the next.
        page.columns(reply.events.iter().map(|event| {
            let (kind, actor) = (format!("{:<20}", event.kind), format!("{:<21}", or_blank(&event.actor)));
            [event.at.to_string(), kind, format!("{:<6}", event.origin.machine), actor, details(event)]
        }));
        if self.follow {
            return;
        }
        if reply.events.is_empty() {
            page.line("No events");
        }
        if reply.has_earlier {
            page.again("From the start", "0");
        }
        page.more(&reply.next_cursor);
    }

    fn adjust(flags: clap::Command) -> clap::Command {
        let help = "Print one JSON object a line: the whole log, unless --limit or --follow is given";
        let jsonl = clap::Arg::new("jsonl").long("jsonl").action(clap::ArgAction::SetTrue);
        flags.arg(jsonl.conflicts_with("json").help(help))
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if invocation.matches.get_flag("jsonl") {
            return json_lines(self, invocation);
        }
        if !self.follow {
            return call_once(&self, invocation);
        }
        follow(self, invocation, |call, reply| {
            call.cursor = Some(reply.cursor);
            if reply.events.is_empty() { Step::Empty } else { Step::More }
        })
    }
}
