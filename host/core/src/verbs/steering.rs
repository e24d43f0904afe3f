//! `steer` and `interrupt`.

use towline_proto::work::Control;

use super::picking;
use super::processes::Process;
use crate::auth::{Caller, agents, lookup, prefixes};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::mail::{Draft, loops, messages, recipients, turns};
use crate::prelude::*;
use crate::records::{dispatches, events, launches, links};
use crate::scheduler::again;
use crate::workers::budgets;

/// How long a steer waits to hear that it was read. Most steps are shorter.
const RECEIPT_MS: u64 = 3000;
const INTERRUPT_MS: u64 = 30_000;
const CORRECTION: &str = "A correction to your work. Follow it from now on, and go on";

/// Whom a call is for.
pub(super) struct Addressee {
    /// None for a chat that has none.
    pub(super) task: Option<TaskRecord>,
    /// None while no worker has the task.
    pub(super) actor: Option<ActorRecord>,
}

impl Addressee {
    /// With no name, the only task whose summary `fits`, which `what` describes.
    pub(super) fn find(
        cx: &Cx,
        caller: &Caller,
        name: Option<&str>,
        what: &str,
        fits: fn(&TaskSummary) -> bool,
    ) -> Result<Self> {
        if let Some(Process { actor, .. }) =
            name.map(|name| idle_chat(cx, caller, name)).transpose()?.flatten()
        {
            agents::require_may_instruct(cx, caller, &actor)?;
            return Ok(Self { task: None, actor: Some(actor) });
        }
        let task = picking::pick(cx, caller, name, what, |task| Ok(fits(&task.summary(cx)?)))?;
        lookup::steered_run(cx, caller, &task)?.require_open()?;
        let worker = task.worker(cx)?.filter(DispatchRecord::is_active);
        Ok(Self { actor: ACTORS.find(cx.tx, worker.map(|it| it.assignee))?, task: Some(task) })
    }

    pub(super) fn launch(&self, cx: &Cx) -> Result<Option<LaunchRecord>> {
        let launch = self.actor.as_ref().map(|actor| launches::of(cx, actor)).transpose()?.flatten();
        Ok(launch.filter(|launch| !launch.has_ended() && !launch.stop_ordered))
    }

    fn not_at_work(&self, cx: &Cx) -> Result<Error> {
        let Some(task) = &self.task else {
            return Ok(Error::new(Code::TerminalNotRunning, "that chat has ended"));
        };
        let TaskSummary { name, state, next, .. } = task.summary(cx)?;
        let error =
            Error::new(Code::InvalidTransition, format!("{name} is {state}, and no worker of it runs"));
        Ok(if state == TaskState::Done {
            error.next(format!("towline revise {name} TEXT"))
        } else {
            next.into_iter().fold(error, Error::next)
        })
    }
}

/// The chat that `name` means, unless it works on a task.
fn idle_chat(cx: &Cx, caller: &Caller, name: &str) -> Result<Option<Process>> {
    let address = match name.parse() {
        Ok(Address::Chat(_)) => name.to_owned(),
        _ if crate::work::names::find(cx, caller, name).is_ok() => return Ok(None),
        _ => prefixes::complete(cx, caller, &format!("session:{name}"))?.unwrap_or_default(),
    };
    let Ok(process) = Process::at(cx, caller, &address, ActorKind::Chat) else { return Ok(None) };
    let has_task = dispatches::latest(cx, &process.actor)?
        .is_some_and(|it| it.is_active() || process.actor.started_as_worker);
    Ok((!has_task).then_some(process))
}

/// Mail that goes into the actor's running turn, and ends an interrupt.
pub(super) fn send(
    cx: &mut Cx,
    caller: &Caller,
    actor: &ActorRecord,
    subject: &str,
    text: &str,
) -> Result<MessageId> {
    limits::check("the text", text, limits::BODY)?;
    if !loops::admit(cx, caller, &actor.id)? {
        return Err(loops::refusal());
    }
    caller.register(cx)?;
    let worker = dispatches::latest(cx, actor)?.filter(DispatchRecord::is_active);
    let to = worker.as_ref().map_or_else(|| recipients::itself(actor), recipients::dispatch);
    let (subject, body, run) = (subject.to_owned(), text.to_owned(), to.run.clone());
    let draft =
        Draft { subject, body, priority: Priority::Urgent, ..Draft::by(caller, MessageType::Dispatch) };
    let Message { id, kind, to_handle, .. } = messages::post(cx, draft, to)?.message;
    events::log(
        cx,
        caller,
        EventKind::MessageSent,
        run.as_ref(),
        json!({"messageId": id, "type": kind, "to": to_handle}),
    )?;
    // It is about to be woken, so it no longer stands still.
    worker
        .map_or(Ok(()), |worker| DispatchRecord { told_idle: false, told_error: false, ..worker }.save(cx))?;
    let is_interrupted =
        |it: &LaunchRecord| it.pause() == Some(Pause::Interrupted) || it.control.is_interrupting;
    if let Some(mut launch) = launches::of(cx, actor)?.filter(|it| is_interrupted(it) && !it.has_ended()) {
        turns::offer(cx, &mut launch)?;
        launch.control(cx, Control::Resume)?;
    }
    Ok(id)
}

