//! Bringing back a host, a standby or a joined relay that ended without being asked to. Any other relay that the host
//! dials needs none, and neither does a daemon that a service manager runs.
//!
//! The watchdog is a process that sleeps on a pipe from its daemon, and so wakes only when that has gone.

use std::fs;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use towline_proto::local::Request;

use crate::client::{self, IfDown};
use crate::{Home, os};

/// Keeps a daemon that dies at once from becoming a busy loop.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn start(home: &Home) -> io::Result<Self> {
        fs::write(home.wanted_file(), "")?;
        let mut command = Command::new(home.installed_binary());
        command.args(["relay", "watch", "--home"]).arg(&home.path);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        os::detach(&mut command);
        command.spawn().map(Self)
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    pub(crate) fn dismiss(mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// `towline relay watch`. It ends once the home has a daemon again, which has a watchdog of its own.
pub(crate) fn watch(home: &Home) {
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let mut pause = FIRST_PAUSE;
    while home.wanted_file().exists() {
        sleep(pause);
        if home.wanted_file().exists()
            && client::request(home, &Request::Status, IfDown::Start, &mut |_| None).is_ok()
        {
            return;
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
