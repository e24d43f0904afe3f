//! What a check may write to, on any system.

use clap::Args;

use crate::prelude::*;

/// Where a command may write. Of two folders that hold a file, the inner one decides.
#[derive(Args, Debug, Default)]
pub(crate) struct Sandbox {
    /// A folder that may be written to
    #[arg(long = "write")]
    pub(super) writable: Vec<PathBuf>,
    /// One that may not, even inside such a folder
    #[arg(long = "keep")]
    pub(super) protected: Vec<PathBuf>,
    /// A socket that may be used, or a folder of them
    #[arg(long = "connect")]
    pub(super) sockets: Vec<PathBuf>,
}

pub(crate) fn unavailable() -> Error {
    Error::forbidden(
        "a restricted agent's check runs in a sandbox, and this system has none that Towline can use. \
         A person can let such checks run without one: towline repo add PATH --checks unconfined",
    )
}
