//! On Linux a keeper adopts orphans, so all of a launch's processes descend from it. Elsewhere, and once the keeper
//! is gone, those that left the tree are known by their environment or their session.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessStatus};

use super::common::{PATIENCE, Tree};
use crate::os::child::{self, Signal};
use crate::os::processes::{self, Detail};

const GRACE: Duration = Duration::from_secs(2);

impl Tree<'_> {
    /// Asks every process to end, kills what is left after a short grace, and returns when none is. False
    /// if they could not even be listed.
    pub(crate) fn end(&self) -> bool {
        let began = Instant::now();
        let mut known = HashSet::new();
        let mut pause = Duration::from_millis(5);
        while began.elapsed() < PATIENCE {
            let Some(mut members) = self.members(&known) else {
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            if members.is_empty() {
                return true;
            }
            if began.elapsed() >= GRACE {
                members.retain(|(pid, _)| child::signal(*pid, Signal::KILL));
                if members.is_empty() {
                    return true;
                }
            } else if known.is_empty() {
                // Only once: what a handler starts in order to clean up gets the grace too.
                for (pid, _) in &members {
                    // An interactive shell ignores TERM, and a stopped process hears nothing.
                    for signal in [Signal::TERM, Signal::HUP, Signal::CONT] {
                        child::signal(*pid, signal);
                    }
                }
            }
            known.extend(members);
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        !known.is_empty()
    }

    /// Stops every process where it is, and gives their ids. Parents come first, so that no shell sees its job stop.
    pub(crate) fn suspend(&self) -> Vec<u32> {
        let (mut known, mut stopped) = (HashSet::new(), Vec::new());
        // One may start another before the signal gets to it.
        loop {
            let mut fresh =
                self.members(&known).unwrap_or_else(|| Vec::from_iter(self.main.map(|it| (it.pid, it.born))));
            fresh.retain(|member| known.insert(*member));
            fresh.sort_by_key(|(pid, born)| (*born, *pid));
            fresh.retain(|(pid, _)| child::signal(*pid, Signal::STOP));
            if fresh.is_empty() {
                return stopped;
            }
            stopped.extend(fresh.into_iter().map(|(pid, _)| pid));
        }
    }

    pub(crate) fn resume(&self, suspended: &[u32]) {
        suspended.iter().rev().for_each(|pid| _ = child::signal(*pid, Signal::CONT));
    }

    /// Each live member's id and time of birth. One that is `known` stays a member when orphaned.
    /// None if processes cannot be listed, as when no more files can be opened.
    fn members(&self, known: &HashSet<(u32, u64)>) -> Option<Vec<(u32, u64)>> {
        let system = processes::list(None, &[Detail::Command, Detail::Environment]);
        let all = system.processes();
        let own = Pid::from_u32(std::process::id());
        all.get(&own).filter(|process| !process.cmd().is_empty())?;
        let mark = self.mark();

        // A call from this launch may have started the relay, and that other launches' keepers.
        let relay = self.relay();
        let spared = |process: &sysinfo::Process| {
            relay.as_ref().is_some_and(|relay| relay.pid == process.pid().as_u32())
                || processes::kept_folder(process)
                    .is_some_and(|it| it.parent() == self.folder.0.parent() && it != self.folder.0)
        };
        let identity = |process: &sysinfo::Process| (process.pid().as_u32(), process.start_time());
        let is_root = |process: &sysinfo::Process| {
            known.contains(&identity(process))
                || self.main.is_some_and(|main| identity(process) == (main.pid, main.born))
                || process.environ().contains(&mark)
        };
        // The id of a session is reused once it is empty, so it counts only while a root is in it.
        let session = self.main.map(|main| Pid::from_u32(main.pid)).filter(|session| {
            all.values().any(|process| is_root(process) && process.session_id() == Some(*session))
        });
        let belongs = |process: &sysinfo::Process| {
            let line = std::iter::successors(Some(process), |process| all.get(&process.parent()?));
            let mut rooted = false;
            for ancestor in line.take(all.len()) {
                if ancestor.pid() == own {
                    return self.kept_here && process.pid() != own;
                }
                if spared(ancestor) {
                    return false;
                }
                rooted |= is_root(ancestor) || session.is_some() && ancestor.session_id() == session;
            }
            rooted
        };
        let live = all.values().filter(|process| process.status() != ProcessStatus::Zombie);
        Some(live.filter(|process| belongs(process)).map(identity).collect())
    }
}

/// Whether `pid` is `ancestor` or is below it.
pub(crate) fn descends(pid: u32, ancestor: u32) -> bool {
    let parent = |pid: &u32| processes::inspect(*pid, &[], |process| Some(process.parent()?.as_u32()));
    std::iter::successors(Some(pid), parent).take(64).any(|pid| pid == ancestor)
}