fn has_worker(task: &TaskSummary) -> bool {
    matches!(task.state, TaskState::Working | TaskState::Limited)
        || task.next.as_ref().is_some_and(|it| it.starts_with("towline resume "))
}

impl Flow for Steer {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let (name, text) = picking::task_and_text(cx, caller, &self.task, &self.text)?;
        let to = Addressee::find(cx, caller, name, "is at work", has_worker)?;
        match (&to.actor, &to.task) {
            (Some(actor), _) => {
                let id = send(cx, caller, actor, CORRECTION, text)?;
                self.resume(cx, caller, &Progress::Sent(id), Wakeup::Changed)
            }
            (None, Some(task)) if !task.is_settled() => {
                again::add_feedback(cx, task, text.to_owned(), false)?;
                Ok(Step::Done(SteerReply {
                    task: Some(task.named()),
                    delivery: SteerDelivery::NextTurn,
                    message_id: None,
                }))
            }
            _ => Err(to.not_at_work(cx)?),
        }
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Progress::Sent(id) = progress else { return Err(progress.unfit()) };
        let gone = || Error::new(Code::MessageNotFound, "the steer has been deleted");
        let record = MESSAGES.get(cx.tx, id)?.ok_or_else(gone)?;
        let Mailbox::Actor(reader) = &record.mailbox else { return Err(progress.unfit()) };
        let actor = ACTORS.get(cx.tx, reader)?.ok_or_else(gone)?;
        let launch = launches::of(cx, &actor)?;
        let delivery = match &launch {
            _ if record.is_delivered(cx)? => SteerDelivery::Delivered,
            Some(launch) if launch.pause().is_some_and(|pause| pause != Pause::Interrupted) => {
                SteerDelivery::NextTurn
            }
            Some(it)
                if actor.agent.is_some()
                    && it.status == ProcessStatus::Running
                    && !it.control.can_steer
                    && !it.is_idle() =>
            {
                SteerDelivery::NextTurn
            }
            Some(launch)
                if actor.agent.is_some() && links::is_online(cx, &launch.machine) && !wakeup.is_timeout() =>
            {
                return Ok(Step::watch(&launch.id, RECEIPT_MS).remembering(progress.clone()));
            }
            _ => SteerDelivery::Queued,
        };
        Ok(Step::Done(SteerReply { task: task_of(cx, &actor)?, delivery, message_id: Some(id.clone()) }))
    }
}

fn task_of(cx: &Cx, actor: &ActorRecord) -> Result<Option<TaskName>> {
    Ok(TASKS.find(cx.tx, dispatches::latest(cx, actor)?.map(|it| it.task))?.map(|task| task.named()))
}

impl Flow for Interrupt {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let to = Addressee::find(cx, caller, self.task.as_deref(), "is at work", |it| {
            it.state.is_moving() && has_worker(it)
        })?;
        let (Some(actor), Some(mut launch)) = (&to.actor, to.launch(cx)?) else {
            return Err(to.not_at_work(cx)?);
        };
        launch.require_pausable(cx)?;
        let text = self.text.as_deref().filter(|text| !text.trim().is_empty());
        if actor.agent.is_none() && (text.is_some() || !budgets::is_pausable(actor)) {
            let message = format!("{} is no agent, so it has no turn to end", actor.address());
            return Err(Error::invalid(message)
                .next("With no text, a command that Towline started for a task is suspended"));
        }
        // The keeper knows of a steer only if its agent takes one in mid-turn.
        let has_steer = !launch.control.can_steer
            && launch.pause().is_none()
            && !URGENT.within(Mailbox::Actor(actor.id.clone())).is_empty(cx.tx)?;
        launch.control(
            cx,
            Control::Interrupt { goes_on: text.is_some() || has_steer && actor.agent.is_some() },
        )?;
        text.map(|text| send(cx, caller, actor, CORRECTION, text)).transpose()?;
        launch = LAUNCHES.linked(cx.tx, &launch.id)?;
        launch.control.is_interrupting = true;
        launch.save(cx);
        let data = json!({"address": actor.address(), "taskId": to.task.as_ref().map(|task| &task.id)});
        events::log(cx, caller, EventKind::WorkerInterrupted, to.task.as_ref().map(|task| &task.run), data)?;
        self.resume(cx, caller, &Progress::Launch(launch.id), Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Process { actor, launch } = Process::of_launch(cx, progress.launch()?)?;
        let is_confirmed = !launch.control.is_interrupting || launch.has_ended();
        if !is_confirmed && links::is_online(cx, &launch.machine) && !wakeup.is_timeout() {
            return Ok(Step::watch(&launch.id, INTERRUPT_MS).remembering(progress.clone()));
        }
        Ok(Step::Done(InterruptReply {
            task: task_of(cx, &actor)?,
            is_confirmed,
            activity: launch.activity(cx),
        }))
    }
}
