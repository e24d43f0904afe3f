//! Holds what the callers wrote down against what the host has.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;
use towline_tests::{Fields, Shell};

use super::fleet::Fleet;
use super::log::{self, Act, Line, Told, text};
use super::work::{LEAD, STARTS};

#[derive(Clone)]
pub(super) struct Evidence {
    pub(super) logs: Vec<Vec<Line>>,
    /// How many processes each start caused.
    pub(super) processes: BTreeMap<String, usize>,
    /// Each with the address in whose inbox it is, as `reader`.
    pub(super) messages: Vec<Value>,
    pub(super) tasks: Vec<Value>,
    pub(super) events: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wrong {
    Lost,
    Doubled,
    Miscredited,
    Altered,
    Reordered,
    /// It was refused, or nobody asked for it.
    Unasked,
}

pub(super) type Findings = Vec<(Wrong, String)>;

impl Evidence {
    pub(super) fn gather(fleet: &Fleet) -> Self {
        let clerks =
            fleet.sites.iter().map(|site| (site.shell.named("clerk"), format!("clerk@{}", site.name)));
        let (mut messages, mut tasks) = (Vec::new(), Vec::new());
        for (shell, address) in clerks.chain([(fleet.lead().clone(), LEAD.into())]) {
            let mut inbox = shell.pages("inbox", "messages");
            inbox.iter_mut().for_each(|message| message["reader"] = address.as_str().into());
            messages.extend(inbox);
            tasks.extend(shell.pages("task-list", "tasks"));
        }
        let starts = fs::read_dir(fleet.world.path(STARTS)).unwrap().flatten().map(|start| {
            let pids = fs::read_to_string(start.path().join("pids")).unwrap_or_default();
            (start.file_name().into_string().unwrap(), pids.lines().count())
        });
        let (logs, events) = (log::read_all(&fleet.world), events(fleet.lead()));
        Self { logs, processes: starts.collect(), messages, tasks, events }
    }

    pub(super) fn check(&self) -> Findings {
        let mut check = Check { evidence: self, effects: BTreeMap::new(), findings: Vec::new() };
        check.index();
        self.logs.iter().for_each(|log| check.calls(log));
        check.leftovers();
        check.deliveries();
        check.findings
    }
}

fn events(lead: &Shell) -> Vec<Value> {
    lead.plain("events --jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A message or a task, with the event that says who made it.
struct Effect<'a> {
    record: &'a Value,
    event: &'a Value,
}

struct Check<'a> {
    evidence: &'a Evidence,
    /// By subject or title. Each is taken out as the call that explains it is found.
    effects: BTreeMap<String, Vec<Effect<'a>>>,
    findings: Findings,
}

impl<'a> Check<'a> {
    fn require(&mut self, holds: bool, wrong: Wrong, about: impl FnOnce() -> String) {
        if !holds {
            self.findings.push((wrong, about()));
        }
    }

    fn lines(&self) -> impl Iterator<Item = &'a Line> + use<'a> {
        self.evidence.logs.iter().flatten()
    }

    /// Pairs each record with its one event, and each event with a record.
    fn index(&mut self) {
        let Evidence { messages, tasks, events, .. } = self.evidence;
        let mut by_id = BTreeMap::new();
        for event in events {
            let field = match event.text("kind").as_str() {
                "message_sent" => "data.messageId",
                "task_created" => "data.taskId",
                "dispatch_ended" => "data.dispatchId",
                _ => continue,
            };
            let first = by_id.insert(event.text(field), event).is_none();
            self.require(first, Wrong::Doubled, || event.to_string());
        }
        for record in messages.iter().chain(tasks) {
            let ends_dispatch = record["type"] == "worker_done" || record["type"] == "escalation";
            let payload = if ends_dispatch { record.embedded("payload") } else { Value::Null };
            let id = payload["dispatchId"].as_str().or(record["id"].as_str()).unwrap();
            let key = record["subject"].as_str().or(record["task_title"].as_str()).unwrap();
            match by_id.remove(id) {
                Some(event) => self.effects.entry(key.into()).or_default().push(Effect { record, event }),
                None => self.findings.push((Wrong::Doubled, format!("no event is left for {key}: {id}"))),
            }
        }
        // Answers are in the mailboxes of workers, which say themselves what they got.
        let (answers, others): (Vec<&Value>, _) =
            by_id.into_values().partition(|event| event["kind"] == "message_sent" && event["actor"] == LEAD);
        let answered = self.lines().filter(|line| matches!(line, Line::Answered { .. })).count();
        let about = || format!("{} answers were sent to {answered} questions", answers.len());
        self.require(answers.len() >= answered, Wrong::Lost, about);
        self.require(answers.len() <= answered, Wrong::Doubled, about);
        // A start that fails at once is told to its caller, and is no mail.
        for event in others.into_iter().filter(|event| !self.evidence.never_started(&event["data"]["taskId"]))
        {
            self.findings.push((Wrong::Lost, format!("there is no record of {event}")));
        }
    }

