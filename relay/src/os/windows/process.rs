//! Starting, grouping and ending processes.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::Once;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOB_OBJECT_LIMIT_BREAKAWAY_OK,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION as Limits,
    JobObjectExtendedLimitInformation as LIMITS, OpenJobObjectW, QueryInformationJobObject,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW, GetCurrentProcess, GetProcessHandleCount, OpenProcess,
    PROCESS_QUERY_INFORMATION, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SET_QUOTA, PROCESS_SUSPEND_RESUME,
    PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess, WaitForSingleObject,
};

use super::api::{checked, owned, wide};
use super::user;
use crate::prelude::*;

/// Make cmd.exe run the rest of its command line as it is, less the outer quotes.
pub(crate) const LINE_FLAGS: [&str; 3] = ["/d", "/s", "/c"];
const JOB_OBJECT_QUERY: u32 = 4;

pub(crate) fn system_root() -> PathBuf {
    std::env::var_os("SystemRoot").map_or_else(|| r"C:\Windows".into(), PathBuf::from)
}

pub(crate) fn plain_shell() -> PathBuf {
    system_root().join(r"System32\cmd.exe")
}

/// Runs a line that the user wrote for the system's shell.
pub(crate) fn shell_line(line: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(plain_shell());
    let quoted = ["\"".as_ref(), line.as_ref(), "\"".as_ref()].join(OsStr::new(""));
    command.args(LINE_FLAGS).raw_arg(quoted);
    command
}

/// As [`shell_line`]. Nothing is recorded here, so after a restart the line runs again.
pub(crate) fn recorded_line(line: &str, _record: &std::path::Path) -> Command {
    shell_line(line)
}

pub(crate) fn umask() -> Option<u32> {
    None
}

pub(crate) fn set_umask(_: &mut Command, _: u32) {}

/// Gives the child a console of its own with no window, and no handle but its standard three. It
/// also leaves this process's job, if that allows it, so that it does not end with the caller.
pub(crate) fn detach(command: &mut Command) {
    let mut limits = Limits::default();
    // SAFETY: no handle means this process's job, and the size is that of `limits`.
    unsafe {
        QueryInformationJobObject(
            null_mut(),
            LIMITS,
            (&raw mut limits).cast(),
            size_of::<Limits>() as u32,
            null_mut(),
        )
    };
    let may_leave = limits.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_BREAKAWAY_OK != 0;
    hide(command).creation_flags(CREATE_NO_WINDOW | if may_leave { CREATE_BREAKAWAY_FROM_JOB } else { 0 });
}

/// As [`detach`], but the child stays in this process's job.
pub(crate) fn hide(command: &mut Command) -> &mut Command {
    static WITHHELD: Once = Once::new();
    WITHHELD.call_once(withhold_handles);
    // Without it a process has no sockets and no random numbers.
    if !command.get_envs().any(|(name, _)| name.eq_ignore_ascii_case("SystemRoot")) {
        command.env("SystemRoot", system_root());
    }
    command.creation_flags(CREATE_NO_WINDOW)
}

/// What this process inherited, its children would too, and a pipe among it would keep its reader
/// waiting for as long as they live. Handles cannot be listed, but they are small multiples of four.
fn withhold_handles() {
    const FEWEST: usize = 256;
    const MOST: usize = 1 << 16;
    let mut left = 0;
    // SAFETY: both calls only fail on a value that is no handle, and neither closes one.
    unsafe {
        GetProcessHandleCount(GetCurrentProcess(), &mut left);
        for number in 1..MOST {
            if SetHandleInformation((4 * number) as HANDLE, HANDLE_FLAG_INHERIT, 0) != 0 {
                left = left.saturating_sub(1);
            } else if left == 0 && number > FEWEST {
                break;
            }
        }
    }
}

pub(crate) fn open_process(pid: u32, rights: u32) -> io::Result<OwnedHandle> {
    // SAFETY: it takes no memory of ours, and gives a new handle.
    let open = |query| unsafe { owned(OpenProcess(rights | PROCESS_SYNCHRONIZE | query, 0, pid)) };
    // Wine tells a process's job only with the full right, which Windows denies for an elevated process.
    open(PROCESS_QUERY_INFORMATION).or_else(|_| open(PROCESS_QUERY_LIMITED_INFORMATION))
}

