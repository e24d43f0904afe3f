//! `repo set`.

use crate::prelude::*;

impl Verb for RepoSet {
    fn render(&self, RepoSetReply { repo, defaults, budget }: &RepoSetReply, page: &mut Page) {
        page.line(format!("Defaults for {}", repo.path));
        page.fields([
            ("Verify", defaults.verify.clone().unwrap_or_else(|| "nothing".into())),
            ("Agent", or_blank(&defaults.agent)),
            ("Permissions", or_blank(&defaults.permissions)),
            ("Reviewer", or_blank(&defaults.reviewer)),
            ("Run on", defaults.run_on.join(", ")),
            ("Setup", or_blank(&repo.setup)),
            ("Copy", defaults.copy.join(", ")),
            ("Budget of a run", budget.to_string()),
            ("Landed by", defaults.landed_by.to_string()),
        ]);
        for Approved { tool, detail } in &defaults.approved {
            page.line(format!("Always allowed, {tool}:"));
            page.block(detail);
        }
    }
}
