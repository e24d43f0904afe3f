//! A launch's lock, which its keeper inherits and holds for as long as it runs.

#[cfg(windows)]
mod windows;

#[cfg(windows)]
pub(crate) use self::windows::{Lock, open_lock};

#[cfg(unix)]
pub(crate) type Lock = std::fs::File;

#[cfg(unix)]
pub(crate) fn open_lock(folder: &super::folder::Folder) -> std::io::Result<Lock> {
    Lock::options().create(true).append(true).open(folder.lock())
}
