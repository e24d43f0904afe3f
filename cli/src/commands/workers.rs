use towline_proto::records::{Dispatch, TerminalState, Worker, WorkerState};

use crate::prelude::*;
use crate::verb::Ids;

fn activity(worker: &Worker) -> String {
    let activity = worker.projection.stage.activity;
    match (worker.blocked_since, worker.checking_since) {
        (Some(since), _) => format!("{activity} {}", age(since)),
        (None, Some(since)) => format!("checking {}", age(since)),
        (None, None) => match worker.projection.stage.until {
            Some(until) => format!("{activity} until {}", until.to_the_second()),
            None => activity.to_string(),
        },
    }
}

pub(crate) fn table(workers: &[Worker], empty: &str, page: &mut Page) {
    let rows = workers.iter().map(|worker| {
        [
            worker.dispatch_id.to_string(),
            worker.machine.to_string(),
            worker.worker_state.to_string(),
            worker.projection.liveness.verdict.to_string(),
            activity(worker),
            age(worker.started_at),
            gist(&worker.title),
        ]
    });
    page.table(["WORKER", "MACHINE", "STATE", "PROCESS", "ACTIVITY", "AGE", "TASK"], rows, empty);
}

fn assignment(dispatch: &Dispatch, page: &mut Page) {
    page.line(format!("{}  {}", dispatch.id, dispatch.status));
    page.fields([
        ("Task", dispatch.task_id.to_string()),
        ("Worker", dispatch.assignee_handle.clone()),
        ("Retry of", or_blank(&dispatch.retry_of_dispatch_id)),
        ("Failure", or_blank(&dispatch.last_failure)),
    ]);
}

fn brief(preamble: Option<&String>, page: &mut Page) {
    if let Some(preamble) = preamble {
        page.gap();
        preamble.lines().for_each(|line| page.verbatim(line));
    }
}

impl Verb for WorkerStart {
    const IDS: Option<Ids<Self>> =
        Some(|reply| ids([reply.dispatch_id.as_ref().map_or(reply.task_id.as_str(), |id| id.as_str())]));
    const IS_ATTENDED: bool = true;

    fn render(&self, reply: &WorkerStartReply, page: &mut Page) {
        let WorkerStartReply { dispatch_id, task_id, launch, .. } = reply;
        let Some(id) = dispatch_id else {
            page.line(format!("Queued {task_id}; the host starts it once it is ready and a slot is free"));
            return page.next("Follow it", format!("explain {task_id}"));
        };
        let machine = launch.effective.machine.as_ref().or(launch.requested.machine.as_ref());
        let machine = machine.map(|machine| format!(" on {machine}")).unwrap_or_default();
        page.line(match reply.state {
            WorkerState::Failed => format!("Could not start {id}{machine}"),
            WorkerState::OutcomeUnknown => {
                format!("The start of {id}{machine} is not confirmed; it may still report")
            }
            _ => format!("Started {id}{machine}"),
        });
        page.block(&or_blank(&reply.last_error));
        let made = |kind| or_blank(&reply.effects.iter().find(|it| it.kind == kind).map(|it| &it.id));
        let left: Vec<_> = reply.residual_resources.iter().map(|it| it.id.as_str()).collect();
        page.fields([
            ("Task", task_id.to_string()),
            ("Worker", made("terminal")),
            ("Worktree", made("worktree")),
            ("Folder", or_blank(&launch.effective.cwd)),
            ("Failed at", or_blank(&reply.failed_stage)),
            ("Left over", left.join(", ")),
        ]);
        match reply.state {
            WorkerState::Failed => match &reply.retry {
                Some(line) => page.next("Try again", line),
                None => page.next("Look", format!("explain {task_id}")),
            },
            WorkerState::OutcomeUnknown => page.next("Look", format!("worker-show --dispatch {id}")),
            _ => page.next("Wait for it", "check --wait --take"),
        }
    }

    fn succeeded(reply: &WorkerStartReply) -> bool {
        !matches!(reply.state, WorkerState::Failed | WorkerState::OutcomeUnknown)
    }
}

impl Verb for DispatchTask {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.dispatch.iter().map(|dispatch| &dispatch.id)));

    fn render(&self, reply: &DispatchReply, page: &mut Page) {
        if let Some(Dispatch { id, task_id, assignee_handle, .. }) = &reply.dispatch {
            page.line(format!("Dispatched {task_id} to {assignee_handle} as {id}"));
            if !reply.injected && reply.preamble.is_none() {
                page.line("It has not been told; it reads its brief with: towline brief");
            }
        }
        brief(reply.preamble.as_ref(), page);
    }
}

