//! `steer`, `interrupt` and `resume`.

use towline_proto::records::{Activity, Budget, TaskName};

use crate::prelude::*;

fn name(task: Option<&TaskName>) -> &str {
    task.map_or("The chat", |task| &task.name)
}

impl Verb for Steer {
    fn render(&self, reply: &SteerReply, page: &mut Page) {
        let name = name(reply.task.as_ref());
        page.line(match reply.delivery {
            SteerDelivery::Delivered => format!("{name} has it"),
            SteerDelivery::Queued => format!("{name} has yet to read it, and gets it at its next step"),
            SteerDelivery::NextTurn => format!("{name} gets it when its next turn starts"),
        });
        if let Some(id) = reply.message_id.as_ref().filter(|_| reply.delivery != SteerDelivery::Delivered) {
            page.next("Follow it", format!("explain {id}"));
        }
    }
}

impl Verb for Interrupt {
    fn render(&self, reply: &InterruptReply, page: &mut Page) {
        let name = name(reply.task.as_ref());
        page.line(match (reply.is_confirmed, reply.activity) {
            (false, _) => format!("{name} is to be interrupted; its machine has yet to confirm that"),
            (true, Activity::Paused) => format!("{name} is interrupted, and keeps its work"),
            (true, _) => format!("{name} was interrupted, and goes on with what you have told it"),
        });
        let meant = reply.task.as_ref().map(|task| &task.name).or(self.task.as_ref());
        if let Some(meant) = meant.filter(|_| reply.activity == Activity::Paused) {
            page.next("Let it go on", format!("resume {}", quoted(meant)));
        }
    }
}

impl Verb for Resume {
    fn render(&self, reply: &ResumeReply, page: &mut Page) {
        let name = if self.run.is_some() { "The run" } else { name(reply.task.as_ref()) };
        page.line(format!("{name} {}", if reply.was_paused { "goes on" } else { "was not paused" }));
        page.fields(
            [("Budget", reply.budget), ("Run's budget", reply.run_budget)]
                .map(|(label, it)| (label, Budget::to_string(&it))),
        );
    }
}
