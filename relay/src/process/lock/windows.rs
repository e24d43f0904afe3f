//! A launch's lock. A child inherits no lock here, but it does inherit an open file, and a file
//! can be opened in a way that bars a second writer for as long as any handle to it is left.

use std::fs::{File, TryLockError};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::sync::OnceLock;
use std::time::Duration;

use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ};

use crate::os;
use crate::process::folder::Folder;

/// Bounds the wait for a process that only has the id of an earlier keeper.
const LOOK_AGAIN_MS: u32 = 5000;

pub(crate) struct Lock {
    folder: Folder,
    held: OnceLock<File>,
}

pub(crate) fn open_lock(folder: &Folder) -> io::Result<Lock> {
    Ok(Lock { folder: folder.clone(), held: OnceLock::new() })
}

impl Lock {
    pub(crate) fn try_lock(&self) -> Result<(), TryLockError> {
        if self.held.get().is_none() {
            let mut options = File::options();
            options.create(true).append(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE);
            let _ =
                self.held.set(options.open(self.folder.lock()).map_err(|cause| match os::code(&cause) {
                    ERROR_SHARING_VIOLATION => TryLockError::WouldBlock,
                    _ => TryLockError::Error(cause),
                })?);
        }
        Ok(())
    }

    pub(crate) fn lock(&self) -> io::Result<()> {
        loop {
            match self.try_lock() {
                Err(TryLockError::WouldBlock) => {}
                outcome => return Ok(outcome?),
            }
            let keeper = self.folder.state().ok().flatten().and_then(|state| Some(state.process()?.keeper));
            if let Some(keeper) = keeper.and_then(|pid| os::open_process(pid, 0).ok()) {
                os::ends_within(&keeper, LOOK_AGAIN_MS);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// A handle that holds the lock too.
    pub(crate) fn try_clone(&self) -> io::Result<File> {
        self.held.get().ok_or_else(|| io::Error::other("the launch is not locked"))?.try_clone()
    }
}
