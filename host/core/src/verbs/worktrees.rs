use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use towline_proto::calls::*;
use towline_proto::git::{Approval, Checkout, GitQuery, NewWorktree};
use towline_proto::{Code, Error, MachineId, Result, limits};

use crate::caller::Caller;
use crate::machines::{self, MachineRecord};
use crate::placing::{self, Flags, New, Selector};
use crate::repos::{self, RepoRecord};
use crate::rule::{Flow, News, Rule, Step};
use crate::scope::{Cx, digest};
use crate::table::{Paging, Range, check_limit, parse_cursor};
use crate::travel::{self, Journey};
use crate::{access, agents, environments, events};

impl Flow for RepoAdd {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<RepoReply>> {
        self.resume(cx, caller, "", News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<RepoReply>> {
        agents::require_unrestricted(cx, caller, "add a repository")?;
        let machine = access::target(cx, caller, self.on.as_deref())?;
        limits::check("the folder", &self.path, 4 * limits::SUBJECT)?;
        limits::check("the setup command", self.setup.as_deref().unwrap_or_default(), 16 * limits::SUBJECT)?;
        if self.path.is_empty() {
            return Err(Error::invalid("give the repository's folder"));
        }
        if !matches!(news, News::Answered(_)) {
            let folders = vec![placing::from_caller(cx, caller, &machine, &self.path)?];
            let approval = Some(Approval { checks: self.checks });
            let query = GitQuery::Locate { folders, guarded: false, with_rules: false, approval };
            return Ok(placing::ask(&machine.id, query));
        }
        let checkout = placing::only(placing::checkouts(news)?)?;
        let mut repo = RepoRecord::of(cx, &machine.id, &checkout)?;
        (repo.origin, repo.added) = (checkout.origin, true);
        repo.setup = self.setup.clone().or(repo.setup).filter(|line| !line.trim().is_empty());
        repo.unconfined_checks =
            self.checks.map_or(repo.unconfined_checks, |it| it == Confinement::Unconfined);
        repo.save(cx)?;
        events::log(cx, caller, "repo_added", None, json!({"repoId": repo.id(), "machine": machine.name}))?;
        Ok(Step::Done(RepoReply { repo: repo.view(&machine) }))
    }
}

impl Rule for RepoList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RepoListReply> {
        let machines = match &self.on {
            Some(name) => vec![access::target(cx, caller, Some(name))?],
            None => repos::reached(cx, caller)?,
        };
        let ranges: Vec<_> = machines.iter().map(|machine| repos::within(&machine.id)).collect();
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = Range::merged_page(&ranges, cx.tx, paging, |repo| {
            Ok(machines.iter().find(|machine| machine.id == repo.machine).map(|machine| repo.view(machine)))
        })?;
        Ok(RepoListReply { next_cursor: page.next_cursor(), repos: page.items })
    }
}

fn current(machine: &MachineRecord, checkout: &Checkout) -> Result<WorktreeReply> {
    let bare = || Error::new(Code::WorktreeNotFound, format!("{} is in no worktree", checkout.folder));
    Ok(WorktreeReply {
        worktree: repos::worktree(machine, checkout, checkout.current.as_ref().ok_or_else(bare)?),
        warnings: checkout.warnings.clone(),
    })
}

/// The machine that a flow's second question went to. Its id is the memo.
fn asked(cx: &Cx, memo: &str) -> Result<MachineRecord> {
    let gone = || Error::new(Code::MachineNotFound, "its machine has been removed");
    machines::get(cx, &memo.into())?.ok_or_else(gone)
}

fn is_second_answer(memo: &str, news: &News) -> bool {
    memo != placing::MEMO && matches!(news, News::Answered(_))
}

/// The end of a change that a machine was asked to make.
fn changed(cx: &mut Cx, caller: &Caller, memo: &str, news: News, event: &str) -> Result<Step<WorktreeReply>> {
    let checkout = placing::checkouts(news).and_then(placing::only).map_err(|error| match error.code {
        Code::LinkDown => Error::unknown(error, &caller.request_id),
        _ => error,
    })?;
    let reply = current(&asked(cx, memo)?, &checkout)?;
    events::log(cx, caller, event, None, json!({"worktreeId": reply.worktree.id}))?;
    Ok(Step::Done(reply))
}

impl Flow for WorktreeCreate {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorktreeReply>> {
        self.resume(cx, caller, placing::MEMO, News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, memo: &str, news: News) -> Result<Step<WorktreeReply>> {
        if is_second_answer(memo, &news) {
            let (machine, repo_id) = memo.split_once(' ').unwrap_or_default();
            return changed(cx, caller, machine, news, "worktree_created").map_err(|it| residue(it, repo_id));
        }
        let key = digest(&[caller.id.as_str(), &caller.request_id, self.body().as_str()]);
        if let Some((journey, worktree)) = memo.split_once(' ').filter(|_| !matches!(news, News::Answered(_)))
            && let Some(journey) = travel::attended(cx, journey)
        {
            let worktree = serde_json::from_str(worktree).map_err(Error::io("bad memo"))?;
            return make_after(cx, key, worktree, &journey);
        }
        let flags = Flags {
            on: self.on.as_deref(),
            worktree: Some(if self.no_parent { "new-top-level" } else { "new-child" }),
            repo: self.repo.as_deref(),
            name: self.name.as_deref(),
            base: self.base_branch.as_deref(),
            setup: self.setup,
            cwd: None,
        };
        placing::then(self, cx, caller, flags, news, |cx, place| {
            let New { mut worktree, offshoot, journey } = place.new.expect("a new one was asked for");
            worktree.environment = environments::given(cx, caller, &place.machine.id)?;
            let Some(journey) = journey else {
                return Ok(make(&place.machine.id, &offshoot.repo_id, key, worktree));
            };
            require_all(&journey)?;
            let patience = Duration::from_millis(WorktreeFetch::TIMEOUT_MS);
            Ok(travel::attend(cx, journey, patience, &format!(" {}", json!(worktree))))
        })
    }
}

fn make(machine: &MachineId, repo_id: &str, key: String, worktree: NewWorktree) -> Step<WorktreeReply> {
    placing::ask(machine, GitQuery::Make { key, worktree: worktree.into() })
        .remembering(format!("{machine} {repo_id}"))
}

/// Makes the worktree from the base that a journey has brought.
fn make_after(
    cx: &mut Cx,
    key: String,
    mut new: NewWorktree,
    journey: &Journey,
) -> Result<Step<WorktreeReply>> {
    (new.base, new.awaits) = (Some(journey.base()?.to_string()), false);
    if let Some(gift) = repos::receive(cx, &journey.to)? {
        (new.repo, new.from) = (gift.path.clone(), gift.path);
    }
    require_all(journey)?;
    Ok(make(&journey.to.machine, &repos::id(&journey.to.machine, &new.repo), key, new))
}

/// There is no worker here to be told what was left out.
fn require_all(journey: &Journey) -> Result<()> {
    match journey.legs.iter().find_map(|leg| Some((&leg.label, leg.missed.as_ref()?))) {
        Some((label, why)) => Err(Error::new(why.code.clone(), format!("cannot start from {label}: {why}"))),
        None => Ok(()),
    }
}

/// Names the worktree that a failure has left behind, if it has.
fn residue(mut error: Error, repo_id: &str) -> Error {
    let Some(path) = error.data.details.get("path").and_then(|path| path.as_str()) else { return error };
    let id = repos::worktree_id(repo_id, path);
    error.data.effects_applied = Some(true);
    error
        .next(format!("The worktree is kept as {id}"))
        .with("residualResources", json!([{"kind": "worktree", "role": "workspace", "id": id}]))
}

impl Flow for WorktreeList {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorktreeListReply>> {
        self.resume(cx, caller, "", News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<WorktreeListReply>> {
        let machine = access::target(cx, caller, self.on.as_deref())?;
        let start = usize::try_from(parse_cursor(&self.cursor)?.unwrap_or_default()).unwrap_or(usize::MAX);
        let limit = check_limit(self.limit.unwrap_or(Paging::USUAL))? as usize;
        let (known, own) = match &self.repo {
            Some(text) => (vec![repos::named(cx, caller, &machine, text)?], None),
            None => (repos::on(cx, &machine.id)?, placing::own_folder(cx, caller)?),
        };
        if !matches!(news, News::Answered(_)) {
            let own = own.filter(|_| machine.id == caller.machine.id);
            let folders = known.into_iter().map(|repo| repo.path).chain(own).collect();
            return Ok(placing::ask(&machine.id, GitQuery::locate(folders, false)));
        }
        let (mut worktrees, mut unreadable, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (index, answer) in placing::checkouts(news)?.into_iter().enumerate() {
            match answer {
                // The caller's folder counts only if it is in a repository.
                Ok(it) if (it.is_git || index < known.len()) && seen.insert(it.repo.clone()) => {
                    worktrees.extend(it.worktrees.iter().map(|tree| repos::worktree(&machine, &it, tree)));
                }
                Ok(_) => {}
                Err(error) => unreadable.push(error.message),
            }
        }
        let end = start.saturating_add(limit);
        let next_cursor = (end < worktrees.len()).then(|| end.to_string());
        let worktrees = worktrees.into_iter().skip(start).take(limit).collect();
        Ok(Step::Done(WorktreeListReply { worktrees, unreadable, next_cursor }))
    }
}

impl Flow for WorktreeCurrent {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorktreeReply>> {
        self.resume(cx, caller, placing::MEMO, News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, memo: &str, news: News) -> Result<Step<WorktreeReply>> {
        if is_second_answer(memo, &news) {
            return current(&asked(cx, memo)?, &placing::only(placing::checkouts(news)?)?).map(Step::Done);
        }
        let flags = Flags { on: self.on.as_deref(), worktree: Some("current"), ..Flags::default() };
        placing::then(self, cx, caller, flags, news, |_, place| match &place.chosen {
            Some(checkout) => current(&place.machine, checkout).map(Step::Done),
            None => {
                let query = GitQuery::locate(Vec::from_iter(place.cwd), false);
                Ok(placing::ask(&place.machine.id, query).remembering(&place.machine.id))
            }
        })
    }
}

impl Flow for WorktreeRm {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorktreeReply>> {
        agents::require_unrestricted(cx, caller, "remove a worktree")?;
        Selector::require_existing(Some(&self.worktree))?;
        self.resume(cx, caller, placing::MEMO, News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, memo: &str, news: News) -> Result<Step<WorktreeReply>> {
        if is_second_answer(memo, &news) {
            return changed(cx, caller, memo, news, "worktree_removed");
        }
        let (on, repo) = (self.on.as_deref(), self.repo.as_deref());
        let flags = Flags { on, repo, worktree: Some(&self.worktree), ..Flags::default() };
        placing::then(self, cx, caller, flags, news, |_, place| {
            let Some((checkout, path)) = place.chosen.zip(place.cwd) else {
                return Err(Error::invalid("on another machine, name the worktree by id:, path: or branch:"));
            };
            let query = GitQuery::Remove { repo: checkout.repo, path, force: self.force };
            Ok(placing::ask(&place.machine.id, query).remembering(&place.machine.id))
        })
    }
}
