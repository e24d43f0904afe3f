//! Helpers for calls to the Windows API.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};

/// Whether a sandbox or permissions stopped a connection, which says nothing of who listens.
pub(crate) fn is_denial(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::PermissionDenied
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

pub(crate) fn into_file(pipe: impl Into<OwnedHandle>) -> File {
    pipe.into().into()
}
