//! A dispatch as callers see it, and what they should do about it next.

use towline_proto::Group;

use crate::auth::Caller;
use crate::mail::{Recipient, questions, recipients};
use crate::prelude::*;
use crate::records::dispatches;
use crate::transfer::repos;

impl DispatchRecord {
    pub(crate) fn worker(&self, cx: &Cx) -> Result<Worker> {
        let launch = self.process(cx)?;
        let liveness = match (&launch, &self.launch) {
            (Some(launch), _) => launch.liveness(cx),
            (None, Some(_)) => Liveness::Exited,
            (None, None) => Liveness::Unverifiable,
        };
        let question = if self.is_active() { questions::asked_by(cx, &self.assignee)?.pop() } else { None };
        let activity = match &launch {
            _ if !self.is_active() => Activity::Done,
            Some(launch) if launch.activity(cx) == Activity::Blocked => Activity::Blocked,
            Some(launch) if launch.pause().is_some() => launch.activity(cx),
            _ if question.is_some() => Activity::Waiting,
            Some(launch) => launch.activity(cx),
            None => Activity::Unknown,
        };
        let task = TASKS.linked(cx.tx, &self.task)?;
        let actor = ACTORS.get(cx.tx, &self.assignee)?.filter(|actor| actor.launch == self.launch);
        let blocked_since = launch.as_ref().and_then(|launch| Some(launch.prompts.first()?.at));
        let until =
            launch.as_ref().filter(|_| activity == Activity::Limited).and_then(|it| it.pause()?.until());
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
            worker_state: self.worker_state(),
            dispatch_status: self.status(),
            agent_terminal_handle: self.assignee_handle.clone(),
            terminal_state: self.terminal_state(),
            projection: Projection {
                liveness: LivenessView { verdict: liveness },
                stage: Stage { activity, until },
                next_action: self.next_action(question, liveness, activity),
            },
            title: task.label,
            started_at: self.dispatched_at,
            resource: WorkerResource {
                terminal_handle: self.assignee_handle.clone(),
                worktree_id: self
                    .worktree
                    .as_ref()
                    .map(|it| repos::worktree_id(&repos::id(&self.machine, &it.repo), &it.path)),
            },
            pid: launch.as_ref().and_then(|launch| launch.pid),
            exit_code: launch.and_then(|launch| launch.exit?.status()),
        })
    }

    fn next_action(&self, question: Option<MessageId>, liveness: Liveness, activity: Activity) -> NextAction {
        let id = self.id.as_str();
        let (kind, argv) = match &question {
            _ if activity == Activity::Blocked => ("approve", vec!["pending"]),
            _ if activity == Activity::Paused => ("resume", vec!["resume", id]),
            Some(question) => ("reply", vec!["reply", "--id", question.as_str(), "--body", "TEXT"]),
            None if self.is_active() && liveness == Liveness::Unverifiable && self.launch.is_some() => {
                ("inspect", vec!["machine", "doctor", self.machine_name.as_str()])
            }
            None if self.is_active() => ("wait", vec!["check", "--wait"]),
            None if self.terminal_state() == TerminalState::Reclaimable => {
                ("release", vec!["worker-release", "--dispatch", id])
            }
            None => ("none", vec![]),
        };
        NextAction { kind: kind.into(), argv: argv.into_iter().map(String::from).collect() }
    }
}

/// The workers of `run` that a group means, without the caller.
pub(crate) fn group(cx: &Cx, caller: &Caller, group: &Group, run: &RunRecord) -> Result<Vec<Recipient>> {
    let open = [TerminalState::Active, TerminalState::Reclaimable, TerminalState::Retained];
    let ranges = open.map(|state| dispatches::within(&run.id, Some(state)));
    let members = Range::merged_page(&ranges, cx.tx, Paging::oldest(&None, Paging::MOST)?, |id| {
        let member = DISPATCHES.linked(cx.tx, &id)?;
        let Worker { projection, agent: launched_as, .. } = member.worker(cx)?;
        let running = member.launch.is_some() && projection.liveness.verdict != Liveness::Exited;
        let present = member.assignee != caller.id && (member.is_active() || running);
        let launch = LAUNCHES.find(cx.tx, member.launch.as_ref())?;
        let (program, cwd) = launch.map(|launch| (launch.program, launch.cwd)).unwrap_or_default();
        let program = program.unwrap_or_default();
        let meant = match group {
            Group::All => true,
            Group::Idle => projection.stage.activity == Activity::Done,
            Group::Agent(agent) => {
                launched_as.as_deref().or(program.rsplit(['/', '\\']).next()) == Some(agent)
            }
            Group::Worktree(id) => cwd.is_some_and(|cwd| repos::worktree_holds(id, &member.machine, &cwd)),
        };
        Ok((present && meant).then_some(id))
    })?;
    members.items.iter().map(|id| Ok(recipients::dispatch(&DISPATCHES.linked(cx.tx, id)?))).collect()
}
