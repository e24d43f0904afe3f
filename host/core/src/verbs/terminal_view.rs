//! Terminals as callers see them, with what only their machines know.

use std::time::Duration;

use towline_proto::work::{Answer, Output, Query};

use super::processes::Process;
use crate::calls::{Awaiting, Step, Wakeup};
use crate::prelude::*;
use crate::records::links;
use crate::transfer::worktrees;

/// A link can be dead for some seconds before that shows, and the rest of a listing is worth having without it.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn view(cx: &Cx, Process { actor, launch }: &Process) -> Result<Terminal> {
    let worktree = launch.cwd.as_ref().map(|cwd| worktrees::around(cx, &launch.machine, cwd)).transpose()?;
    let (worktree_id, worktree_path) = worktree.flatten().unzip();
    let connected = launch.status == ProcessStatus::Running && launch.liveness(cx) == Liveness::Live;
    Ok(Terminal {
        handle: actor.address().as_str().into(),
        title: actor.title.clone(),
        machine: actor.machine_name.clone(),
        status: launch.status,
        liveness: launch.liveness(cx),
        pid: launch.pid,
        exit_code: launch.exit.and_then(|exit| exit.status()),
        tail: Vec::new(),
        connected,
        writable: connected,
        worktree_id,
        worktree_path,
        last_output_at: None,
        next_cursor: None,
        source: None,
    })
}

pub(super) fn with_output(cx: &Cx, launch: &LaunchId, output: Output) -> Result<Terminal> {
    let last_output_at = output.last_output_at.map(Time::millis);
    Ok(Terminal { tail: output.lines, last_output_at, ..view(cx, &Process::of_launch(cx, launch)?)? })
}

impl TerminalPage {
    /// Asks the next machine, or gives the terminals once there is none left. `wakeup` may hold the last one's answer.
    pub(super) fn gather(mut self, cx: &Cx, wakeup: Wakeup) -> Result<Step<TerminalListReply>> {
        if let Wakeup::Answered(Ok(Answer::LastOutput { times })) = wakeup {
            let is_its_own = |id: &LaunchId| {
                self.launches.iter().any(|(own, on)| own == id && Some(on) == self.asked.last())
            };
            self.times.extend(Vec::from_iter(times.into_iter().filter(|(id, _)| is_its_own(id))));
        }
        let mut machines = self.launches.iter().map(|(_, machine)| machine);
        if let Some(machine) =
            machines.find(|it| !self.asked.contains(it) && links::is_online(cx, it)).cloned()
        {
            let launches =
                self.launches.iter().filter(|(_, on)| *on == machine).map(|(id, _)| id.clone()).collect();
            self.asked.push(machine.clone());
            let awaiting = Awaiting::Answer {
                machine,
                query: Query::LastOutput { launches }.into(),
                patience: Some(PATIENCE),
            };
            return Ok(Step::Later { progress: Progress::Listing(self.into()), awaiting });
        }
        let mut terminals = Vec::new();
        // One may have been removed meanwhile.
        for process in self.launches.iter().filter_map(|(id, _)| Process::of_launch(cx, id).ok()) {
            let last_output_at = self.times.get(&process.launch.id).map(|time| time.millis());
            terminals.push(Terminal { last_output_at, ..view(cx, &process)? });
        }
        Ok(Step::Done(TerminalListReply { terminals, next_cursor: self.next_cursor }))
    }
}
