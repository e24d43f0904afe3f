//! What Linux says of processes, folders and the machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Resource, getrlimit, setrlimit};

fn field(file: impl AsRef<Path>, name: &str) -> String {
    let text = fs::read_to_string(file).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'));
    value.unwrap_or("unknown").trim().to_owned()
}

fn number(file: impl AsRef<Path>, name: &str) -> u64 {
    field(file, name).trim_end_matches(" kB").parse().unwrap_or_else(|_| panic!("{name} is no number"))
}

fn status(pid: u32, name: &str) -> u64 {
    number(format!("/proc/{pid}/status"), name)
}

fn megabytes(kib: u64) -> f64 {
    kib as f64 * 1024.0 / 1e6
}

/// Resident memory in MB, the binary's own pages included.
pub(crate) fn memory(pid: u32) -> f64 {
    megabytes(status(pid, "VmRSS"))
}

pub(crate) fn peak_memory(pid: u32) -> f64 {
    megabytes(status(pid, "VmHWM"))
}

pub(crate) fn parent(pid: u32) -> u32 {
    status(pid, "PPid") as u32
}

/// How often its threads have gone to sleep, and so how often they have woken.
pub(crate) fn wakeups(pid: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads.map(|thread| number(thread.path().join("status"), "voluntary_ctxt_switches")).sum()
}

/// The bytes of disk that a folder takes.
pub(crate) fn disk_use(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_use(&entry.path()));
    inside.sum::<u64>() + path.metadata().map_or(0, |file| file.blocks() * 512)
}

pub(crate) fn load() -> String {
    fs::read_to_string("/proc/loadavg").unwrap().split(' ').next().unwrap().to_owned()
}

pub(crate) fn machine() -> String {
    let (cores, cpu) = (std::thread::available_parallelism().unwrap(), field("/proc/cpuinfo", "model name"));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let memory = megabytes(number("/proc/meminfo", "MemTotal")) / 1e3;
    format!("{cores} cores of {cpu}, {memory:.0} GB, Linux {}", kernel.trim())
}

pub(crate) fn allow_many_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
}
