//! A repository's objects, seen through an empty repository of ours. Whatever an agent writes into
//! the real one's config, hooks or refs, git never reads it there.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use towline_proto::travel::{Commit, Depot};
use towline_proto::{Error, Result};

use super::git::Git;
use super::{Workshop, making};
use crate::sys;

pub(super) struct Apart {
    git: Git,
    /// The real repository's own folder.
    pub(super) records: PathBuf,
    blank: TempDir,
}

impl Deref for Apart {
    type Target = Git;

    fn deref(&self) -> &Git {
        &self.git
    }
}

impl Apart {
    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.blank.path().join(name)
    }

    /// Copies one of the real repository's files, if it has it, with its time: git compares an
    /// index's with those of the files in it.
    pub(super) async fn borrow(&self, from: PathBuf, name: &str) -> Result<()> {
        let to = self.path(name);
        crate::blocking(move || {
            let Some(found) = from.symlink_metadata().ok().filter(|it| it.is_file()) else { return Ok(()) };
            let copy = || {
                to.parent().map(std::fs::create_dir_all).transpose()?;
                let mut copy = std::fs::File::create(&to)?;
                std::io::copy(&mut std::fs::File::open(&from)?, &mut copy)?;
                copy.set_modified(found.modified()?)
            };
            copy().map_err(Error::io(format!("cannot copy {}", from.display())))
        })
        .await
    }

    /// A commit by Towline. Its date is its parents' latest, so that every machine makes the same one.
    pub(super) async fn commit_tree(&self, tree: &str, parents: &[&Commit], message: &str) -> Result<Commit> {
        let ids: Vec<_> = parents.iter().map(|parent| parent.as_str()).collect();
        let dates =
            self.run(&[&["rev-list", "--no-walk", "--timestamp"], &ids[..], &["--"]].concat()).await?;
        let date = format!("@{} +0000", dates.split(' ').next().unwrap_or_default());
        let mut git = self.git.clone();
        for role in ["AUTHOR", "COMMITTER"] {
            for (field, value) in [("NAME", "Towline"), ("EMAIL", "towline"), ("DATE", &date)] {
                git = git.with(&format!("GIT_{role}_{field}"), value);
            }
        }
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree];
        arguments.extend(ids.iter().flat_map(|id| ["-p", id]));
        git.run(&arguments).await?.try_into()
    }
}

impl Workshop<'_> {
    /// Git in the real repository, once a guarded one has been found fit to write to.
    pub(super) async fn depot(&self, depot: &Depot) -> Result<Git> {
        let git = self.git(&depot.folder).slow().by_towline();
        if depot.guarded {
            self.locate(&depot.folder, true).await?;
            making::refuse_links(&git).await?;
        }
        Ok(git)
    }

    /// `like` is any commit that the repository could hold. The user's global config still counts.
    pub(super) async fn apart(&self, real: &Git, like: &Commit) -> Result<Apart> {
        let records = real.records().await?;
        let blank = tempfile::tempdir_in(&self.worktrees.home).map_err(Error::io("cannot make a folder"))?;
        let git = real.clone().with("GIT_DIR", blank.path());
        git.run(&["init", "--quiet", "--bare", "--template=", like.object_format()]).await?;
        let apart = Apart { git: git.with("GIT_OBJECT_DIRECTORY", records.join("objects")), records, blank };
        apart.borrow(apart.records.join("shallow"), "shallow").await?;
        Ok(apart)
    }

    /// Writes a commit's files into a worktree and its index.
    pub(super) async fn check_out(&self, path: impl AsRef<Path>, base: &Commit, guarded: bool) -> Result<()> {
        let (git, fill) = (self.git(&path).slow(), ["read-tree", "--reset", "-u", base.as_str()]);
        if !guarded {
            return git.without_own_filters().await?.fetching().run(&fill).await.map(drop);
        }
        // The repository's config can change at any moment, so git gets only its objects and index.
        let index = git.index().await?;
        let apart = self.apart(&git, base).await?;
        let git = apart.clone().with("GIT_CONFIG_GLOBAL", sys::NOWHERE).with("GIT_CONFIG_NOSYSTEM", "1");
        git.with("GIT_INDEX_FILE", index).with("GIT_WORK_TREE", path.as_ref()).run(&fill).await.map(drop)
    }
}
