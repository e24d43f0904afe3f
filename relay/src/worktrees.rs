//! This machine's repositories and worktrees. Git knows which there are; the [`Register`] knows
//! which of them Towline made.

mod apart;
mod baseline;
mod bounds;
mod checking_out;
mod conflicts;
mod filters;
mod fingerprints;
mod git;
mod lfs;
mod locating;
mod making;
mod notes;
mod origin;
mod progress;
mod register;
mod removal;
mod selecting;
mod setup;
mod snapshot;
mod staging;
mod submodules;
mod travel;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use towline_proto::Result;
use towline_proto::git::{Checkout, GitQuery};

pub(crate) use self::bounds::Bounds;
use self::git::Git;
pub use self::locating::is_checkout;
use self::register::Register;
pub(crate) use self::removal::Occupant;
use crate::environments::Environment;
use crate::{Home, locked};

type Turn = tokio::sync::Mutex<()>;

pub(crate) struct Worktrees {
    home: PathBuf,
    /// Held while the register or a repository's list of worktrees changes.
    changing: Turn,
    /// Held while a repository's filters are judged.
    judging: Turn,
    /// By key, held while a worktree is made or set up, or a bundle's file is in use.
    setups: Mutex<BTreeMap<String, Weak<Turn>>>,
}

/// The worktrees, with the environment in which git runs.
pub(crate) struct Workshop<'a> {
    worktrees: &'a Worktrees,
    environment: Environment,
    git_version: tokio::sync::OnceCell<String>,
}

impl Worktrees {
    pub(crate) fn new(home: &Home) -> Self {
        Self {
            home: home.path.clone(),
            changing: Turn::default(),
            judging: Turn::default(),
            setups: Mutex::default(),
        }
    }

    pub(crate) fn with(&self, mut environment: Environment) -> Workshop<'_> {
        // Others could send git to another repository.
        let kept = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSH_COMMAND"];
        environment.variables.retain(|name, _| {
            !name.to_str().is_some_and(|name| name.starts_with("GIT_") && !kept.contains(&name))
        });
        Workshop { worktrees: self, environment, git_version: Default::default() }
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
    /// `occupants` gives the processes that run on this machine, and `setup` what a setup command runs in.
    pub(crate) async fn answer(
        &self,
        query: GitQuery,
        occupants: impl FnOnce() -> Vec<Occupant>,
        setup: &Environment,
    ) -> Vec<Result<Checkout>> {
        match query {
            GitQuery::Locate { folders, guarded, with_rules, approval } => {
                let mut found = Vec::new();
                for folder in folders {
                    let answer = async {
                        let checkout = self.locate(&folder, guarded).await?;
                        if let Some(approval) = approval {
                            self.approve(&checkout, approval).await?;
                        }
                        if with_rules { self.with_rules(checkout, guarded).await } else { Ok(checkout) }
                    };
                    found.push(answer.await);
                }
                found
            }
            GitQuery::Resolve { folder, revision, guarded } => {
                vec![self.resolve(&folder, &revision, guarded).await]
            }
            GitQuery::Make { key, worktree } => {
                let made = async {
                    let (path, warnings) = self.make(&key, &worktree).await?;
                    self.set_up(&key, &worktree, setup).await?;
                    Ok(Checkout { warnings, ..self.locate(&path, false).await? })
                };
                vec![made.await]
            }
            GitQuery::Remove { repo, path, force } => vec![self.remove(&repo, &path, force, occupants).await],
        }
    }

    /// Fails if it is too old.
    pub(crate) async fn git_version(&self) -> Result<&String> {
        self.git_version.get_or_try_init(async || self.git("/").version().await).await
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