/// Whether the process ended in time.
pub(crate) fn ends_within(process: &OwnedHandle, limit_ms: u32) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(process.as_raw_handle(), limit_ms) == 0 }
}

/// Windows has no way to ask a process without a window to end.
pub(crate) fn terminate(pid: u32) {
    kill(pid);
}

pub(crate) fn kill(pid: u32) {
    if let Ok(process) = open_process(pid, PROCESS_TERMINATE) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(process.as_raw_handle(), 1) };
    }
}

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> i32;
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// Win32 suspends only threads, one by one. Each suspension needs a resumption of its own. False if it failed.
pub(crate) fn set_suspended(pid: u32, is_suspended: bool) -> bool {
    let call = if is_suspended { NtSuspendProcess } else { NtResumeProcess };
    // SAFETY: the handle is open.
    open_process(pid, PROCESS_SUSPEND_RESUME)
        .is_ok_and(|process| unsafe { call(process.as_raw_handle()) } >= 0)
}

/// Ends a process that was started with [`detach`], and its children.
pub(crate) fn kill_group(leader: u32) {
    family(leader).into_iter().for_each(kill);
}

/// A running process and those below it.
pub(crate) fn family(ancestor: u32) -> Vec<u32> {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing());
    let all = system.processes();
    let descends = |process: &&sysinfo::Process| {
        // One that is younger than its child only has the id of a parent that has ended.
        let line = std::iter::successors(Some(*process), |child| {
            all.get(&child.parent()?).filter(|parent| parent.start_time() <= child.start_time())
        });
        line.take(all.len()).any(|process| process.pid() == Pid::from_u32(ancestor))
    };
    all.values().filter(descends).map(|process| process.pid().as_u32()).collect()
}

/// A job object: its members and all that they start, which end when its last handle is closed.
pub struct Job(OwnedHandle);

impl Job {
    /// Starts a child with no window, in a job of its own.
    pub fn spawn(command: &mut tokio::process::Command) -> io::Result<(tokio::process::Child, Self)> {
        let job = Self::new(None)?;
        hide(command.as_std_mut());
        let child = command.spawn()?;
        // It fails only for a child that has ended already.
        let _ = child.id().map(|pid| job.admit(pid));
        Ok((child, job))
    }

    /// A member may start a process outside it, as a call does that starts the host.
    pub(crate) fn new(name: Option<&str>) -> io::Result<Self> {
        let (name, private) = (name.map(wide).transpose()?, user::private()?);
        let mut limits = Limits::default();
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_BREAKAWAY_OK;
        // SAFETY: the name ends in NUL, the handle is new, and the size is that of `limits`.
        unsafe {
            let name = name.as_ref().map_or(null(), Vec::as_ptr);
            let job = owned(CreateJobObjectW(&user::attributes(&private), name))?;
            let (limits, size) = ((&raw const limits).cast(), size_of::<Limits>() as u32);
            checked(SetInformationJobObject(job.as_raw_handle(), LIMITS, limits, size))?;
            Ok(Self(job))
        }
    }

    pub(crate) fn open(name: &str) -> io::Result<Self> {
        // SAFETY: the name ends in NUL, and the handle is new.
        unsafe { owned(OpenJobObjectW(JOB_OBJECT_QUERY, 0, wide(name)?.as_ptr())) }.map(Self)
    }

    pub(crate) fn admit(&self, pid: u32) -> io::Result<()> {
        let process = open_process(pid, PROCESS_SET_QUOTA | PROCESS_TERMINATE)?;
        // SAFETY: both handles are open.
        checked(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.as_raw_handle()) })
    }

    pub(crate) fn holds(&self, process: &OwnedHandle) -> bool {
        let mut answer = 0;
        // SAFETY: both handles are open.
        unsafe {
            IsProcessInJob(process.as_raw_handle(), self.0.as_raw_handle(), &mut answer) != 0 && answer != 0
        }
    }
}
