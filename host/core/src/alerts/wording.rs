//! What an alert says, if it is still true and its target may know.

use std::collections::BTreeMap;

use towline_proto::alerts::{Alert, AlertKind};

use super::targets::NamedTarget;
use crate::mail::questions;
use crate::prelude::*;
use crate::records::{dispatches, links};
use crate::scheduler::progress::{self, Cause};
use crate::workers::budgets;

const LONGEST_DETAIL: usize = 300;

/// A state of a task that somebody may want to hear of.
pub(super) struct Standing {
    kind: AlertKind,
    summary: TaskSummary,
    /// It differs for each new cause.
    pub(super) digest: String,
}

/// None for what a person has just done themselves, and for a question, which has an alert of its own.
pub(super) fn standing(cx: &Cx, task: &TaskRecord) -> Result<Option<Standing>> {
    let (summary, worker) = (task.summary(cx)?, task.worker(cx)?);
    let kind = match summary.state {
        TaskState::NeedsYou => {
            let pause =
                worker.as_ref().map(|it| it.process(cx)).transpose()?.flatten().and_then(|it| it.pause());
            let is_stuck = match task.status {
                TaskStatus::Dispatched => {
                    pause != Some(Pause::Interrupted) && task.needs(cx, worker.as_ref())?.is_empty()
                }
                TaskStatus::Ready => budgets::obstacle(cx, task)?.is_some(),
                _ => false,
            };
            (is_stuck || summary.held.is_some()).then_some(AlertKind::NeedsYou)
        }
        TaskState::Failed => Some(AlertKind::Failed),
        TaskState::Done if task.reviews.is_none() => Some(AlertKind::Done),
        TaskState::Landed => Some(AlertKind::Landed),
        TaskState::Limited => Some(AlertKind::Limited),
        _ => None,
    };
    let next = summary.next.as_ref().filter(|_| kind == Some(AlertKind::NeedsYou));
    let digest = digest(&[&json!([kind, task.dispatch, task.rounds, summary.held, next]).to_string()]);
    Ok(kind.filter(|_| task.phase != Phase::Archived).map(|kind| Standing { kind, summary, digest }))
}

pub(super) fn write(cx: &Cx, topic: &AlertTopic, at: Time, to: &NamedTarget) -> Result<Option<Alert>> {
    let Some(member) = &to.member else { return Ok(None) };
    let writer = Writer { cx, member, at };
    let alert = match topic {
        AlertTopic::Task(id, digest) => writer.task(id, digest)?,
        AlertTopic::Pending(seq) => PENDING.get(cx.tx, seq)?.map_or(Ok(None), |item| writer.pending(item))?,
        AlertTopic::Event(seq) => EVENTS.get(cx.tx, seq)?.map_or(Ok(None), |event| writer.event(event))?,
        AlertTopic::Warning(seq) => WARNINGS.get(cx.tx, seq)?.map_or(Ok(None), |it| writer.warning(it))?,
    };
    Ok(alert.filter(|alert| to.target.on.contains(&alert.kind)))
}

struct Writer<'c, 'a, 't> {
    cx: &'c Cx<'a, 't>,
    member: &'c MemberId,
    at: Time,
}

/// Anybody's text, as a line with nothing in it that a terminal or a phone would act on.
fn line(text: &str, most: usize) -> String {
    let is_hidden =
        |it: char| it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    one_line(&clipped(text, 4 * most).replace(is_hidden, " "), most)
}

