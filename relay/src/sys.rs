//! What differs between operating systems, for homes, sockets and the daemon.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_folder;
#[cfg(unix)]
pub(crate) use {unix::*, unix_folder::Folder};
