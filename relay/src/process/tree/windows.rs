//! A launch's processes are the members of its keeper's job. Those that left it, as the children of Git's bash do,
//! are known by their environment. Parents prove nothing here, since their ids are soon reused.

use std::time::{Duration, Instant};

use super::common::{PATIENCE, Tree};
use crate::os::processes::{self, Detail};
use crate::os::{self, Job};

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

    /// Stops every process where it is, and gives their ids.
    pub(crate) fn suspend(&self) -> Vec<u32> {
        let mut stopped = Vec::new();
        // One may start another before it is stopped.
        loop {
            let mut fresh = self.members();
            fresh.retain(|pid| !stopped.contains(pid) && os::set_suspended(*pid, true));
            if fresh.is_empty() {
                return stopped;
            }
            stopped.extend(fresh);
        }
    }

    pub(crate) fn resume(&self, suspended: &[u32]) {
        suspended.iter().for_each(|pid| _ = os::set_suspended(*pid, false));
    }

    fn members(&self) -> Vec<u32> {
        let system = processes::list(None, &[Detail::Environment]);
        let job =
            self.kept_here.then(|| Job::open(&os::child::job_name(&self.folder.launch())).ok()).flatten();
        let mark = self.mark();
        let relay = self.relay();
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
