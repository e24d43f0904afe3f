//! A worktree that is being made. Git and the setup command outlive a relay that is killed, so they
//! hold a lock as their stdin, and the next relay waits for them before it goes on.

use std::fs::{File, TryLockError};

use super::command::SLOW;
use super::session::Session;
use crate::os;
use crate::prelude::*;

const FOLDER: &str = "making";
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    pub(super) folder: PathBuf,
    pub(super) lock: Arc<File>,
}

/// The setup command that an earlier relay started. It ends if the wait for it is given up.
struct Adopted(Option<u32>);

impl Drop for Adopted {
    fn drop(&mut self) {
        self.0.into_iter().for_each(os::kill_group);
    }
}

impl Progress {
    /// The setup command's process id, and then its exit status.
    pub(super) fn record(&self) -> PathBuf {
        self.folder.join("setup")
    }

    pub(super) fn recorded(&self, line: usize) -> Option<u32> {
        std::fs::read_to_string(self.record()).ok()?.lines().nth(line)?.parse().ok()
    }

    pub(super) async fn finish(self) {
        let _ = tokio::fs::remove_dir_all(&self.folder).await;
    }
}

impl Session<'_> {
    /// Returns once nothing else works on the worktree that is made for `key`.
    pub(super) async fn progress(&self, key: &str) -> Result<Progress> {
        let folder = self.place_of(FOLDER, key);
        let cannot = || Error::io(format!("cannot use {}", folder.display()));
        let lock = os::make_private_folder(&folder)
            .and_then(|()| File::options().read(true).append(true).create(true).open(folder.join("lock")));
        let progress = Progress { folder: folder.clone(), lock: Arc::new(lock.map_err(cannot())?) };
        let (mut adopted, since) = (Adopted(None), tokio::time::Instant::now());
        let outcome = loop {
            match progress.lock.try_lock() {
                Err(TryLockError::WouldBlock) if since.elapsed() < SLOW => {
                    adopted.0 = progress.recorded(0).filter(|_| progress.recorded(1).is_none());
                    tokio::time::sleep(PAUSE).await;
                }
                outcome => break outcome,
            }
        };
        outcome.map_err(|cause| cannot()(cause.into()))?;
        adopted.0 = None;
        Ok(progress)
    }
}
