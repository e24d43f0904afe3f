//! `notify test`.

use crate::prelude::*;

impl Verb for NotifyTest {
    fn render(&self, reply: &NotifyTestReply, page: &mut Page) {
        let outcome = |it: &TestedTarget| {
            it.error.as_ref().map_or_else(|| "sent".into(), |why| format!("failed: {why}"))
        };
        page.table(["TARGET", "OUTCOME"], reply.targets.iter().map(|it| [it.name.clone(), outcome(it)]), "");
    }

    fn succeeded(reply: &NotifyTestReply) -> bool {
        reply.targets.iter().all(|target| target.ok)
    }
}
