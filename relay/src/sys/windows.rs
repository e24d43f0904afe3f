mod files;
mod folder;
mod pipe;
mod process;
mod user;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::path::PathBuf;

use etcetera::BaseStrategy;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};

pub(crate) use self::files::*;
pub use self::files::{real_path, sync_path};
pub(crate) use self::folder::Folder;
pub(crate) use self::pipe::*;
pub use self::process::Job;
pub(crate) use self::process::*;
pub(crate) use self::user::{session_variables, user};

/// `%LOCALAPPDATA%`, which does not roam to other computers.
pub(crate) fn state_folder() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir())
}

pub(crate) fn computer() -> String {
    sysinfo::System::host_name().unwrap_or_default()
}

/// One spelling for all the names that mean the same variable.
pub(crate) fn variable_name(name: OsString) -> OsString {
    name.to_ascii_uppercase()
}

/// Whether a sandbox or permissions stopped a connection, which says nothing of who listens.
pub(crate) fn is_denial(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::PermissionDenied
}

/// Catches the console's requests to end, and ends at the first.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut interruption, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = interruption.recv() => {}
            _ = close.recv() => {}
        }
    })
}

/// Text as the system takes it, with a NUL at its end and nowhere else.
pub(crate) fn wide(text: impl AsRef<OsStr>) -> io::Result<Vec<u16>> {
    if text.as_ref().as_encoded_bytes().contains(&0) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "a NUL character cannot be passed on"));
    }
    Ok(text.as_ref().encode_wide().chain([0]).collect())
}

/// The outcome of a call that gives zero for failure.
pub(crate) fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The outcome of a call that makes a handle.
///
/// # Safety
/// Nothing else may own `handle`.
pub(crate) unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    checked((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: it is open, and the caller has given it up.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}
