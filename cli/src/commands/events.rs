use serde_json::Value;
use towline_proto::records::LogEvent;

use super::{chats, gates, github};
use crate::client::{Deadline, RequestId};
use crate::output::{self, Reader};
use crate::prelude::*;
use crate::verb::Ids;

impl Verb for Pending {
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

    const IDS: Option<Ids<Self>> = Some(|reply| {
        let questions = reply.questions.iter().map(|question| question.message_id.as_str());
        let approvals = reply.approvals.iter().map(|approval| approval.id.as_str());
        ids(questions
            .chain(reply.gates.iter().map(|gate| gate.id.as_str()))
            .chain(approvals)
            .chain(reply.comments.iter().map(|comment| comment.url.as_str())))
    });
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
        let reader = crate::output::write(output::escaped(&lines.collect::<String>()).as_bytes())?;
        let reply = answer.reply()?;
        if reader == Reader::Gone || !(call.follow || (whole && reply.next_cursor.is_some())) {
            return Ok(0);
        }
        (call.cursor, client) = (Some(reply.cursor), client.waiter());
    }
}

impl Verb for Events {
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
