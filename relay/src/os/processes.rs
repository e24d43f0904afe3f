//! Looking at the processes of this machine.

use std::path::Path;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// What to read of a process besides its parent, status and start. Each costs a further read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    Command,
    Environment,
}

/// One process or all.
pub(crate) fn list(only: Option<u32>, wanted: &[Detail]) -> System {
    // Otherwise it keeps a file open for every process of the machine.
    sysinfo::set_open_files_limit(0);
    let (mut system, only) = (System::new(), only.map(|pid| [Pid::from_u32(pid)]));
    let update = |detail| if wanted.contains(&detail) { UpdateKind::Always } else { UpdateKind::Never };
    let details = ProcessRefreshKind::nothing().without_tasks();
    let details = details.with_cmd(update(Detail::Command)).with_environ(update(Detail::Environment));
    system.refresh_processes_specifics(
        only.as_ref().map_or(ProcessesToUpdate::All, |it| ProcessesToUpdate::Some(it)),
        true,
        details,
    );
    system
}

/// What `read` finds in a process, unless that has gone.
pub(crate) fn inspect<T>(pid: u32, wanted: &[Detail], read: impl FnOnce(&Process) -> Option<T>) -> Option<T> {
    list(Some(pid), wanted).process(Pid::from_u32(pid)).and_then(read)
}

/// The folder of the launch that a process is the keeper of.
pub(crate) fn kept_folder(process: &Process) -> Option<&Path> {
    let [_, relay, keep, folder] = process.cmd() else { return None };
    (relay == "relay" && keep == "keep").then_some(folder.as_ref())
}

/// When a process started, in seconds since 1970.
pub(crate) fn born(pid: u32) -> u64 {
    inspect(pid, &[], |process| Some(process.start_time())).unwrap_or(0)
}
