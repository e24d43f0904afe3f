//! What launches need of Windows. `unix/child.rs` has the same functions.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::windows::io::AsRawHandle;
use std::process::Command;
use std::ptr::null_mut;
use std::thread;

use towline_proto::LaunchId;
use towline_proto::work::Exit;
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::IO::CancelIoEx;
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Threading::{GetExitCodeProcess, INFINITE};

pub(crate) use super::api::into_file;
pub(crate) use super::console::{Terminal, spawn_in_terminal};
use super::{command_line, console};
pub(crate) use crate::os::LINE_FLAGS;
use crate::os::{self, Job, Socket};
use crate::prelude::*;
pub(crate) use std::os::windows::fs::symlink_file as symlink;

pub(crate) const PLAIN_PATH: &str = r"C:\Windows\System32;C:\Windows";
/// How long output may take to end once its process has.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// The first of `arguments` is the program's name, which Windows gives no way to choose.
pub(crate) fn command(program: &OsStr, arguments: &[OsString]) -> Command {
    let arguments = arguments.get(1..).unwrap_or_default();
    if let Some(line) = command_line::shell_line(program, arguments) {
        return os::shell_line(line);
    }
    // The standard library runs a `.cmd` file through cmd.exe, and escapes its arguments for that.
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

pub(crate) fn detach(command: &mut Command) {
    os::detach(command);
}

/// Starts a launch's process without a terminal.
pub(crate) fn spawn(mut command: Command) -> io::Result<u32> {
    command_line::check(&command)?;
    let child = os::hide(&mut command).spawn()?;
    let pid = child.id();
    // While a handle is open, the id and the exit status stay this process's.
    std::mem::forget(child);
    Ok(pid)
}

/// Puts the keeper in a job, so that all its descendants are known and none outlives it.
pub(crate) fn adopt_orphans(launch: &LaunchId) -> io::Result<()> {
    let job = Job::new(Some(&job_name(launch)))?;
    let admitted = job.admit(std::process::id());
    // Closing it would end this process too.
    std::mem::forget(job);
    // SAFETY: no handler is given. It undoes an inherited order to ignore Ctrl-C.
    unsafe { SetConsoleCtrlHandler(None, 0) };
    admitted
}

pub(crate) fn wait_for(pid: u32) -> Exit {
    let code = os::open_process(pid, 0).ok().and_then(|process| {
        let mut code = 0;
        os::ends_within(&process, INFINITE);
        // SAFETY: the handle is open.
        super::api::checked(unsafe { GetExitCodeProcess(process.as_raw_handle(), &mut code) }).ok()?;
        Some(code as i32)
    });
    Exit { code, signal: None }
}

/// Closes the terminal of a process that has ended, which sends its last output. What the process
/// left running ends with the keeper.
pub(crate) fn hang_up(_: u32) {
    console::close();
}

/// Windows has no zombies.
pub(crate) fn reap() {}

/// The process at the other end, as the kernel knows it.
pub(crate) fn peer(socket: &Socket) -> Option<u32> {
    socket.caller()
}

/// Gives a function that says whether to read `output`, and whether `ended` has ended.
///
/// Pipes cannot be polled together, so the read itself waits. If another process holds the pipe open
/// after the end, a thread cancels that read.
pub(crate) fn watch(output: &File, ended: &PipeReader) -> impl Fn() -> io::Result<[bool; 2]> {
    let is_over = Arc::new(std::sync::OnceLock::new());
    if let (Ok(output), Ok(mut ended)) = (output.try_clone(), ended.try_clone()) {
        let is_over = is_over.clone();
        thread::spawn(move || {
            let _ = ended.read(&mut [0]);
            thread::sleep(LAST_WORDS);
            let _ = is_over.set(());
            while Arc::strong_count(&is_over) > 1 {
                // SAFETY: the handle is open.
                unsafe { CancelIoEx(output.as_raw_handle(), null_mut()) };
                thread::sleep(Duration::from_millis(20));
            }
        });
    }
    move || {
        if is_over.get().is_none() {
            return Ok([true, false]);
        }
        let (pipe, mut waiting) = (output.as_raw_handle(), 0);
        // SAFETY: the handle is open, and the answers that are not wanted may be null.
        super::api::checked(unsafe {
            PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &mut waiting, null_mut())
        })?;
        Ok([waiting > 0, true])
    }
}

pub(crate) fn asynchronous(socket: Socket) -> io::Result<tokio::net::windows::named_pipe::NamedPipeClient> {
    socket.into_async()
}

pub(crate) fn keyboard(terminal: File) -> File {
    terminal
}

/// A copy, since links take a privilege. Keepers may be running from the last one, which can be
/// renamed but not replaced, and is deleted once they have ended.
pub(crate) fn link_to_self(copy: &Path) -> io::Result<()> {
    let (running, folder) = (std::env::current_exe()?, copy.parent().unwrap_or(copy));
    fs::create_dir_all(folder)?;
    if os::mark(copy).ok() != Some(os::mark(&running)?) {
        let fresh = copy.with_extension("new");
        fs::copy(running, &fresh)?;
        let aside = format!("{:032x}.old", crate::random().map_err(io::Error::other)?);
        let _ = fs::rename(copy, copy.with_extension(aside));
        os::replace(&fresh, copy)?;
    }
    for file in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        if file.extension().is_some_and(|extension| extension == "old") {
            let _ = fs::remove_file(file);
        }
    }
    Ok(())
}

/// Gives this program the name `link`, in a folder beside `bin`.
pub(crate) fn alias(link: &Path) -> io::Result<()> {
    static IN_HAND: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _in_hand = crate::locked(&IN_HAND);
    link_to_self(&link.with_extension("exe"))
}

pub(crate) fn job_name(launch: &LaunchId) -> String {
    format!(r"Global\towline-{launch}")
}
