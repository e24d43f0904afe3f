//! What launches need of the operating system.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
pub(super) use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags, retry_on_intr};
pub(super) use rustix::process::Signal;
use rustix::process::{Pid, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use towline_proto::work::{Exit, Size};

pub(super) use crate::sys::PLAIN_SHELL;

pub(super) const PLAIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The keeper's end and the process's end of a new terminal.
pub(super) fn open_terminal(size: Size) -> io::Result<(File, OwnedFd)> {
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&ours, FdFlags::CLOEXEC)?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    resize(&ours, size)?;
    Ok((ours.into(), theirs))
}

pub(super) fn resize(terminal: impl AsFd, size: Size) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

/// Puts the process in a session of its own, whose terminal is its stdin if `with_terminal`.
pub(super) fn detach(command: &mut Command, with_terminal: bool) -> &mut Command {
    crate::sys::detach(command);
    let prepare = move || {
        if with_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        // A relay started under nohup or with `&` would pass on that it ignores these.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD] {
            // SAFETY: the default disposition runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: between fork and exec it makes only async-signal-safe calls and allocates nothing.
    unsafe { command.pre_exec(prepare) }
}

pub(super) fn set_name(command: &mut Command, name: &std::ffi::OsStr) {
    command.arg0(name);
}

/// Makes orphans among this process's descendants its children, where the system can.
pub(super) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Reaps children, adopted ones too, until `pid` ends.
pub(super) fn wait_for(pid: u32) -> Exit {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if Some(ended) == to_pid(pid) => {
                return Exit { code: status.exit_status(), signal: status.terminating_signal() };
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return Exit::default(),
        }
    }
}

/// Reaps the children that have ended: the first process of a container may never do so.
pub(super) fn reap() {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
}

/// False if the process is gone or is not ours to signal.
pub(super) fn signal(pid: u32, signal: Signal) -> bool {
    to_pid(pid).is_some_and(|pid| rustix::process::kill_process(pid, signal).is_ok())
}

pub(super) fn is_anothers(pid: u32) -> bool {
    to_pid(pid).is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(Errno::PERM))
}

/// The process at the other end, as the kernel knows it.
#[cfg(target_os = "linux")]
pub(super) fn peer(socket: &crate::sys::Socket) -> Option<u32> {
    use std::os::fd::AsRawFd;
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    socket_option(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, &mut peer)?;
    peer.pid.try_into().ok()
}

#[cfg(target_os = "macos")]
pub(super) fn peer(socket: &crate::sys::Socket) -> Option<u32> {
    use std::os::fd::AsRawFd;
    let mut pid: libc::pid_t = 0;
    socket_option(socket.as_raw_fd(), libc::SOL_LOCAL, libc::LOCAL_PEERPID, &mut pid)?;
    pid.try_into().ok()
}

fn socket_option<T: Copy>(socket: i32, level: i32, name: i32, value: &mut T) -> Option<()> {
    let mut length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and both options are plain integers.
    (unsafe { libc::getsockopt(socket, level, name, std::ptr::from_mut(value).cast(), &mut length) } == 0)
        .then_some(())
}

pub(super) fn signal_group(leader: u32, signal: Signal) {
    if let Some(leader) = to_pid(leader) {
        let _ = rustix::process::kill_process_group(leader, signal);
    }
}

fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid).ok().filter(|pid| *pid > 1)?)
}

/// Waits until either can be read or has ended, and says which.
pub(super) fn readable(first: impl AsFd, second: impl AsFd) -> io::Result<[bool; 2]> {
    let mut both = [PollFd::new(&first, PollFlags::IN), PollFd::new(&second, PollFlags::IN)];
    retry_on_intr(|| poll(&mut both, None::<&Timespec>))?;
    Ok(both.map(|one| !one.revents().is_empty()))
}

/// One variable of `env -0`.
pub(super) fn variable(entry: &[u8]) -> Option<(std::ffi::OsString, std::ffi::OsString)> {
    use std::os::unix::ffi::OsStringExt;
    let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
    Some((OsStringExt::from_vec(name.to_vec()), OsStringExt::from_vec(value[1..].to_vec())))
}

pub(super) fn asynchronous(socket: crate::sys::Socket) -> io::Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

pub(super) fn into_file(pipe: impl Into<OwnedFd>) -> File {
    pipe.into().into()
}
