//! What differs between operating systems, for homes, sockets and the daemon.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub(crate) use unix::*;
