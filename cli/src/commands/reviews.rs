//! `review` and `verdict`.

use towline_proto::records::ReviewVerdict;

use crate::output::TaskProgress;
use crate::prelude::*;

impl Verb for Review {
    fn render(&self, ReviewReply { task, commit, verdict, reviewer, detail }: &ReviewReply, page: &mut Page) {
        let name = &task.name;
        page.line(match (verdict, reviewer) {
            (Some(ReviewVerdict::Approve), _) => format!("{name} is approved at {commit:.8}"),
            (Some(ReviewVerdict::Changes), _) => {
                format!("The reviewer asks for changes to {name} at {commit:.8}")
            }
            (None, Some(reviewer)) => format!("{} is reviewing {name} at {commit:.8}", reviewer.name),
            (None, None) => format!("{name} has no verdict at {commit:.8}"),
        });
        page.block(&or_blank(detail));
        let verb = if *verdict == Some(ReviewVerdict::Approve) {
            "land"
        } else if verdict.is_none() && reviewer.is_none() {
            "diff"
        } else {
            "wait"
        };
        page.next("Next", format!("{verb} {}", quoted(name)));
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let console = &invocation.console;
        let answer =
            invocation.client()?.review(&self, &invocation.request, &mut TaskProgress::new(console))?;
        let is_unapproved =
            self.wait && !answer.reply().is_ok_and(|it| it.verdict == Some(ReviewVerdict::Approve));
        Ok(conclude(&self, &answer, console)?.max(is_unapproved.into()))
    }
}

impl Verb for GiveVerdict {
    fn render(&self, ReviewReply { task, commit, verdict, .. }: &ReviewReply, page: &mut Page) {
        page.line(match verdict {
            Some(ReviewVerdict::Approve) => format!("Approved {} at {commit:.8}", task.name),
            _ => format!("Asked for changes to {} at {commit:.8}", task.name),
        });
    }

    /// A person's is never queued, since it could then come to count for a later result.
    fn run(self, invocation: &Invocation) -> Result<u8> {
        if self.task.is_some() {
            crate::verb::attended(&self, invocation)
        } else {
            crate::verb::call_once(&self, invocation)
        }
    }
}
