//! The limit on open files. A daemon needs a few for each worker and each waiting call, so it takes all
//! that it may have. Windows has no such limit.

#[cfg(unix)]
pub use self::unix::limit_files_as_usual;
#[cfg(unix)]
pub(crate) use self::unix::{is_out_of_files, raise_file_limit, require_spare_files};
#[cfg(windows)]
pub use self::windows::limit_files_as_usual;
#[cfg(windows)]
pub(crate) use self::windows::{is_out_of_files, raise_file_limit, require_spare_files};

#[cfg(unix)]
mod unix {
    use std::os::fd::AsRawFd;
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::sync::OnceLock;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use towline_proto::{Code, Error, Result};

    /// macOS refuses more than its `OPEN_MAX`, whatever the hard limit says.
    const MOST: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };
    /// For the store, git and the work that has begun already.
    const SPARE: u64 = 48;

    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

    pub(crate) fn raise_file_limit() {
        let limit = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
        let most = limit.maximum.map_or(MOST, |hard| hard.min(MOST));
        let _ =
            setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|it| it.max(most)), ..limit });
    }

    /// Gives a child the limit that this process was started with. Programs that use `select` need it.
    pub fn limit_files_as_usual(command: &mut Command) {
        let Some(&limit) = ORIGINAL.get() else { return };
        // SAFETY: it is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    }

    /// Refuses new work while few files are left. `newest` has the lowest number that was free.
    pub(crate) fn require_spare_files(newest: &impl AsRawFd) -> Result<()> {
        match getrlimit(Resource::Nofile).current {
            Some(limit) if newest.as_raw_fd() as u64 + SPARE.min(limit / 3) >= limit => {
                let message =
                    format!("Towline has nearly all of the {limit} open files that it may have here");
                Err(Error::new(Code::MachineBusy, message)
                    .next("End some workers or waits, or raise `ulimit -Hn` and start Towline again"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_out_of_files(cause: &std::io::Error) -> bool {
        matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    }
}

#[cfg(windows)]
mod windows {
    pub(crate) fn raise_file_limit() {}

    pub fn limit_files_as_usual(_: &mut std::process::Command) {}

    pub(crate) fn require_spare_files<T>(_: &T) -> towline_proto::Result<()> {
        Ok(())
    }

    pub(crate) fn is_out_of_files(_: &std::io::Error) -> bool {
        false
    }
}
