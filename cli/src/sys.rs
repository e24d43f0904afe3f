//! What differs between operating systems.

#[cfg(unix)]
mod unix;

#[cfg(unix)]
pub(crate) use unix::*;

pub(crate) enum Signal {
    Resized,
    /// Asks this process to end, with the status that a shell would report.
    End(u8),
}
