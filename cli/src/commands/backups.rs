use crate::prelude::*;

impl Verb for HostBackup {
    fn render(&self, reply: &BackupReply, page: &mut Page) {
        page.line(format!("Wrote {} to {}", counted(reply.records, "record"), reply.file));
        page.line("It holds the host's keys and all mail: keep it private");
    }
}

impl Verb for HostVerify {
    fn render(&self, reply: &VerifyReply, page: &mut Page) {
        page.line(format!(
            "{} in {}",
            counted(reply.problem_count, "problem"),
            counted(reply.checked, "check")
        ));
        page.block(&reply.problems.join("\n"));
        if !reply.ok {
            page.next("To go back to a backup, in a new home", "host restore FILE");
        }
    }

    fn succeeded(reply: &VerifyReply) -> bool {
        reply.ok
    }
}
