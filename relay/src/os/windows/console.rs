//! A terminal, which here is a pseudo console (ConPTY).

use std::fs::File;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use towline_proto::work::Size;
use windows_sys::Win32::System::Console::{
    COORD, ClosePseudoConsole, CreatePseudoConsole, HPCON, ResizePseudoConsole,
};
use windows_sys::Win32::System::Threading::{
    CREATE_UNICODE_ENVIRONMENT, CreateProcessW, DeleteProcThreadAttributeList, EXTENDED_STARTUPINFO_PRESENT,
    InitializeProcThreadAttributeList, PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, PROCESS_INFORMATION,
    STARTF_USESTDHANDLES, STARTUPINFOEXW, UpdateProcThreadAttribute,
};

use super::api::{checked, into_file, wide};
use super::command_line;
use crate::{locked, os};

/// A keeper has at most one.
static CONSOLE: Mutex<Option<HPCON>> = Mutex::new(None);

/// The means to resize the console.
pub(crate) struct Terminal(());

impl Terminal {
    pub(crate) fn resize(&self, size: Size) -> io::Result<()> {
        let console = locked(&CONSOLE);
        // SAFETY: it cannot be closed while the lock is held.
        succeeded(unsafe { ResizePseudoConsole(console.ok_or(io::ErrorKind::BrokenPipe)?, cells(size)) })
    }
}

fn cells(size: Size) -> COORD {
    COORD { X: size.cols as i16, Y: size.rows as i16 }
}

fn succeeded(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::from_raw_os_error(result)) } else { Ok(()) }
}

pub(super) fn close() {
    if let Some(console) = locked(&CONSOLE).take() {
        // SAFETY: nothing else has it any more. The call may wait for every process in the console.
        std::thread::spawn(move || unsafe { ClosePseudoConsole(console) });
    }
}

/// Gives the process's id, its terminal, and the terminal's input and output.
pub(crate) fn spawn_in_terminal(mut command: Command, size: Size) -> io::Result<(u32, Terminal, [File; 2])> {
    os::hide(&mut command);
    let ((keys, input), (output, screen)) = (io::pipe()?, io::pipe()?);
    let mut console = 0;
    // SAFETY: both pipes are open, and the console makes its own handles to them.
    succeeded(unsafe {
        CreatePseudoConsole(cells(size), keys.as_raw_handle(), screen.as_raw_handle(), 0, &mut console)
    })?;
    *locked(&CONSOLE) = Some(console);
    Ok((start(&command, console)?, Terminal(()), [into_file(input), into_file(output)]))
}

/// The command's variables are all that the process gets.
fn start(command: &Command, console: HPCON) -> io::Result<u32> {
    let (program, line) = command_line::of(command)?;
    let (program, mut line) = (wide(program)?, wide(line)?);
    let folder = command.get_current_dir().map(wide).transpose()?;
    let mut variables = Vec::new();
    for (name, value) in command.get_envs() {
        variables.extend(wide([name, value.unwrap_or_default()].join(std::ffi::OsStr::new("=")))?);
    }
    variables.push(0);

    let (mut startup, mut made) = (STARTUPINFOEXW::default(), PROCESS_INFORMATION::default());
    startup.StartupInfo.cb = size_of::<STARTUPINFOEXW>() as u32;
    // With no handles given, it takes the console's and not the keeper's.
    startup.StartupInfo.dwFlags = STARTF_USESTDHANDLES;
    // SAFETY: the list has the size that the system asked for, every text ends in NUL, and all of
    // them outlive the calls.
    unsafe {
        let mut size = 0;
        InitializeProcThreadAttributeList(null_mut(), 1, 0, &mut size);
        let mut room = vec![0usize; size.div_ceil(size_of::<usize>())];
        let list = room.as_mut_ptr().cast();
        checked(InitializeProcThreadAttributeList(list, 1, 0, &mut size))?;
        startup.lpAttributeList = list;
        let kind = PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE as usize;
        let started = checked(UpdateProcThreadAttribute(
            list,
            0,
            kind,
            console as _,
            size_of::<HPCON>(),
            null_mut(),
            null(),
        ))
        .and_then(|()| {
            checked(CreateProcessW(
                program.as_ptr(),
                line.as_mut_ptr(),
                null(),
                null(),
                0,
                EXTENDED_STARTUPINFO_PRESENT | CREATE_UNICODE_ENVIRONMENT,
                variables.as_ptr().cast(),
                folder.as_ref().map_or(null(), Vec::as_ptr),
                (&raw const startup).cast(),
                &mut made,
            ))
        });
        DeleteProcThreadAttributeList(list);
        started?;
        drop(super::api::owned(made.hThread));
    }
    // The process's handle stays open, so that the id and the exit status stay its own.
    Ok(made.dwProcessId)
}
