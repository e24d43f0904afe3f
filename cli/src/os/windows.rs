use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use towline_proto::{Error, Result};
use windows_sys::Win32::System::Console::{
    CONSOLE_MODE, DISABLE_NEWLINE_AUTO_RETURN, ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT, ENABLE_PROCESSED_INPUT,
    ENABLE_VIRTUAL_TERMINAL_INPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode, SetConsoleCtrlHandler,
    SetConsoleMode,
};
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

use super::{Signal, screen};

/// A console tells of a resize only among its keys, which are being passed on as bytes.
const LOOK_AT_SIZE: Duration = Duration::from_millis(200);
/// As a POSIX shell reports Ctrl-C.
const INTERRUPTED: u8 = 130;

static INTERRUPTS: OnceLock<Sender<()>> = OnceLock::new();

extern "system" fn interrupt(_: u32) -> i32 {
    INTERRUPTS.get().is_some_and(|interrupts| interrupts.send(()).is_ok()).into()
}

/// From now on these signals go to `handle`, on a thread of its own, and no longer end the process.
pub(crate) fn on_signals(mut handle: impl FnMut(Signal) + Send + 'static) -> Result<()> {
    let (interrupts, heard) = mpsc::channel();
    let _ = INTERRUPTS.set(interrupts);
    // SAFETY: the handler is a function, so it lives for ever, and it is called on a thread of its own.
    if unsafe { SetConsoleCtrlHandler(Some(interrupt), 1) } == 0 {
        return Err(Error::io("cannot catch Ctrl-C")(io::Error::last_os_error()));
    }
    let mut size = screen::screen();
    thread::spawn(move || {
        loop {
            match heard.recv_timeout(LOOK_AT_SIZE) {
                Ok(()) => handle(Signal::End(INTERRUPTED)),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    if std::mem::replace(&mut size, screen::screen()) != size {
                        handle(Signal::Resized);
                    }
                }
            }
        }
    });
    Ok(())
}

/// Keeps the terminal's Ctrl-C from a child.
pub(crate) fn shield(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

/// While it lives, the console passes keys and output as a Unix terminal in raw mode does.
pub(crate) struct RawMode([CONSOLE_MODE; 2]);

impl RawMode {
    pub(crate) fn enter() -> io::Result<Self> {
        let mut modes = [0; 2];
        for (console, mode) in consoles().into_iter().zip(&mut modes) {
            // SAFETY: a standard handle stays open.
            if unsafe { GetConsoleMode(console, mode) } == 0 {
                return Err(io::Error::last_os_error());
            }
        }
        let cooked = ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT;
        let output = modes[1] | ENABLE_VIRTUAL_TERMINAL_PROCESSING | DISABLE_NEWLINE_AUTO_RETURN;
        let entered = Self(modes);
        set_modes([modes[0] & !cooked | ENABLE_VIRTUAL_TERMINAL_INPUT, output]).map(|()| entered)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = set_modes(self.0);
    }
}

fn consoles() -> [std::os::windows::io::RawHandle; 2] {
    [io::stdin().as_raw_handle(), io::stdout().as_raw_handle()]
}

fn set_modes(modes: [CONSOLE_MODE; 2]) -> io::Result<()> {
    // SAFETY: a standard handle stays open.
    let set = |(console, mode)| unsafe { SetConsoleMode(console, mode) } != 0;
    if consoles().into_iter().zip(modes).all(set) { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn symlink(_: std::path::PathBuf, _: &std::path::Path) -> io::Result<()> {
    let why = "on Windows a link takes a privilege; copy towline.exe to orca.exe instead";
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}
