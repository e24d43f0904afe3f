//! The commit that a branch would move to: a task's changes on the branch's tip, as the user's own.

use towline_proto::landing::{LandingAnswer, Merge};

use super::branch::Target;
use super::own_commits;
use crate::git::command::Git;
use crate::git::filters::{Filters, Occasion};
use crate::git::fingerprints::GitPath;
use crate::git::isolated::Isolated;
use crate::git::session::Session;
use crate::git::{merges, scripts};
use crate::prelude::*;

impl Session<'_> {
    pub(crate) async fn candidate(&self, merge: &Merge) -> Result<LandingAnswer> {
        self.candidate_on(self.target(&merge.branch).await?, merge).await
    }

    pub(super) async fn candidate_on(&self, target: Target, merge: &Merge) -> Result<LandingAnswer> {
        let (git, tip) = (&target.git, target.tip.clone());
        for commit in &merge.needs {
            if git.commit(commit.as_str()).await?.is_none()
                || !git.is_ancestor(commit.as_str(), tip.as_str()).await?
            {
                return Ok(LandingAnswer::Lacks { commit: commit.clone() });
            }
        }
        let (apart, filters) = tokio::try_join!(self.apart(git, &tip), self.filters(git, Occasion::Plain))?;
        let ours = merges::after(&apart, &tip, merge.base.as_ref()).await?;
        let merged = merges::trees(&apart, &ours, &merge.result).await?;
        let changed = apart.changed(tip.as_str(), &merged.tree).await?;
        if merged.is_clean && changed.is_empty() {
            return Ok(LandingAnswer::Merged { commit: tip.clone(), tip });
        }
        // The move looks again. This spares the user a check or a repair that could come to nothing.
        if (!merged.is_clean || merge.check.is_some())
            && let Some(blocked) = self.in_the_way(&target, &filters, &changed).await?
        {
            return Ok(blocked);
        }
        if !merged.is_clean {
            return Ok(LandingAnswer::Conflict { tip, files: merged.files });
        }
        let files = self.scripts_among(&filters, &apart, merge, changed).await?;
        if !files.is_empty() {
            return Ok(LandingAnswer::ScriptsChanged { files });
        }
        let git = self.signing(target.git).await?;
        let mut commit = tip.clone();
        if let Some(bases) = &merge.keep_commits {
            commit = own_commits::replay(&git, &apart, &tip, merge, bases, &merged.tree).await?;
        }
        if commit == tip || apart.tree_of(&commit).await? != merged.tree {
            commit = git.commit_as_user(&merged.tree, &[&commit], merge.message.as_bytes()).await?;
        }
        Ok(LandingAnswer::Merged { tip, commit })
    }

    /// Which of the changed files the check or a filter runs, but for those that a person has accepted as they are.
    pub(super) async fn scripts_among(
        &self,
        filters: &Filters,
        apart: &Isolated,
        merge: &Merge,
        mut changed: BTreeSet<GitPath>,
    ) -> Result<Vec<String>> {
        if merge.accepted.as_ref() == Some(&merge.result) {
            return Ok(Vec::new());
        }
        let from = merge.subfolder.as_deref().unwrap_or_default();
        let mut all = BTreeSet::from_iter(
            merge.check.iter().flat_map(|line| scripts::run_by(line)).map(|it| scripts::joined(from, &it)),
        );
        all.extend(
            filters.0.values().flat_map(|filter| filter.words()).map(|word| scripts::joined("", &word)),
        );
        // GitHub runs these, with the repository's secrets, as soon as they are pushed.
        let is_workflow = |path: &str| {
            merge.pull.is_some()
                && [".github/workflows/", ".github/actions/"].iter().any(|it| path.starts_with(it))
        };
        changed.retain(|path| all.contains(&path.to_string()) || is_workflow(&path.to_string()));
        if let Some(accepted) = merge.accepted.as_ref().filter(|_| !changed.is_empty()) {
            changed = &changed & &apart.changed(accepted.as_str(), merge.result.as_str()).await?;
        }
        Ok(changed.iter().map(GitPath::to_string).collect())
    }

    pub(super) async fn signing(&self, git: Git) -> Result<Git> {
        if git.find(&["config", "--type=bool", "commit.gpgSign"]).await?.as_deref() != Some("true") {
            return Ok(git);
        }
        self.require_trusted_programs(&git, |key| key.starts_with("gpg.")).await?;
        Ok(git.signing())
    }
}
