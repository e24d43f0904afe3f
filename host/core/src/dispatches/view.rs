//! A dispatch as callers see it, and what they should do about it next.

use towline_proto::records::{
    Activity, Dispatch, Liveness, LivenessView, NextAction, Projection, Stage, TerminalState, Worker,
};
use towline_proto::{MessageId, Result};

use super::DispatchRecord;
use crate::scope::Cx;
use crate::{actors, questions, tasks};

impl DispatchRecord {
    pub(crate) fn view(&self) -> Dispatch {
        Dispatch {
            id: self.id.clone(),
            run_id: self.run.clone(),
            task_id: self.task.clone(),
            assignee_handle: self.assignee_handle.clone(),
            status: self.status,
            failure_count: self.failure_count,
            last_failure: self.last_failure.clone(),
            depth: self.depth,
            retry_of_dispatch_id: self.retry_of.clone(),
            dispatched_at: self.dispatched_at,
            completed_at: self.completed_at,
            last_heartbeat_at: self.last_heartbeat_at,
        }
    }

    pub(crate) fn worker(&self, cx: &Cx) -> Result<Worker> {
        let launch = self.process(cx)?;
        let liveness = match (&launch, &self.launch) {
            (Some(launch), _) => launch.liveness(cx),
            (None, Some(_)) => Liveness::Exited,
            (None, None) => Liveness::Unverifiable,
        };
        let question =
            if self.status.is_active() { questions::asked_by(cx, &self.assignee)?.pop() } else { None };
        let activity = match &launch {
            _ if !self.status.is_active() => Activity::Done,
            Some(launch) if launch.activity(cx) == Activity::Blocked => Activity::Blocked,
            _ if question.is_some() => Activity::Waiting,
            Some(launch) => launch.activity(cx),
            None => Activity::Unknown,
        };
        let task = tasks::linked(cx, &self.task)?;
        let actor = actors::get(cx, &self.assignee)?.filter(|actor| actor.launch == self.launch);
        let blocked_since = launch.as_ref().and_then(|launch| Some(launch.prompts.first()?.at));
        Ok(Worker {
            agent: actor.as_ref().and_then(|actor| Some(actor.agent.as_ref()?.name.clone())),
            usage: actor.map(|actor| actor.usage(launch.as_ref())).unwrap_or_default(),
            blocked_since,
            verify: self.verify.as_ref().map(|verify| verify.command.clone()),
            checking_since: self.checking_since,
            evidence: self.evidence.clone(),
            dispatch_id: self.id.clone(),
            task_id: self.task.clone(),
            run_id: self.run.clone(),
            machine: self.machine_name.clone(),
            worker_state: self.state,
            dispatch_status: self.status,
            agent_terminal_handle: self.assignee_handle.clone(),
            terminal_state: self.terminal_state,
            projection: Projection {
                liveness: LivenessView { verdict: liveness },
                stage: Stage { activity },
                next_action: self.next_action(question, liveness, activity),
            },
            title: task.label,
            started_at: self.dispatched_at,
            pid: launch.as_ref().and_then(|launch| launch.pid),
            exit_code: launch.and_then(|launch| launch.exit?.status()),
        })
    }

    fn next_action(&self, question: Option<MessageId>, liveness: Liveness, activity: Activity) -> NextAction {
        let id = self.id.as_str();
        let (kind, argv) = match &question {
            _ if activity == Activity::Blocked => ("approve", vec!["pending"]),
            Some(question) => ("reply", vec!["reply", "--id", question.as_str(), "--body", "TEXT"]),
            None if self.status.is_active()
                && liveness == Liveness::Unverifiable
                && self.launch.is_some() =>
            {
                ("inspect", vec!["machine", "doctor", self.machine_name.as_str()])
            }
            None if self.status.is_active() => ("wait", vec!["check", "--wait"]),
            None if self.terminal_state == TerminalState::Reclaimable => {
                ("release", vec!["worker-release", "--dispatch", id])
            }
            None => ("none", vec![]),
        };
        NextAction { kind: kind.into(), argv: argv.into_iter().map(String::from).collect() }
    }
}
