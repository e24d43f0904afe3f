//! A pull request's branch. It only ever gains commits, so nothing that somebody else has pushed to it is lost.

use towline_proto::landing::{Branch, LandingAnswer, Merge, Proposal, PullBranch, pull_ref};
use towline_proto::transfer::Commit;

use super::branch::Target;
use super::remotes::{self, Remotes};
use crate::git::filters::Occasion;
use crate::git::isolated::Isolated;
use crate::git::merges;
use crate::git::session::Session;
use crate::prelude::*;

impl Session<'_> {
    /// The next commit of the branch. It starts from the remote's base, so no unpushed commit of the user's comes along.
    pub(crate) async fn propose(
        &self,
        merge: &Merge,
        pull: &PullBranch,
        remotes: &Remotes,
    ) -> Result<LandingAnswer> {
        let online = self.online(&merge.branch.repo).await?;
        let tip = remotes.base_tip(&online, &merge.branch.name).await?;
        let target = Target { git: self.git(&merge.branch.repo).slow(), tip, is_checked_out: false };
        let answer = match remotes::tip(&online, &remotes.head.name, &pull.head).await? {
            Some(head) => self.follow_up(target, merge, pull, head).await?,
            None if pull.earlier.is_some() => return Err(deleted(pull)),
            None => match self.candidate_on(target, merge).await? {
                LandingAnswer::Merged { tip, commit } if tip != commit => {
                    let (result, own) = (merge.result.clone(), commit.clone());
                    LandingAnswer::Proposed {
                        proposal: Proposal { commit, from: None, result, base: tip, own }.into(),
                    }
                }
                other => other,
            },
        };
        if let LandingAnswer::Proposed { proposal } = &answer {
            let all = [Some(&**proposal), pull.earlier.as_ref()].into_iter().flatten();
            let kept = BTreeSet::from_iter(all.flat_map(|it| [&it.commit, &it.own, &it.result]));
            let tree = format!("{}^{{tree}}", proposal.commit);
            let anchor =
                online.commit_tree(&tree, &Vec::from_iter(kept), "Keep a pull request's commits").await?;
            online.run(&["update-ref", "--no-deref", &pull_ref(&pull.task), anchor.as_str()]).await?;
        }
        Ok(answer)
    }

    /// What the task has changed since it was last pushed, on top of whatever the branch has now.
    async fn follow_up(
        &self,
        Target { git, tip, .. }: Target,
        merge: &Merge,
        pull: &PullBranch,
        head: Commit,
    ) -> Result<LandingAnswer> {
        let (apart, filters) = tokio::try_join!(self.apart(&git, &tip), self.filters(&git, Occasion::Plain))?;
        let has = async |later: &Commit, earlier: &Commit| {
            apart.is_ancestor(earlier.as_str(), later.as_str()).await
        };
        let shared = shared(&apart, &head, &tip).await?;
        // A newer one has been merged into the worker's worktree.
        let base = match &merge.base {
            Some(own) if has(&tip, own).await? && !has(&head, own).await? => own.clone(),
            _ => shared.clone(),
        };
        let own =
            merges::trees(&apart, &merges::after(&apart, &base, merge.base.as_ref()).await?, &merge.result)
                .await?;
        if !own.is_clean {
            return Ok(LandingAnswer::Conflict { tip, files: own.files });
        }
        // The task's changes count from the branch itself, if its worker has merged that since the last push.
        let met = self::shared(&apart, &head, &merge.result).await?;
        let start = match &pull.earlier {
            Some(earlier)
                if met != earlier.commit && has(&earlier.commit, &met).await? || has(&tip, &met).await? =>
            {
                &earlier.own
            }
            None if has(&tip, &met).await? => &shared,
            _ => &met,
        };
        let head_tree = apart.tree_of(&head).await?;
        let ours = apart.commit_tree(&head_tree, &[start], "Stand in for the pull request").await?;
        let theirs = apart.commit_tree(&own.tree, &[start], "Stand in for the task").await?;
        let merged = merges::trees(&apart, &ours, &theirs).await?;
        if !merged.is_clean {
            return diverged(&apart, pull, &head, base, merged.files).await;
        }
        let changed = &apart.changed(base.as_str(), &own.tree).await?
            & &apart.changed(&head_tree, &merged.tree).await?;
        let files = self.scripts_among(&filters, &apart, merge, changed).await?;
        if !files.is_empty() {
            return Ok(LandingAnswer::ScriptsChanged { files });
        }
        let parents = Vec::from_iter([&head].into_iter().chain((base != shared).then_some(&base)));
        let commit = match merged.tree == head_tree && parents.len() == 1 {
            true => head.clone(),
            false => {
                self.signing(git)
                    .await?
                    .commit_as_user(&merged.tree, &parents, merge.message.as_bytes())
                    .await?
            }
        };
        let proposal = Proposal { commit, from: Some(head), result: merge.result.clone(), base, own: theirs };
        Ok(LandingAnswer::Proposed { proposal: proposal.into() })
    }

    pub(crate) async fn fetch_pull(
        &self,
        branch: &Branch,
        pull: &PullBranch,
        with_base: bool,
        remotes: &Remotes,
    ) -> Result<LandingAnswer> {
        let online = self.online(&branch.repo).await?;
        let tip = remotes.base_tip(&online, &branch.name).await?;
        if with_base {
            return Ok(LandingAnswer::Conflict { tip, files: Vec::new() });
        }
        let head =
            remotes::tip(&online, &remotes.head.name, &pull.head).await?.ok_or_else(|| deleted(pull))?;
        let apart = self.apart(&self.git(&branch.repo), &tip).await?;
        diverged(&apart, pull, &head, shared(&apart, &head, &tip).await?, Vec::new()).await
    }

    pub(crate) async fn publish(
        &self,
        branch: &Branch,
        head: &str,
        from: Option<&Commit>,
        to: &Commit,
    ) -> Result<LandingAnswer> {
        let (git, remote) = (self.online(&branch.repo).await?, self.remotes(branch).await?.head.name);
        let outcome = async || {
            Result::Ok(match remotes::tip(&git, &remote, head).await? {
                Some(now) if git.is_ancestor(to.as_str(), now.as_str()).await? => Some(LandingAnswer::Done),
                now => (now.as_ref() != from).then_some(LandingAnswer::Moved),
            })
        };
        if let Some(answer) = outcome().await? {
            return Ok(answer);
        }
        let tracking = format!("refs/remotes/{remote}/{head}");
        let was_fetched = git.commit(&tracking).await?.is_some();
        if let Err(error) = remotes::push(&git, &remote, to, head).await {
            return outcome().await.ok().flatten().ok_or(error);
        }
        if !was_fetched {
            git.run(&["update-ref", "-d", &tracking]).await?;
        }
        Ok(LandingAnswer::Done)
    }
}

fn deleted(pull: &PullBranch) -> Error {
    Error::new(Code::GitFailed, format!("the branch {} of its pull request has been deleted", pull.head))
}

async fn shared(apart: &Isolated, one: &Commit, other: &Commit) -> Result<Commit> {
    let none =
        || Error::new(Code::GitFailed, "its pull request's branch has no commit in common with its base");
    apart.find(&["merge-base", one.as_str(), other.as_str()]).await?.ok_or_else(none)?.try_into()
}

async fn diverged(
    apart: &Isolated,
    pull: &PullBranch,
    head: &Commit,
    base: Commit,
    files: Vec<String>,
) -> Result<LandingAnswer> {
    let parents = Vec::from_iter([head].into_iter().chain(pull.earlier.as_ref().map(|it| &it.result)));
    let tip =
        apart.commit_tree(&format!("{head}^{{tree}}"), &parents, "Merge the pull request's branch").await?;
    Ok(LandingAnswer::Diverged { tip, base, files })
}
