//! One daemon to a home.

use std::fs::{self, File, TryLockError};
use std::io::Write;

use super::identity::Home;
use crate::os;
use crate::prelude::*;

/// Somebody who only asks for the holder has the lock for an instant, and a new holder takes as
/// long to write its pid, so both are tried a few times.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);

/// Held for as long as the daemon runs. The file gives its pid and its binary.
pub(crate) struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    /// Once its file has gone, commands cannot find this daemon, and may start another.
    pub(crate) fn is_lost(&self) -> bool {
        matches!(os::is_at(&self.file, &self.path), Ok(false))
    }
}

impl Home {
    fn lock_file(&self) -> PathBuf {
        self.path.join("lock")
    }

    pub(crate) fn lock(&self) -> Result<Lock> {
        super::mount::require_trusted(&self.path)?;
        let path = self.lock_file();
        let failed = || Error::io(format!("cannot lock {}", path.display()));
        let mut file =
            File::options().create(true).write(true).truncate(false).open(&path).map_err(failed())?;
        for _ in 0..TRIES {
            match os::try_lock(&file) {
                Ok(()) => {
                    let text = format!("{}\n{}\n", std::process::id(), os::binary_mark());
                    // In place, and it may fail: on a full disk a daemon must start, to drain its outbox.
                    let length = file.write_all(text.as_bytes()).map_or(0, |()| text.len());
                    file.set_len(length as u64).map_err(failed())?;
                    return Ok(Lock { file, path: path.clone() });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(TryLockError::Error(cause)) => return Err(failed()(cause)),
            }
        }
        let pid = self.recorded_pid();
        let holder = pid.map_or("another process".to_owned(), |pid| format!("pid {pid}"));
        let message = format!("{} of {} is already running as {holder}", self.daemon(), self.path.display());
        Err(Error::new(Code::HostRunning, message).with("pid", pid).next("towline status"))
    }

    /// Whether a daemon has the home, even one that does not listen yet or any more.
    pub fn is_held(&self) -> bool {
        File::open(self.lock_file())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The pid of the daemon that has the home.
    pub fn holder(&self) -> Option<u32> {
        self.is_held().then(|| self.recorded_pid()).flatten()
    }

    /// Whether the daemon was started from another file than this process.
    pub(crate) fn holder_is_another_binary(&self) -> bool {
        self.lock_line(1).is_some_and(|mark| mark != os::binary_mark())
    }

    fn recorded_pid(&self) -> Option<u32> {
        self.lock_line(0)?.parse().ok()
    }

    fn lock_line(&self, number: usize) -> Option<String> {
        fs::read_to_string(self.lock_file()).ok()?.lines().nth(number).map(str::to_owned)
    }
}

impl Home {
    /// There for as long as the daemon is meant to run.
    pub(crate) fn wanted_file(&self) -> PathBuf {
        self.path.join("watched")
    }

    /// Keeps a daemon that has died from being brought back.
    pub fn stay_stopped(&self) {
        let _ = fs::remove_file(self.wanted_file());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_daemon_is_refused_with_the_pid_of_the_first() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::make_host(folder.path()).unwrap();
        assert_eq!(home.holder(), None);
        let first = home.lock().unwrap();
        assert_eq!(home.holder(), Some(std::process::id()));
        let refusal = home.lock().err().unwrap();
        assert_eq!(refusal.code, Code::HostRunning);
        assert!(refusal.message.ends_with(&format!("pid {}", std::process::id())));
        drop(first);
        assert!(home.lock().is_ok());
    }
}
