//! What differs between operating systems, for homes, sockets and the daemon.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_folder;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::sync_path;
#[cfg(windows)]
pub(crate) use windows::*;
#[cfg(windows)]
pub use windows::{Job, sync_path};
#[cfg(unix)]
pub(crate) use {unix::*, unix_folder::Folder};
