//! What differs between operating systems, behind the same names on each.

mod open_files;
pub(crate) mod processes;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use open_files::limit_files_as_usual;
pub(crate) use open_files::{is_out_of_files, raise_file_limit, require_spare_files};
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(unix)]
pub use unix::{RawMode, real_path, sync_path};
#[cfg(windows)]
pub(crate) use windows::*;
#[cfg(windows)]
pub use windows::{Job, real_path, sync_path};

/// Whether `path` still leads to a file that is open.
#[cfg(unix)]
pub fn is_at(file: &std::fs::File, path: &std::path::Path) -> std::io::Result<bool> {
    // Each commit asks this twice, so no file is opened for it.
    let identity = |it: rustix::fs::Stat| (it.st_dev, it.st_ino);
    match rustix::fs::stat(path) {
        Err(rustix::io::Errno::NOENT) => Ok(false),
        found => Ok(identity(found?) == identity(rustix::fs::fstat(file)?)),
    }
}

#[cfg(windows)]
pub fn is_at(file: &std::fs::File, path: &std::path::Path) -> std::io::Result<bool> {
    match same_file::Handle::from_path(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
        found => Ok(found? == same_file::Handle::from_file(file.try_clone()?)?),
    }
}

/// By default glibc spreads threads over eight heaps a core, and each keeps what it has freed. As blocking
/// threads come and go, a relay then grows around a live heap that does not. The host goes without this: its
/// busy threads would share a heap's lock, which costs concurrent senders an eighth of their rate.
pub(crate) fn keep_heap_small() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these take plain numbers, and only steer where later allocations go.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        // Left to adapt, this rises until a QUIC endpoint's 3 MB buffer comes from the heap at each dial.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}
