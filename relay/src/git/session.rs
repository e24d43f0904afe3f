//! What every use of git shares.

use std::sync::{Mutex, Weak};
use std::time::Instant;

use super::command::Git;
use super::patch_files::Unfinished;
use super::register::Register;
use crate::environments::Environment;
use crate::prelude::*;
use crate::{Home, locked};

/// One task asks for git a dozen times.
const VETTED_FOR: Duration = Duration::from_secs(2);

type Turn = tokio::sync::Mutex<()>;

pub(crate) struct Worktrees {
    pub(super) home: PathBuf,
    /// Held while the register or a repository's list of worktrees changes.
    pub(super) changing: Turn,
    /// Held while a repository's filters are judged.
    pub(super) judging: Turn,
    /// By key, held while a worktree is made or set up, or a bundle's file is in use.
    pub(super) setups: Mutex<BTreeMap<String, Weak<Turn>>>,
    pub(super) patches: Unfinished,
    /// The `PATH` on which git was last found to be new enough, and when.
    vetted: Mutex<Option<(Option<OsString>, Instant)>>,
}

/// The worktrees, with the environment in which git runs.
pub(crate) struct Session<'a> {
    pub(super) worktrees: &'a Worktrees,
    pub(super) environment: Environment,
}

impl Worktrees {
    pub(crate) fn new(home: &Home) -> Self {
        Self {
            home: home.path.clone(),
            changing: Turn::default(),
            judging: Turn::default(),
            setups: Mutex::default(),
            patches: Unfinished::default(),
            vetted: Mutex::default(),
        }
    }

    pub(crate) fn with(&self, mut environment: Environment) -> Session<'_> {
        // Others could send git to another repository.
        let kept = "GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM GIT_EXEC_PATH GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS \
            GIT_SSL_CAINFO GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL";
        environment.variables.retain(|name, _| {
            !name
                .to_str()
                .is_some_and(|name| name.starts_with("GIT_") && kept.split(' ').all(|it| it != name))
        });
        Session { worktrees: self, environment }
    }

    pub(crate) fn turn(&self, key: &str) -> Arc<Turn> {
        let mut setups = locked(&self.setups);
        setups.retain(|_, turn| turn.strong_count() > 0);
        let turn = setups.get(key).and_then(Weak::upgrade).unwrap_or_default();
        setups.insert(key.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

impl Session<'_> {
    /// Fails if it is too old.
    pub(crate) async fn git_version(&self) -> Result<String> {
        self.git("/").version().await
    }

    pub(crate) async fn require_git(&self) -> Result<()> {
        let path = self.environment.variables.get(OsStr::new("PATH")).cloned();
        let vetted = locked(&self.worktrees.vetted).clone();
        if vetted.is_none_or(|(its, at)| its != path || at.elapsed() > VETTED_FOR) {
            self.git_version().await?;
            *locked(&self.worktrees.vetted) = Some((path, Instant::now()));
        }
        Ok(())
    }

    pub(super) fn git(&self, folder: impl AsRef<Path>) -> Git {
        Git::new(&self.environment, folder.as_ref())
    }

    pub(super) async fn register(&self) -> Result<Register> {
        let home = self.worktrees.home.clone();
        crate::blocking(move || Register::read(&home)).await
    }
}