impl Writer<'_, '_, '_> {
    fn role(&self, run: &RunId) -> Result<Option<RunRole>> {
        let role = |run: RunRecord| {
            if run.owner == *self.member {
                Some(RunRole::Coordinate)
            } else {
                run.shares.get(self.member).copied()
            }
        };
        Ok(RUNS.get(self.cx.tx, run)?.and_then(role))
    }

    fn alert(&self, kind: AlertKind, summary: &str, detail: Option<&str>, next: Option<String>) -> Alert {
        let (summary, detail) = (line(summary, 200), detail.map(|text| line(text, LONGEST_DETAIL)));
        Alert { kind, at: self.at, run_id: None, task_id: None, task: None, summary, detail, next, url: None }
    }

    /// What a worker said is mail, which a run's viewers do not read.
    fn about(
        &self,
        task: &TaskRecord,
        kind: AlertKind,
        detail: Option<&str>,
        next: Option<String>,
    ) -> Result<Option<Alert>> {
        let what = match kind {
            AlertKind::Failed => "has failed",
            AlertKind::Done => "is done",
            AlertKind::Landed => "has landed",
            AlertKind::Limited => "waits for its quota",
            _ => "needs you",
        };
        let least = if kind == AlertKind::NeedsYou { RunRole::Answer } else { RunRole::View };
        let Some(role) = self.role(&task.run)?.filter(|role| *role >= least) else { return Ok(None) };
        let alert = self.alert(
            kind,
            &format!("{} {what}", task.name()),
            detail.filter(|_| role >= RunRole::Answer),
            next,
        );
        let (run_id, task_id) = (Some(task.run.clone()), Some(task.id.clone()));
        Ok(Some(Alert { run_id, task_id, task: Some(task.name().to_owned()), ..alert }))
    }

    fn about_run(&self, run: &RunId, least: RunRole, alert: Alert) -> Result<Option<Alert>> {
        Ok((self.role(run)? >= Some(least)).then(|| Alert { run_id: Some(run.clone()), ..alert }))
    }

    fn task(&self, id: &TaskId, digest: &str) -> Result<Option<Alert>> {
        let Some(task) = TASKS.get(self.cx.tx, id)? else { return Ok(None) };
        let Some(Standing { kind, summary, .. }) =
            standing(self.cx, &task)?.filter(|now| now.digest == digest)
        else {
            return Ok(None);
        };
        self.about(&task, kind, summary.detail.as_deref(), summary.next)
    }

    fn pending(&self, item: PendingItem) -> Result<Option<Alert>> {
        let cx = self.cx;
        let (asker, run, id, text, command) = match item {
            PendingItem::Gate(id) => {
                let gate = GATES.linked(cx.tx, &id)?.gate;
                return self.need(&TASKS.linked(cx.tx, &gate.task_id)?, id.as_str());
            }
            PendingItem::Comment(..) => return Ok(None),
            PendingItem::Question(id) => {
                let record = MESSAGES.linked(cx.tx, &id)?;
                let (text, command) =
                    (questions::view(&record, None).question, format!("reply --id {id} --body TEXT"));
                match record.mailbox {
                    Mailbox::Run(run) => (record.from, Some(run), id.to_string(), text, command),
                    Mailbox::Actor(reader) => {
                        let alert = self.alert(
                            AlertKind::NeedsYou,
                            &format!("{} needs you", record.message.from_handle),
                            Some(&text),
                            Some(format!("towline {command}")),
                        );
                        let reader =
                            ACTORS.get(cx.tx, reader)?.filter(|it| it.actor.kind() == ActorKind::Name);
                        return Ok(self.owns(reader.map(|it| it.machine))?.then_some(alert));
                    }
                }
            }
            PendingItem::Approval(launch, seq) => {
                let Some(launch) = LAUNCHES.get(cx.tx, launch)? else { return Ok(None) };
                let Some(prompt) = launch.prompts.iter().find(|it| it.seq == seq) else { return Ok(None) };
                let text = format!("It asks to use {}: {}", prompt.tool, prompt.detail);
                (Some(launch.actor.clone()), None, prompt.public_id(), text, "pending".into())
            }
        };
        let asker = ACTORS.find(cx.tx, asker)?;
        let worker = asker.as_ref().map(|it| dispatches::latest(cx, it)).transpose()?.flatten();
        if let Some(worker) =
            worker.filter(|it| it.is_active() && run.as_ref().is_none_or(|run| *run == it.run))
        {
            return self.need(&TASKS.linked(cx.tx, &worker.task)?, &id);
        }
        let who = asker.as_ref().map_or_else(|| "An agent".into(), ActorRecord::address);
        let alert = self.alert(
            AlertKind::NeedsYou,
            &format!("{who} needs you"),
            Some(&text),
            Some(format!("towline {command}")),
        );
        match run {
            Some(run) => self.about_run(&run, RunRole::Answer, alert),
            None => Ok(self.owns(asker.map(|it| it.made_from))?.then_some(alert)),
        }
    }

    fn owns(&self, machine: Option<MachineId>) -> Result<bool> {
        Ok(MACHINES.find(self.cx.tx, machine)?.is_some_and(|machine| machine.member == *self.member))
    }

    fn need(&self, task: &TaskRecord, id: &str) -> Result<Option<Alert>> {
        let needs = task.needs(self.cx, task.worker(self.cx)?.as_ref())?;
        let Some(need) = needs.into_iter().find(|need| need.id == id && task.phase == Phase::Open) else {
            return Ok(None);
        };
        let command = match need.approval {
            Some(prompt) if prompt.answerable => format!("towline approve {} --approval {id}", task.name()),
            Some(prompt) => format!("towline terminal attach --terminal {}", prompt.address),
            None => format!("towline answer {} TEXT", task.name()),
        };
        self.about(task, AlertKind::NeedsYou, Some(&need.text), Some(command))
    }

    fn event(&self, EventRecord { event, machine, member }: EventRecord) -> Result<Option<Alert>> {
        let (cx, is) = (self.cx, |kind: EventKind| event.kind == kind.word());
        if is(EventKind::MachineOffline) {
            let is_news =
                member == *self.member && machine != cx.host.setup.machine && !links::is_online(cx, &machine);
            let offline = |MachineRecord { name, .. }| {
                let next = Some(format!("towline machine doctor {name}"));
                self.alert(AlertKind::MachineOffline, &format!("{name} is offline"), None, next)
            };
            return Ok(MACHINES.get(cx.tx, &machine)?.filter(|_| is_news).map(offline));
        }
        let Some(run) = event.run_id.as_ref() else { return Ok(None) };
        let title = || Result::Ok(line(&OBJECTIVES.get(cx.tx, run)?.unwrap_or_default(), 80));
        // Nobody's name is a chat's address.
        let is_closed_by_agent =
            is(EventKind::RunClosed) && event.actor.as_ref().is_some_and(|it| it.starts_with("session:"));
        if is(EventKind::RunFinished) || is_closed_by_agent {
            let counts: Option<BTreeMap<_, _>> =
                event.data.get("counts").and_then(|it| serde_json::from_value(it.clone()).ok());
            let tally = progress::tally(&counts.or(TASK_COUNTS.get(cx.tx, run)?).unwrap_or_default());
            let next = Some(format!("towline report --run {run}"));
            let alert = self.alert(
                AlertKind::RunFinished,
                &format!("Run finished: {}", title()?),
                Some(&tally),
                next,
            );
            return self.about_run(run, RunRole::View, alert);
        }
        let (detail, command) = if is(EventKind::GithubHeld) && !REMARK_STATES.within(run).is_empty(cx.tx)? {
            (
                format!("A comment on GitHub is held: {}", event.data["reason"].as_str().unwrap_or_default()),
                "pending".into(),
            )
        } else if is(EventKind::RunStalled)
            && let Some(Cause { task, what, remedy, .. }) = self.untold_stall(run)?
        {
            (format!("{} {what}", task.name()), remedy)
        } else {
            return Ok(None);
        };
        let next = Some(format!("towline {}", line(&command, LONGEST_DETAIL)));
        let alert =
            self.alert(AlertKind::NeedsYou, &format!("Run stalled: {}", title()?), Some(&detail), next);
        self.about_run(run, RunRole::Answer, alert)
    }

    /// A cause of the run's stall that has no alert of its own.
    fn untold_stall(&self, run: &RunId) -> Result<Option<Cause>> {
        let cx = self.cx;
        if !WATCHED_RUNS.get(cx.tx, run)?.is_some_and(|watch| watch.told_of_stall) {
            return Ok(None);
        }
        for cause in progress::causes(cx, run)? {
            let has_own = standing(cx, &cause.task)?
                .is_some_and(|it| matches!(it.kind, AlertKind::NeedsYou | AlertKind::Failed));
            if !has_own && cause.task.needs(cx, cause.task.worker(cx)?.as_ref())?.is_empty() {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    fn warning(&self, WarningRecord { member, warning, cause, .. }: WarningRecord) -> Result<Option<Alert>> {
        let lasts = match &cause {
            Some(cause) => cause.lasts(self.cx)?,
            None => warning.code == "data_damaged",
        };
        let alert = || {
            self.alert(
                AlertKind::NeedsYou,
                "Towline needs you",
                Some(&warning.message),
                Some("towline status".into()),
            )
        };
        Ok((lasts && member == *self.member).then(alert))
    }
}
