//! Finding and ending every process of a launch.
//!
//! They are the members of its keeper's job. Those that left it, as the children of Git's bash do,
//! are known by their environment. Parents prove nothing here, since their ids are soon reused.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::os::{self, Job};
use crate::process::folder::{self, Folder, Process, RelayProcess};
use crate::variables;

/// A process stuck in the kernel outlasts its end, but runs no more of its code.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Tree<'a> {
    pub(crate) folder: &'a Folder,
    pub(crate) main: Option<&'a Process>,
    /// Whether this process is the keeper. Without one there is no job any more.
    pub(crate) kept_here: bool,
}

impl Tree<'_> {
    /// Ends every process at once, and returns when none is left. They can always be listed.
    pub(crate) fn end(&self) -> bool {
        let began = Instant::now();
        while let members @ [_, ..] = &self.members()[..]
            && began.elapsed() < PATIENCE
        {
            members.iter().copied().for_each(os::kill);
            std::thread::sleep(Duration::from_millis(10));
        }
        true
    }

    fn members(&self) -> Vec<u32> {
        let mut system = System::new();
        let details = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let job =
            self.kept_here.then(|| Job::open(&os::child::job_name(&self.folder.launch())).ok()).flatten();
        let mut mark = OsString::from(format!("{}=", variables::SPOOL));
        mark.push(self.folder.spool());
        let relay = folder::load::<RelayProcess>(&self.folder.relay_file()).ok().flatten();
        let spared = [Some(std::process::id()), relay.map(|relay| relay.pid)];

        let member = |process: &sysinfo::Process| {
            let pid = Some(process.pid().as_u32()).filter(|pid| !spared.contains(&Some(*pid)))?;
            let live = os::open_process(pid, 0).ok().filter(|handle| !os::ends_within(handle, 0))?;
            let belongs = job.as_ref().is_some_and(|job| job.holds(&live))
                || self.main.is_some_and(|main| (pid, process.start_time()) == (main.pid, main.born))
                || process.environ().contains(&mark);
            belongs.then_some(pid)
        };
        system.processes().values().filter_map(member).collect()
    }
}

/// Whether `pid` is `ancestor` or is below it.
pub(crate) fn descends(pid: u32, ancestor: u32) -> bool {
    os::family(ancestor).contains(&pid)
}
