//! This machine's repositories and worktrees. Git knows which there are; the [`Register`] knows
//! which of them Towline made.

mod apart;
mod examining;
mod git;
mod locating;
mod making;
mod origin;
mod register;
mod removal;
mod snapshot;
mod travel;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use towline_proto::Result;
use towline_proto::git::{Checkout, GitQuery};

use self::git::Git;
use self::register::Register;
pub(crate) use self::removal::Occupant;
use crate::{Home, locked};

type Turn = tokio::sync::Mutex<()>;

pub(crate) struct Worktrees {
    home: PathBuf,
    /// Held while the register or a repository's list of worktrees changes.
    changing: Turn,
    /// By key, held while a worktree's setup command runs or a bundle's file is in use.
    setups: Mutex<BTreeMap<String, Weak<Turn>>>,
}

/// The worktrees, with the environment in which git and setup commands run.
pub(crate) struct Workshop<'a> {
    worktrees: &'a Worktrees,
    environment: BTreeMap<OsString, OsString>,
}

impl Worktrees {
    pub(crate) fn new(home: &Home) -> Self {
        Self { home: home.path.clone(), changing: Turn::default(), setups: Mutex::default() }
    }

    pub(crate) fn with(&self, mut environment: BTreeMap<OsString, OsString>) -> Workshop<'_> {
        // A daemon started from a git hook has variables that would send git to another repository.
        let kept = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSH_COMMAND"];
        environment.retain(|name, _| {
            !name.to_str().is_some_and(|name| name.starts_with("GIT_") && !kept.contains(&name))
        });
        Workshop { worktrees: self, environment }
    }

    fn turn(&self, key: &str) -> Arc<Turn> {
        let mut setups = locked(&self.setups);
        setups.retain(|_, turn| turn.strong_count() > 0);
        let turn = setups.get(key).and_then(Weak::upgrade).unwrap_or_default();
        setups.insert(key.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

impl Workshop<'_> {
    /// `occupants` gives the processes that run on this machine.
    pub(crate) async fn answer(
        &self,
        query: GitQuery,
        occupants: impl FnOnce() -> Vec<Occupant>,
    ) -> Vec<Result<Checkout>> {
        match query {
            GitQuery::Locate { folders, guarded } => {
                let mut found = Vec::new();
                for folder in folders {
                    found.push(self.locate(&folder, guarded).await);
                }
                found
            }
            GitQuery::Resolve { folder, revision, guarded } => {
                vec![self.resolve(&folder, &revision, guarded).await]
            }
            GitQuery::Make { key, worktree } => {
                let made = async {
                    let path = self.make(&key, &worktree).await?;
                    self.set_up(&key, &worktree).await?;
                    self.locate(&path, false).await
                };
                vec![made.await]
            }
            GitQuery::Remove { repo, path, force } => vec![self.remove(&repo, &path, force, occupants).await],
        }
    }

    fn git(&self, folder: impl AsRef<Path>) -> Git {
        Git::new(&self.environment, folder.as_ref())
    }

    async fn register(&self) -> Result<Register> {
        let home = self.worktrees.home.clone();
        crate::blocking(move || Register::read(&home)).await
    }
}

impl Home {
    /// The folders of the worktrees that were made through this home and still exist.
    pub fn worktrees(&self) -> Result<Vec<String>> {
        made_through(&self.path)
    }
}

pub(crate) fn made_through(home: &Path) -> Result<Vec<String>> {
    let paths = Register::read(home)?.made.into_iter().map(|made| made.path);
    Ok(paths.filter(|path| Path::new(path).exists()).collect())
}
