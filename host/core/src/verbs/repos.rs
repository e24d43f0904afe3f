//! `repo add`, `repo list` and `repo show`.

use towline_proto::git::{Approval, GitQuery};

use crate::auth::{Caller, access, agents};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::prelude::*;
use crate::records::events;
use crate::transfer::repos;
use crate::workers::placement::search;

impl Flow for RepoAdd {
    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        agents::require_unrestricted(cx, caller, "add a repository")?;
        let machine = access::target(cx, caller, self.on.as_deref())?;
        limits::check("the folder", &self.path, 4 * limits::SUBJECT)?;
        limits::check("the setup command", self.setup.as_deref().unwrap_or_default(), 16 * limits::SUBJECT)?;
        if self.path.is_empty() {
            return Err(Error::invalid("give the repository's folder"));
        }
        if !matches!(wakeup, Wakeup::Answered(_)) {
            let folders = vec![search::from_caller(cx, caller, &machine, &self.path)?];
            let approval = Some(Approval { checks: self.checks });
            let query =
                GitQuery::Locate { folders, guarded: false, with_rules: false, approval, is_brief: false };
            return Ok(search::ask(&machine.id, query));
        }
        let checkout = search::only(search::checkouts(wakeup)?)?;
        let mut repo = RepoRecord::of(cx, &machine.id, &checkout)?;
        (repo.origin, repo.added) = (checkout.origin, true);
        repo.setup = self.setup.clone().or(repo.setup).filter(|line| !line.trim().is_empty());
        repo.unconfined_checks =
            self.checks.map_or(repo.unconfined_checks, |it| it == Confinement::Unconfined);
        repo.save(cx)?;
        let data = json!({"repoId": repo.id(), "machine": machine.name});
        events::log(cx, caller, EventKind::RepoAdded, None, data)?;
        Ok(Step::Done(RepoReply { repo: repo.view(&machine) }))
    }
}

impl Rule for RepoList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RepoListReply> {
        let machines = match &self.on {
            Some(name) => vec![access::target(cx, caller, Some(name))?],
            None => repos::reached(cx, caller)?,
        };
        let ranges: Vec<_> = machines.iter().map(|machine| REPOS.within(&machine.id)).collect();
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = Range::merged_page(&ranges, cx.tx, paging, |repo| {
            Ok(machines.iter().find(|machine| machine.id == repo.machine).map(|machine| repo.view(machine)))
        })?;
        Ok(RepoListReply { next_cursor: page.next_cursor(), repos: page.items })
    }
}

impl Rule for RepoShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RepoReply> {
        let by_id = repos::machine_of(cx, caller, &self.repo)?;
        let machine =
            access::target(cx, caller, self.on.as_deref().or(by_id.as_ref().map(|it| it.name.as_str())))?;
        Ok(RepoReply { repo: repos::named(cx, caller, &machine, &self.repo)?.view(&machine) })
    }
}