    /// One caller's log.
    fn calls(&mut self, log: &'a [Line]) {
        let Line::Iam { address, machine } = &log[0] else { panic!("a log starts with {:?}", log[0]) };
        let mut calls: Vec<(&String, &Act, &Told)> = Vec::new();
        for line in log {
            match line {
                Line::Tried { act: Act::Answer | Act::Release, .. } => {}
                Line::Tried { key, act, told } => match calls.last_mut().filter(|(last, ..)| *last == key) {
                    Some((.., best)) => *best = told.max(best),
                    None => calls.push((key, act, told)),
                },
                Line::Answered { key, answer } => {
                    self.require(*answer == text(key), Wrong::Altered, || format!("the answer to {key}"));
                }
                Line::Left { task, status } => self.task(address, task, status),
                _ => {}
            }
        }
        let mut last_seq = 0;
        for (key, act, told) in calls {
            let effects = self.effects.remove(key).unwrap_or_default();
            let about =
                || format!("{key} ({act:?} by {address}, told {told:?}), found {} times", effects.len());
            let forbidden = matches!(told, Told::Refused(_)) || *act == Act::Stray;
            self.require(!told.is_acknowledged() || !effects.is_empty(), Wrong::Lost, about);
            self.require(!forbidden || effects.is_empty(), Wrong::Unasked, about);
            self.require(effects.len() <= 1, Wrong::Doubled, about);
            self.require(
                self.evidence.processes.get(key).is_none_or(|count| *count <= 1),
                Wrong::Doubled,
                about,
            );
            let Some(Effect { record, event }) = effects.first() else { continue };

            let by_message = record.get("from_handle").map(|from| [from, &record["origin"]["machine"]]);
            for [actor, origin] in
                by_message.into_iter().chain([[&event["actor"], &event["origin"]["machine"]]])
            {
                self.require(actor == address && origin == machine, Wrong::Miscredited, about);
            }
            let (sent, reader) = match act {
                Act::Question => (key.clone(), Some(LEAD)),
                Act::Report => (text(key), Some(LEAD)),
                Act::Mail { to } => (text(key), Some(to.as_str())),
                _ => (text(key), None),
            };
            self.require(record.get("body").unwrap_or(&record["spec"]) == &sent, Wrong::Altered, about);
            self.require(record["reader"].as_str() == reader, Wrong::Miscredited, about);
            if told.is_acknowledged() {
                let seq = event["seq"].as_u64().unwrap();
                self.require(std::mem::replace(&mut last_seq, seq) < seq, Wrong::Reordered, about);
            }
        }
    }

    /// The task ended as its worker left it. Takes the mail that the host wrote in that worker's name.
    fn task(&mut self, address: &str, id: &str, status: &str) {
        let task = self.evidence.tasks.iter().find(|task| task["id"] == id);
        let about = || format!("{id} should be {status}: {:.300}", task.unwrap_or_default().to_string());
        self.require(task.is_some_and(|task| task["status"] == status), Wrong::Lost, about);
        let Some(task) = task else { return };
        if status == "ready" {
            self.effects.remove(&format!("Worker failed to start: {}", task.text("task_title")));
            return;
        }
        let result: Value =
            task["result"].as_str().map_or(Value::Null, |it| serde_json::from_str(it).unwrap());
        self.require(result.is_null() || result["reportedBy"] == address, Wrong::Miscredited, about);
        // The subject of a report by exit status starts with the task's title.
        if let Some(subject) =
            result["subject"].as_str().filter(|it| it.starts_with(&task.text("task_title")))
        {
            self.effects.remove(subject);
        }
    }

    fn leftovers(&mut self) {
        for Effect { record, .. } in std::mem::take(&mut self.effects).into_values().flatten() {
            self.findings.push((Wrong::Unasked, format!("{:.1000}", record.to_string())));
        }
    }

    /// Each message was in one delivery to its reader, which was not repeated once acknowledged.
    fn deliveries(&mut self) {
        let mut handed: BTreeMap<&str, BTreeSet<(&String, &String)>> = BTreeMap::new();
        for log in &self.evidence.logs {
            let (Line::Iam { address, .. }, mut over) = (&log[0], BTreeSet::new()) else { continue };
            for line in log {
                match line {
                    Line::Acknowledged { delivery } => _ = over.insert(delivery),
                    Line::Received { delivery, messages } => {
                        self.require(!over.contains(delivery), Wrong::Doubled, || {
                            format!("{delivery} came back")
                        });
                        messages
                            .iter()
                            .for_each(|id| _ = handed.entry(id).or_default().insert((address, delivery)));
                    }
                    _ => {}
                }
            }
        }
        for message in &self.evidence.messages {
            let to = handed.remove(message.text("id").as_str()).unwrap_or_default();
            let about = || format!("{} was handed to {to:?}", message["subject"]);
            self.require(!to.is_empty(), Wrong::Lost, about);
            self.require(to.len() <= 1, Wrong::Doubled, about);
            self.require(
                to.iter().all(|(reader, _)| message["reader"] == **reader),
                Wrong::Miscredited,
                about,
            );
        }
        self.findings
            .extend(handed.keys().map(|id| (Wrong::Lost, format!("{id} was read, and is not stored"))));
    }
}

impl Evidence {
    fn never_started(&self, id: &Value) -> bool {
        let is_it =
            |line: &Line| matches!(line, Line::Left { task, status } if id == task && status == "ready");
        self.logs.iter().flatten().any(is_it)
    }
}
