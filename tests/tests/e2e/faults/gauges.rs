//! The memory, descriptors and threads of the host and the relays.

use std::fs;
use std::time::{Duration, Instant};

use super::Campaign;
use super::fleet::{Fleet, MACHINES, Site};

const SPANS: u32 = 6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pid: u32,
    /// Resident and not backed by a file, so without the binary's own pages.
    pub(super) memory_kib: usize,
    pub(super) descriptors: usize,
    threads: usize,
}

pub(super) fn read(site: &Site) -> Option<Reading> {
    let pid = site.daemon()?;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name: &str| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
    Some(Reading { pid, memory_kib: field("RssAnon:")?, descriptors, threads: field("Threads:")? })
}

/// Reads every daemon each second until the faults are over, and gives a table of medians.
pub(super) fn watch(campaign: &Campaign, fleet: &Fleet) -> String {
    let (began, span) = (Instant::now(), campaign.length / SPANS);
    let mut readings = Vec::new();
    while campaign.pause(Duration::from_secs(1)) {
        let at = began.elapsed().div_duration_f64(span) as u32;
        readings.extend(fleet.sites.iter().filter_map(|site| Some((at, site.name, read(site)?))));
    }
    let mut table = format!("MiB/descriptors/threads, and * for a new process\n{:>8}", "until");
    table.extend(MACHINES.map(|name| format!("{name:>16}")));
    for row in 0..SPANS {
        table += &format!("\n{:>6} s", (span * (row + 1)).as_secs());
        for name in MACHINES {
            let own = || readings.iter().filter(|(_, of, _)| *of == name);
            let median = |gauge: fn(&Reading) -> usize| {
                let mut values =
                    Vec::from_iter(own().filter(|(at, ..)| *at == row).map(|(.., it)| gauge(it)));
                values.sort_unstable();
                values.get(values.len() / 2).copied().unwrap_or_default()
            };
            let pid_before = |row| own().rfind(|(at, ..)| *at < row).or(own().next()).map(|(.., it)| it.pid);
            let mark = if pid_before(row) == pid_before(row + 1) { ' ' } else { '*' };
            let memory = median(|it| it.memory_kib) as f64 / 1024.0;
            let cell =
                format!("{memory:.1}/{}/{}{mark}", median(|it| it.descriptors), median(|it| it.threads));
            table += &format!("{cell:>16}");
        }
    }
    table
}
