//! The user's branch: where it is, what stands in the way of moving it, and moving and pushing it.

use towline_proto::landing::{Branch, LandingAnswer};
use towline_proto::transfer::Commit;

use super::remotes;
use crate::blocking;
use crate::git::command::Git;
use crate::git::filters::{Filters, Occasion};
use crate::git::fingerprints::GitPath;
use crate::git::session::Session;
use crate::prelude::*;

/// Editors run `git status` all the time, which holds the index for a moment.
const TRIES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Target {
    /// In the worktree that has the branch checked out, or else in the repository.
    pub(super) git: Git,
    pub(super) tip: Commit,
    pub(super) is_checked_out: bool,
}

impl Session<'_> {
    pub(super) async fn target(&self, Branch { repo, name, .. }: &Branch) -> Result<Target> {
        let (git, full) = (self.git(repo).slow(), format!("refs/heads/{name}"));
        let listed =
            git.run(&["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", &full]).await?;
        let found =
            listed.lines().find_map(|line| line.strip_prefix(&full)?.strip_prefix(' ')?.split_once(' '));
        let missing =
            || Error::new(Code::GitFailed, format!("{repo} has no branch {name}; name one with --into"));
        let (tip, checkout) = found.ok_or_else(missing)?;
        let is_checked_out = Path::new(checkout).join(".git").exists() && !checkout.is_empty();
        let git = if is_checked_out { git.at(checkout.as_ref()) } else { git };
        Ok(Target { git, tip: tip.to_owned().try_into()?, is_checked_out })
    }

    /// The refusal, if the user has something uncommitted at one of these paths.
    pub(super) async fn in_the_way(
        &self,
        target: &Target,
        filters: &Filters,
        paths: &BTreeSet<GitPath>,
    ) -> Result<Option<LandingAnswer>> {
        if !target.is_checked_out {
            return Ok(None);
        }
        let git = filters.given_to(target.git.clone());
        let staged = ["diff-index", "--cached", "--name-only", "-z", target.tip.as_str(), "--"];
        let (mut dirty, staged, tracked) = tokio::try_join!(
            git.paths(&["ls-files", "-z", "--modified"]),
            git.paths(&staged),
            git.paths(&["ls-files", "-z"]),
        )?;
        dirty.extend(staged);
        let (top, paths) = (git.folder().to_owned(), paths.clone());
        blocking(move || {
            // Git itself would write over a file that is ignored, and over the deletion of one.
            let is_untracked = |path: &GitPath| {
                !tracked.contains(path) && path.under(&top).symlink_metadata().is_ok_and(|it| !it.is_dir())
            };
            let is_submodule = |path: &GitPath| path.under(&top).join(".git").exists();
            let blocked =
                paths.iter().filter(|it| dirty.contains(it) && !is_submodule(it) || is_untracked(it));
            let (checkout, files) =
                (top.display().to_string(), Vec::from_iter(blocked.map(GitPath::to_string)));
            Ok((!files.is_empty()).then_some(LandingAnswer::Blocked { checkout, files }))
        })
        .await
    }

    pub(crate) async fn advance(
        &self,
        branch: &Branch,
        [from, to]: [&Commit; 2],
        is_repeat: bool,
    ) -> Result<LandingAnswer> {
        let key = format!("advance {}", branch.repo);
        let turn = self.worktrees.turn(&key);
        let _advancing = turn.lock().await;
        // The git of a relay that was killed may still be at it.
        let progress = self.progress(&key).await?;
        let mut tries = 0;
        let outcome = loop {
            tries += 1;
            let step = async {
                let mut target = self.target(branch).await?;
                target.git = target.git.holding(&progress.lock);
                if target.tip == *to || (is_repeat || tries > 1) && has_been_at(&target, branch, to).await? {
                    return Ok(LandingAnswer::Done);
                }
                if target.tip != *from {
                    return Ok(LandingAnswer::Moved);
                }
                self.fast_forward(&target, branch, to).await
            };
            match step.await {
                // Another look shows whether a failure came from a commit that the user has just made.
                Err(error) if tries == 1 || tries < TRIES && error.message.contains(".lock") => {
                    tokio::time::sleep(PAUSE).await
                }
                outcome => break outcome,
            }
        };
        progress.finish().await;
        outcome
    }

    async fn fast_forward(
        &self,
        target: &Target,
        Branch { name, .. }: &Branch,
        to: &Commit,
    ) -> Result<LandingAnswer> {
        let (git, tip, full) = (&target.git, target.tip.as_str(), format!("refs/heads/{name}"));
        if !target.is_checked_out {
            refuse_rebase(&git.records().await?, &full)?;
            git.run(&["update-ref", "-m", "towline land", &full, to.as_str(), tip]).await?;
            return Ok(LandingAnswer::Done);
        }
        let (filters, changed) =
            tokio::try_join!(self.filters(git, Occasion::Plain), git.changed(tip, to.as_str()))?;
        if let Some(blocked) = self.in_the_way(target, &filters, &changed).await? {
            return Ok(blocked);
        }
        if let Some(name) = filters.refused().next() {
            return Err(crate::git::filters::untrusted(&format!("the filter {name}")));
        }
        let settings = [(&*format!("branch.{name}.mergeOptions"), ""), ("maintenance.auto", "false")];
        let git =
            settings.iter().fold(filters.given_to(git.clone()), |git, (key, value)| git.setting(key, value));
        let flags =
            ["--ff-only", "--quiet", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures"];
        let git = git.with("GIT_REFLOG_ACTION", "towline land");
        let Err(error) = git.run(&[&["merge"], &flags[..], &[to.as_str()]].concat()).await else {
            return Ok(LandingAnswer::Done);
        };
        // Git sees more that is in the way, such as a folder of the user's where a file is to be, and lists each after a tab.
        let files = Vec::from_iter(
            error.message.lines().filter_map(|line| line.strip_prefix('\t')).map(String::from),
        );
        for (head, what) in
            [("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")]
        {
            if git.commit(head).await?.is_some() {
                let message =
                    format!("your own {what} is under way in {}; finish that first", git.folder().display());
                return Err(Error::new(Code::GitFailed, message));
            }
        }
        if files.is_empty() {
            return Err(error);
        }
        Ok(LandingAnswer::Blocked { checkout: git.folder().display().to_string(), files })
    }

    pub(crate) async fn push(&self, Branch { repo, name, .. }: &Branch, commit: &Commit) -> Result<()> {
        let git = self.online(repo).await?;
        let remote = remotes::for_push(&git, name, None).await?;
        remotes::push(&git, &remote, commit, name).await
    }
}

/// The user may have built on the commit since, or have taken it back. Either way it has landed.
async fn has_been_at(Target { git, tip, .. }: &Target, branch: &Branch, commit: &Commit) -> Result<bool> {
    let log =
        ["rev-list", "--walk-reflogs", "--max-count=1000", &format!("refs/heads/{}", branch.name), "--"];
    Ok(git.is_ancestor(commit.as_str(), tip.as_str()).await?
        || git.run(&log).await?.lines().any(|id| id == commit.as_str()))
}

/// A rebase detaches its worktree, and at its end sets the branch to what it has made.
fn refuse_rebase(records: &Path, branch: &str) -> Result<()> {
    let linked =
        records.join("worktrees").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut states = linked
        .chain([records.to_owned()])
        .flat_map(|own| ["rebase-merge", "rebase-apply"].map(|it| own.join(it)));
    match states
        .any(|state| std::fs::read_to_string(state.join("head-name")).is_ok_and(|name| name.trim() == branch))
    {
        true => Err(Error::new(Code::GitFailed, "the branch is being rebased; finish that first")),
        false => Ok(()),
    }
}
