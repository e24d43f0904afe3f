//! A commit of a worktree's files as they are. An agent whose sandbox keeps `.git` read-only cannot
//! commit, and its work must travel all the same.

use towline_proto::Result;
use towline_proto::git::Tree;
use towline_proto::travel::{Depot, Work};

use super::Workshop;

/// What decides how files are read. None of it names a program.
const READING: &str = r"^core\.(filemode|symlinks|ignorecase|autocrlf|eol|precomposeunicode|sparsecheckout)$";

impl Workshop<'_> {
    /// What a worker's folder holds now. None outside of git, and before the first commit.
    pub(super) async fn work(&self, depot: &Depot, may_be_dirty: bool) -> Result<Option<Work>> {
        let checkout = self.locate(&depot.folder, depot.guarded).await?;
        let Some(Tree { path, branch, head: Some(head), managed }) = checkout.current else {
            return Ok(None);
        };
        let (repo, commit) = (checkout.repo, head.try_into()?);
        let mut work = Work { repo, commit, branch, is_snapshot: false, is_partial: false };
        if may_be_dirty
            && let Err(error) = self.snapshot(&Depot { folder: path, ..*depot }, managed, &mut work).await
        {
            tracing::warn!("a result lacks what was not committed: {error}");
            work.is_partial = true;
        }
        Ok(Some(work))
    }

    /// Puts a commit on top of `work`, unless it would add nothing. No branch, index or file changes.
    ///
    /// `depot` is the top of the worktree. Unless Towline made that, its untracked files are left
    /// out: they may be a person's own, of any size and secrecy.
    async fn snapshot(&self, depot: &Depot, is_managed: bool, work: &mut Work) -> Result<()> {
        let head = &work.commit;
        let real = self.depot(depot).await?;
        let (apart, index) = (self.apart(&real, head).await?, real.index().await?);
        apart.borrow(apart.records.join("info/exclude"), "info/exclude").await?;
        // A split index is several files.
        let beside =
            Vec::from_iter(index.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten());
        for entry in beside {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name == "index" || name.starts_with("sharedindex.") {
                apart.borrow(entry.path(), &name).await?;
            }
        }
        let mut git = apart.clone().with("GIT_WORK_TREE", &depot.folder);
        git = git.setting("lfs.storage", &apart.records.join("lfs").to_string_lossy());
        for line in real.find(&["config", "--get-regexp", READING]).await?.unwrap_or_default().lines() {
            let (key, value) = line.split_once(' ').unwrap_or((line, "true"));
            git = git.setting(key, value);
        }
        // Not `git add`, which runs git in each submodule, under that one's own config.
        let update = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
        git.pipe(&["ls-files", "-z", "--modified"], &update, &apart.path("paths")).await?;
        let untracked = ["ls-files", "-z", "--others", "--exclude-standard"];
        if is_managed {
            git.pipe(&untracked, &update, &apart.path("paths")).await?;
        }
        // A repository inside this one is always left.
        let left = git.run(&[&untracked[..], &["--directory", "--no-empty-directory"]].concat()).await?;
        work.is_partial = !left.is_empty();
        let tree = git.run(&["write-tree"]).await?;
        if tree == apart.run(&["rev-parse", &format!("{head}^{{tree}}")]).await? {
            return Ok(());
        }
        let commit = apart.commit_tree(&tree, &[head], "Keep what the worker left uncommitted").await?;
        // No branch has it, so git's housekeeping would drop it.
        let kept = format!("refs/towline/snapshots/{commit}");
        real.run(&["update-ref", "--no-deref", &kept, commit.as_str()]).await?;
        (work.commit, work.is_snapshot) = (commit, true);
        Ok(())
    }
}