impl Verb for DispatchShow {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.dispatch.iter().map(|dispatch| &dispatch.id)));
    const CALLER_FLAGS: &[&str] = &[];

    fn render(&self, reply: &DispatchShowReply, page: &mut Page) {
        match &reply.dispatch {
            Some(dispatch) => assignment(dispatch, page),
            None => page.line(format!("{} has not been dispatched", self.task)),
        }
        brief(reply.preamble.as_ref(), page);
    }

    fn adjust(flags: clap::Command) -> clap::Command {
        flags.mut_arg("from", |from| from.help("The coordinator to name in the brief").help_heading(None))
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let call = Self { coordinator: invocation.matches.get_one("from").cloned(), ..self };
        call_once(&call, invocation)
    }
}

impl Verb for Brief {
    fn render(&self, reply: &BriefReply, page: &mut Page) {
        brief(Some(&reply.preamble), page);
    }
}

impl Verb for WorkerShow {
    fn render(&self, WorkerShowReply { dispatch, worker, .. }: &WorkerShowReply, page: &mut Page) {
        let ago = |time| format!("{} ago", age(time));
        let status = worker.exit_code.map(|code| format!(" with status {code}")).unwrap_or_default();
        let evidence = worker.evidence.clone().unwrap_or_default();
        let awaited = worker.verify.as_ref().map(|command| format!("`{command}`"));
        page.line(format!("{}  {}  {}", dispatch.id, worker.worker_state, gist(&worker.title)));
        page.fields([
            ("Task", worker.task_id.to_string()),
            ("Dispatch", dispatch.status.to_string()),
            ("Worker", format!("{} on {}", worker.agent_terminal_handle, worker.machine)),
            ("Process", format!("{}{status}, {}", worker.projection.liveness.verdict, worker.terminal_state)),
            ("Activity", activity(worker)),
            ("Started", ago(worker.started_at)),
            ("Usage", or_blank(&Some(worker.usage).filter(|usage| *usage != Default::default()))),
            ("Heartbeat", or_blank(&dispatch.last_heartbeat_at.map(ago))),
            ("Failure", or_blank(&dispatch.last_failure)),
            ("Commit", or_blank(&evidence.revision())),
            ("Check", or_blank(&evidence.check.as_ref().map(ToString::to_string).or(awaited))),
        ]);
        evidence.failed_check().iter().for_each(|check| page.block(&check.output));
        let argv: Vec<_> = worker.projection.next_action.argv.iter().map(|word| quoted(word)).collect();
        if !argv.is_empty() {
            page.next("Next", argv.join(" "));
        }
    }
}

impl Verb for WorkerList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.workers.iter().map(|worker| &worker.dispatch_id)));

    fn render(&self, reply: &WorkerListReply, page: &mut Page) {
        let empty = match self.terminal_state {
            Some(state) => format!("No {state} workers"),
            None => format!("No workers. Start one: {}", page.command("worker-start --spec TEXT -- COMMAND")),
        };
        table(&reply.workers, &empty, page);
        page.more(&reply.page.next_cursor);
    }
}

impl Verb for WorkerStop {
    fn render(&self, WorkerStateReply { dispatch_id: id, state }: &WorkerStateReply, page: &mut Page) {
        page.line(match state {
            WorkerState::Stopped => format!("Stopped {id}"),
            WorkerState::StopUnknown => {
                format!("{id} is {state}: the order waits until its machine confirms it")
            }
            _ => format!("{id} had already settled as {state}"),
        });
    }
}

impl Verb for WorkerAbandon {
    fn render(&self, WorkerStateReply { dispatch_id: id, state }: &WorkerStateReply, page: &mut Page) {
        page.line(match state {
            WorkerState::Abandoned => format!("Abandoned {id}; its process was left alone"),
            _ => format!("{id} had already settled as {state}"),
        });
    }
}

impl Verb for WorkerRelease {
    fn render(&self, TerminalStateReply { dispatch_id: id, state }: &TerminalStateReply, page: &mut Page) {
        page.line(match state {
            TerminalState::Released => format!("Released {id}; its output is kept"),
            _ => format!("{id} is {state}"),
        });
    }
}

impl Verb for WorkerRetain {
    fn render(&self, TerminalStateReply { dispatch_id: id, state }: &TerminalStateReply, page: &mut Page) {
        page.line(format!("{id} is {state}"));
    }
}
