//! The state of a worker's folder when it reports.

use std::path::Path;

use towline_proto::records::Evidence;
use towline_proto::{Error, Result};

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
        Evidence { commit, branch: branch.ok().flatten(), dirty, ..Evidence::default() }
    }

    async fn is_dirty(&self, git: Git, top: &Path, head: Option<&str>, guarded: bool) -> Result<bool> {
        if !git.run(&UNTRACKED).await?.is_empty() {
            return Ok(true);
        }
        let changes = match head {
            None => git.run(&["ls-files"]).await?,
            Some(_) if !guarded => git.without_own_filters().await?.run(&STATUS).await?,
            // Comparing files runs filters, and the repository's config can gain one at any moment.
            // So git is given an empty repository of ours, with the real one's objects and index.
            Some(head) => {
                let git_path =
                    async |name| git.run(&["rev-parse", "--path-format=absolute", "--git-path", name]).await;
                let (objects, index) = (git_path("objects").await?, git_path("index").await?);
                let blank =
                    tempfile::tempdir_in(&self.worktrees.home).map_err(Error::io("cannot make a folder"))?;
                let git = git.with("GIT_DIR", blank.path());
                let format = if head.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
                git.run(&["init", "--quiet", "--bare", "--template=", format]).await?;
                let git = git.with("GIT_OBJECT_DIRECTORY", objects).with("GIT_INDEX_FILE", index);
                git.run(&["update-ref", "--no-deref", "HEAD", head]).await?;
                git.with("GIT_WORK_TREE", top).run(&STATUS).await?
            }
        };
        Ok(!changes.is_empty())
    }
}
