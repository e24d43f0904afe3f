//! `do`, `revise`, `retry` and `drop`.

use towline_proto::records::TaskState;

use crate::client::Starting;
use crate::output::TaskProgress;
use crate::prelude::*;
use crate::verb::Ids;

fn standing(reply: &StartedReply, page: &mut Page) {
    let name = &reply.task.name;
    page.line(match reply.state {
        TaskState::Working if reply.round > 1 => format!("Started round {} of {name}", reply.round),
        TaskState::Working => format!("Started {name}"),
        TaskState::Queued => format!("Queued {name}"),
        TaskState::NeedsYou => format!("{name} needs you"),
        TaskState::Failed => format!("{name} has failed"),
        TaskState::Landed => format!("{name} has landed"),
        TaskState::Dropped => format!("{name} was dropped"),
        TaskState::InReview => format!("{name} is in review"),
        TaskState::Done | TaskState::Landing | TaskState::Limited => format!("{name} is {}", reply.state),
    });
    page.block(&or_blank(&reply.detail));
    if reply.state == TaskState::Done {
        page.next("Read it", format!("diff {}", quoted(name)));
    }
    page.suggest(&reply.next);
}

fn start<C: Starting + Verb>(call: &C, invocation: &Invocation) -> Result<u8> {
    let console = &invocation.console;
    let answer =
        invocation.client()?.start_task(call, &invocation.request, &mut TaskProgress::new(console))?;
    let is_unfinished = call.waits() && !answer.reply().is_ok_and(|reply| has_ended_well(reply.state));
    Ok(conclude(call, &answer, console)?.max(is_unfinished.into()))
}

pub(super) fn has_ended_well(state: TaskState) -> bool {
    matches!(state, TaskState::Done | TaskState::InReview | TaskState::Landed)
}

macro_rules! starting {
    ($($call:ident),*) => {$(
        impl Verb for $call {
            const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.task.name]));

            fn render(&self, reply: &StartedReply, page: &mut Page) {
                standing(reply, page);
            }

            fn succeeded(reply: &StartedReply) -> bool {
                reply.state != TaskState::Failed
            }

            fn run(self, invocation: &Invocation) -> Result<u8> {
                start(&self, invocation)
            }
        }
    )*};
}
starting!(Do, Revise, Retry);

impl Verb for DropTask {
    fn render(&self, reply: &DropReply, page: &mut Page) {
        page.line(format!("Dropped {}; its last result stays fetchable for 30 days", reply.task.name));
        page.next("Next", "clean");
    }
}
