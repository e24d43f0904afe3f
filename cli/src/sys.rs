//! What differs between operating systems.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

pub(crate) enum Signal {
    Resized,
    /// Asks this process to end, with the status that a shell would report.
    End(u8),
}
