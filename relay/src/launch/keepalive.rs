//! The distro's end of an [`Keepalive`](crate::Keepalive).

use std::fs::{self, File};
use std::time::Duration;
use std::{io, thread};

use crate::Home;
use crate::os::processes;
use crate::process::{Folder, State};

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Returns once stdin has ended and either no launch runs or another keepalive waits for them.
pub(crate) fn hold(home: &Home) -> io::Result<()> {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let only = File::options().create(true).append(true).open(home.path.join("anchor.lock"))?;
    if only.try_lock().is_ok() {
        while has_running_launch(home) {
            thread::sleep(LOOK_EVERY);
        }
    }
    Ok(())
}

/// Asks the system and not the relay, which may be down as well.
fn has_running_launch(home: &Home) -> bool {
    let mut folders = fs::read_dir(home.path.join("launches")).into_iter().flatten().flatten();
    folders.any(|folder| match Folder(folder.path()).state() {
        Ok(Some(State::Running { process })) => processes::born(process.pid) != 0,
        _ => false,
    })
}
