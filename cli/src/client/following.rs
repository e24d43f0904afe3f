//! Calls that give tasks to the host and then follow them. The tasks go on if the caller goes away.

use serde_json::json;
use towline_proto::calls::*;
use towline_proto::link::Note;
use towline_proto::records::{TaskState, TaskSummary};
use towline_proto::{Error, Result};

use super::call::{Answer, Attendant, Checked, Client, RequestId};
use super::deadline::Deadline;

/// Whoever watches tasks, and may answer what they ask.
pub(crate) trait Observer: Attendant {
    /// Called at first, and whenever a task's state or detail changes.
    fn see(&mut self, client: &Client, news: &WaitReply);
}

pub(crate) struct Unobserved;

impl Attendant for Unobserved {
    fn can_answer(&self) -> bool {
        false
    }

    fn note(&mut self, _: Note) -> Option<String> {
        None
    }
}

impl Observer for Unobserved {
    fn see(&mut self, _: &Client, _: &WaitReply) {}
}

/// `do`, `revise` or `retry`.
pub(crate) trait Starting: Checked<Reply = StartedReply> {
    fn waits(&self) -> bool;
}

macro_rules! starting {
    ($($call:ident),*) => {$(
        impl Starting for $call {
            fn waits(&self) -> bool {
                self.wait
            }
        }
    )*};
}
starting!(Do, Revise, Retry);

fn is_moving(news: &WaitReply) -> bool {
    news.tasks.iter().any(TaskSummary::is_moving)
}

impl Client {
    /// Follows tasks for as long as `goes_on` says, and shows each change until then.
    fn follow(
        &self,
        mut tasks: Vec<String>,
        deadline: Deadline,
        observer: &mut dyn Observer,
        goes_on: impl Fn(&WaitReply) -> bool,
    ) -> Result<Answer<Wait>> {
        // No reply has this cursor, so the first comes at once.
        let (mut client, mut cursor) = (self.clone(), String::new());
        loop {
            let wait = |left: u64| Wait {
                tasks: tasks.clone(),
                timeout_ms: Some(left.min(Wait::TIMEOUT_MS)),
                cursor: Some(cursor.clone()),
            };
            let text = "The host is stopped or out of reach. The tasks go on once it is back".to_owned();
            let mut answer =
                client.persist_telling(deadline, wait, || drop(observer.note(Note::Step { text })))?;
            let news = answer.reply()?;
            let has_ended = !news.timed_out && !goes_on(&news);
            if !news.timed_out && !has_ended {
                observer.see(&self.waiter(), &news);
            }
            if has_ended || deadline.left_ms() == 0 {
                answer.json["timedOut"] = json!(!has_ended);
                return Ok(answer);
            }
            tasks = news.tasks.iter().map(|task| task.id.to_string()).collect();
            (client, cursor) = (self.waiter(), news.cursor);
        }
    }

    pub(crate) fn wait(&self, wait: &Wait, observer: &mut dyn Observer) -> Result<Answer<Wait>> {
        let deadline = wait.timeout_ms.map_or_else(Deadline::never, Deadline::after);
        let mut answer = self.follow(wait.tasks.clone(), deadline, observer, |news| {
            is_moving(news) && news.tasks.iter().all(|task| task.state != TaskState::NeedsYou)
        })?;
        let WaitReply { mut tasks, timed_out, .. } = answer.reply()?;
        // A task that failed just before the wait began counts as much as one that failed just after.
        if wait.tasks.is_empty() && !timed_out {
            let mut open = self.call(&Ls::default(), &RequestId::fresh())?.reply()?.tasks;
            open.retain(|it| it.state <= TaskState::Failed && tasks.iter().all(|task| task.id != it.id));
            tasks.extend(open);
            answer.json["tasks"] = json!(tasks);
        }
        Ok(answer)
    }

    /// Waits through questions and prompts too, unless the caller is a model, which has to be told of them.
    fn outcomes(&self, tasks: Vec<String>, observer: &mut dyn Observer) -> Result<WaitReply> {
        let followed = self.waiter().follow(tasks, Deadline::never(), observer, |news| {
            if news.needs.is_empty() { is_moving(news) } else { self.tool.is_none() }
        });
        followed.and_then(|answer| answer.reply()).map_err(|mut error: Error| {
            error.data.effects_applied = Some(true);
            error.next("The work goes on: towline ls")
        })
    }

    pub(crate) fn start_task<C: Starting>(
        &self,
        call: &C,
        id: &RequestId,
        observer: &mut dyn Observer,
    ) -> Result<Answer<C>> {
        let mut answer = self.call_attended(call, id, observer)?;
        if call.waits() {
            for task in self.outcomes(vec![answer.reply()?.task.id.to_string()], observer)?.tasks {
                let ended = &mut answer.json;
                (ended["state"], ended["detail"], ended["next"]) =
                    (json!(task.state), json!(task.detail), json!(task.next));
            }
        }
        Ok(answer)
    }

    pub(crate) fn review(
        &self,
        call: &Review,
        id: &RequestId,
        observer: &mut dyn Observer,
    ) -> Result<Answer<Review>> {
        let mut answer = self.call(call, id)?;
        let reply = answer.reply()?;
        let Some(reviewer) = reply.reviewer.clone().filter(|_| call.wait) else { return Ok(answer) };
        for own in self.outcomes(vec![reviewer.id.to_string()], observer)?.tasks {
            let has_ended = matches!(own.state, TaskState::Done | TaskState::Dropped);
            let reviewer = Some(reviewer.clone()).filter(|_| !has_ended);
            let mutation = answer.json["mutation"].take();
            answer.json =
                json!(ReviewReply { verdict: own.verdict, reviewer, detail: own.detail, ..reply.clone() });
            answer.json["mutation"] = mutation;
        }
        Ok(answer)
    }

    pub(crate) fn land(
        &self,
        call: &Land,
        id: &RequestId,
        observer: &mut dyn Observer,
    ) -> Result<Answer<Land>> {
        let mut answer = self.call(call, id)?;
        let mut reply = answer.reply()?;
        let queued = Vec::from_iter(reply.landing.drain(..).map(|task| task.id.to_string()));
        if queued.is_empty() {
            return Ok(answer);
        }
        let WaitReply { tasks, needs, .. } = self.outcomes(queued, observer)?;
        for task in tasks {
            let is_queued = task.is_moving() || needs.iter().any(|need| need.task.id == task.id);
            reply.add(task, is_queued);
        }
        let mutation = answer.json["mutation"].take();
        answer.json = json!(reply);
        answer.json["mutation"] = mutation;
        Ok(answer)
    }
}
