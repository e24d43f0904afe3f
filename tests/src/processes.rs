//! Finds and signals the processes that a test caused.

use std::path::Path;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// Running processes with `text` in their command line or environment.
pub fn mentioning(text: &str) -> Vec<u32> {
    let others = running().into_iter().filter(|(pid, _)| *pid != std::process::id());
    others.filter(|(_, description)| description.contains(text)).map(|(pid, _)| pid).collect()
}

/// As [`mentioning`], for one process.
#[cfg(target_os = "linux")]
pub fn mentions(pid: u32, text: &str) -> bool {
    describe(pid).is_some_and(|description| description.contains(text))
}

/// False for a zombie too.
pub fn is_running(pid: u32) -> bool {
    running().iter().any(|(other, _)| *other == pid)
}

/// A process that has already gone is no error.
pub fn signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id");
    let _ = kill_process(pid, signal);
}

/// `kill -9`, returning once the process has gone.
#[track_caller]
pub fn kill(pid: u32) {
    signal(pid, Signal::KILL);
    crate::wait_until("a killed process to end", || !is_running(pid));
}

/// Kills whatever mentions `root`, again and again, since one of them may be starting another.
pub(crate) fn end_all_under(root: &Path) {
    let mention = format!("{}/", root.display());
    let mut empty_rounds = 0;
    crate::wait::poll(|| {
        let found = mentioning(&mention);
        found.iter().for_each(|pid| signal(*pid, Signal::KILL));
        // A process shows nothing for a moment while it changes its program.
        empty_rounds = if found.is_empty() { empty_rounds + 1 } else { 0 };
        (empty_rounds == 3).then_some(())
    });
}

#[cfg(target_os = "linux")]
fn running() -> Vec<(u32, String)> {
    let entries = std::fs::read_dir("/proc").expect("/proc").flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Some((pid, describe(pid)?))).collect()
}

/// Its command line and environment, unless it has ended.
#[cfg(target_os = "linux")]
fn describe(pid: u32) -> Option<String> {
    let read = |name| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&read("stat")).into_owned();
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // A killed process holds its locks until its last thread has gone.
    let (state, threads) = (*fields.first()?, *fields.get(17)?);
    let ended = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    let description = [read("cmdline"), read("environ")].concat();
    (!ended).then(|| String::from_utf8_lossy(&description).replace('\0', " "))
}

#[cfg(not(target_os = "linux"))]
fn running() -> Vec<(u32, String)> {
    let listing = std::process::Command::new("ps").args(["-axEww", "-o", "pid=,state=,command="]).output();
    let describe = |line: &str| {
        let (pid, rest) = line.trim_start().split_once(' ')?;
        (!rest.trim_start().starts_with('Z')).then_some((pid.parse().ok()?, format!("{rest} ")))
    };
    String::from_utf8_lossy(&listing.expect("ps").stdout).lines().filter_map(describe).collect()
}
