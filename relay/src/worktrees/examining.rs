//! The state of a worker's folder when it reports.

use std::path::Path;

use towline_proto::Result;
use towline_proto::records::Evidence;
use towline_proto::travel::Depot;

use super::Workshop;
use super::git::Git;

const STATUS: [&str; 4] = ["status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty"];
const UNTRACKED: [&str; 5] =
    ["ls-files", "--others", "--exclude-standard", "--directory", "--no-empty-directory"];

impl Workshop<'_> {
    /// Leaves out what git cannot tell, since a report must get through whatever state the
    /// repository is in. `guarded` is for one that a sandboxed agent can write to.
    pub(crate) async fn examine(&self, folder: &Path, guarded: bool) -> Evidence {
        let Some(top) = folder.ancestors().find(|above| above.join(".git").exists()) else {
            return Evidence::default();
        };
        let git = self.git(top);
        let (commit, branch) =
            tokio::join!(git.commit("HEAD"), git.find(&["symbolic-ref", "--quiet", "--short", "HEAD"]));
        let commit = commit.ok().flatten();
        let dirty = self.is_dirty(git, top, commit.as_deref(), guarded).await;
        let dirty = dirty.inspect_err(|error| tracing::warn!("a report lacks its dirty state: {error}")).ok();
        let mut evidence = Evidence { commit, branch: branch.ok().flatten(), dirty, ..Evidence::default() };
        let depot = Depot { folder: folder.to_string_lossy().into_owned(), guarded };
        match self.work(&depot, dirty != Some(false)).await {
            Ok(Some(work)) => {
                evidence.snapshot = work.is_snapshot.then(|| work.commit.to_string());
                (evidence.repo, evidence.is_partial) = (Some(work.repo), work.is_partial);
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("a report has no result to fetch: {error}"),
        }
        evidence
    }

    async fn is_dirty(&self, git: Git, top: &Path, head: Option<&str>, guarded: bool) -> Result<bool> {
        if !git.run(&UNTRACKED).await?.is_empty() {
            return Ok(true);
        }
        let changes = match head {
            None => git.run(&["ls-files"]).await?,
            Some(_) if !guarded => git.without_own_filters().await?.run(&STATUS).await?,
            // Comparing files runs filters, and the repository's config can gain one at any moment.
            Some(head) => {
                let apart = self.apart(&git, &head.to_owned().try_into()?).await?;
                let git = apart.clone().with("GIT_INDEX_FILE", git.index().await?);
                git.run(&["update-ref", "--no-deref", "HEAD", head]).await?;
                git.with("GIT_WORK_TREE", top).run(&STATUS).await?
            }
        };
        Ok(!changes.is_empty())
    }
}
