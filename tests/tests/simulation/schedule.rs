//! The starts that the host makes by itself, judged by the processes that really run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use towline_proto::{DispatchId, LaunchId, TaskId};
use towline_tests::Fields;

use crate::relay::Stage;
use crate::run::Simulation;
use crate::verdict::{Kind, require};

const MOST_QUEUED: usize = 3;
const BREAKER: usize = 3;

#[derive(Default)]
pub(crate) struct Schedule {
    /// Of the machine. A seed that has none queues nothing.
    cap: Option<usize>,
    queued: BTreeSet<TaskId>,
    pub(crate) started_for: BTreeMap<LaunchId, (TaskId, DispatchId)>,
}

impl Simulation {
    pub(crate) fn set_cap(&mut self) {
        if let cap @ Some(_) = [None, None, Some(1), Some(2)][self.random.usize(..4)] {
            self.lead("machine set", json!({"name": "box", "maxWorkers": cap})).expect("a cap");
            self.facts.schedule.cap = cap;
        }
    }

    pub(crate) fn queue_worker(&mut self) {
        let Schedule { cap, queued, .. } = &self.facts.schedule;
        if cap.is_some() && queued.len() < MOST_QUEUED {
            let start = json!({"spec": "Work", "on": "box", "command": ["sh"], "whenReady": true});
            let reply = self.lead("worker-start", start).expect("it is queued, link or no link");
            self.facts.schedule.queued.insert(reply.text("taskId").as_str().into());
        }
    }

    /// After every step.
    pub(crate) fn judge_processes(&self) -> Result<(), String> {
        let Schedule { cap: Some(cap), queued, started_for } = &self.facts.schedule else { return Ok(()) };
        let (mut load, mut tasks) = (0, BTreeSet::new());
        for process in self.relay.processes.iter().filter(|process| process.stage == Stage::Running) {
            let (task, dispatch) = &started_for[&process.launch];
            require!(tasks.insert(task), "run twice at once: {task}");
            // One that was started by hand lives on after its report, but has given up its slot.
            let mut reports = self.facts.calls.iter().filter(|call| call.kind == Kind::Report);
            let is_spare =
                !queued.contains(task) && reports.any(|call| call.dispatch.as_ref() == Some(dispatch));
            load += usize::from(!is_spare && !self.facts.given_up.contains(dispatch));
        }
        require!(load <= *cap, "past the cap: {load} workers run, of {cap}");
        Ok(())
    }

    /// Once all is calm.
    pub(crate) fn judge_schedule(&mut self) -> Result<(), String> {
        let Some(cap) = self.facts.schedule.cap else { return Ok(()) };
        self.judge_processes()?;
        let [tasks, workers] =
            ["task-list", "worker-list"].map(|verb| self.lead(verb, json!({})).expect("a list"));
        let count = |state: &str| workers["counts"][state].as_u64().unwrap_or_default() as usize;
        let load = count("active") + count("release_pending");
        for task in tasks.list("tasks").iter().filter(|task| task["when_ready"].is_object()) {
            if task["status"] == "ready" {
                require!(load == cap, "left waiting beside a free slot: {task}");
                self.facts.met("a start that waited for a slot");
            }
            let own = workers.list("workers").iter().filter(|worker| worker["taskId"] == task["id"]);
            let own: Vec<_> = own.collect();
            require!(own.len() <= BREAKER, "retried past the breaker: {task}");
            if own.len() > 1 {
                self.facts.met("a crash that the host retried");
            }
            for worker in own.iter().filter(|worker| worker["dispatchStatus"] == "completed") {
                require!(worker["terminalState"] == "released", "never released: {worker}");
                self.facts.met("a worker that the host released");
            }
        }
        Ok(())
    }
}
