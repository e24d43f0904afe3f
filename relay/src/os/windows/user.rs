//! The account that this process runs as, and objects that are open to it alone.

use std::ffi::{OsString, c_void};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::sync::OnceLock;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo,
    SDDL_REVISION_1, SE_KERNEL_OBJECT,
};
use windows_sys::Win32::Security::{
    GetTokenInformation, OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, TOKEN_DUPLICATE, TOKEN_QUERY,
    TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Environment::{CreateEnvironmentBlock, DestroyEnvironmentBlock};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::api::{checked, owned, wide};

/// Memory that the system allocated for its answer.
pub(super) struct Allocated(pub(super) *mut c_void);

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: it came from LocalAlloc, or is null.
        unsafe { LocalFree(self.0) };
    }
}

/// Such as `S-1-5-21-…-1001`.
fn own_id() -> io::Result<&'static str> {
    static ID: OnceLock<String> = OnceLock::new();
    if let Some(id) = ID.get() {
        return Ok(id);
    }
    let (mut token, mut answer, mut length) = (null_mut(), [0u64; 32], 0);
    // SAFETY: `answer` is aligned for a TOKEN_USER, and has room for it and the longest id after it.
    let id = unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let (token, room) = (owned(token)?, size_of_val(&answer) as u32);
        let into = answer.as_mut_ptr().cast();
        checked(GetTokenInformation(token.as_raw_handle(), TokenUser, into, room, &mut length))?;
        spelled((*into.cast::<TOKEN_USER>()).User.Sid)?
    };
    Ok(ID.get_or_init(|| id))
}

/// # Safety
/// `id` must point to a security identifier.
unsafe fn spelled(id: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: on success `text` is a string that ends in NUL.
    unsafe {
        checked(ConvertSidToStringSidW(id, &mut text))?;
        let _allocated = Allocated(text.cast());
        Ok(String::from_utf16_lossy(&Vec::from_iter((0..).map(|at| *text.add(at)).take_while(|c| *c != 0))))
    }
}

/// The variables that the account's settings now give a new session, each as `NAME=value`.
pub(crate) fn session_variables() -> io::Result<Vec<OsString>> {
    let (mut token, mut block, mut all) = (null_mut(), null_mut(), Vec::new());
    // SAFETY: on success the block is a row of strings that each end in NUL, and an empty one ends it.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY | TOKEN_DUPLICATE, &mut token))?;
        let token = owned(token)?;
        checked(CreateEnvironmentBlock(&mut block, token.as_raw_handle(), 0))?;
        let mut next = block.cast::<u16>();
        while *next != 0 {
            let entry = Vec::from_iter((0..).map(|at| *next.add(at)).take_while(|unit| *unit != 0));
            next = next.add(entry.len() + 1);
            all.push(OsString::from_wide(&entry));
        }
        DestroyEnvironmentBlock(block);
    }
    Ok(all)
}

/// The last number of the account's id, which is the nearest thing to a uid.
pub(crate) fn user() -> u32 {
    own_id().ok().and_then(|id| id.rsplit('-').next()?.parse().ok()).unwrap_or_default()
}

/// Whether this account owns the object. No other account without privileges can make it so.
pub(super) fn is_ours(object: &OwnedHandle) -> io::Result<bool> {
    let (mut owner, mut descriptor) = (null_mut(), Allocated(null_mut()));
    // SAFETY: `owner` points into `descriptor`, which outlives its use.
    unsafe {
        let (object, kind, wanted) = (object.as_raw_handle(), SE_KERNEL_OBJECT, OWNER_SECURITY_INFORMATION);
        match GetSecurityInfo(
            object,
            kind,
            wanted,
            &mut owner,
            null_mut(),
            null_mut(),
            null_mut(),
            &mut descriptor.0,
        ) {
            0 => Ok(!owner.is_null() && spelled(owner)? == own_id()?),
            error => Err(io::Error::from_raw_os_error(error as i32)),
        }
    }
}

/// A security descriptor: this account owns the object and may do anything with it, and with what
/// is made inside it. Nobody else may do anything.
pub(super) fn private() -> io::Result<Allocated> {
    let id = own_id()?;
    let (text, mut made) = (wide(format!("O:{id}D:P(A;OICI;FA;;;{id})"))?, Allocated(null_mut()));
    // SAFETY: `text` ends in NUL.
    checked(unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            &mut made.0,
            null_mut(),
        )
    })?;
    Ok(made)
}

pub(super) fn attributes(descriptor: &Allocated) -> SECURITY_ATTRIBUTES {
    let length = size_of::<SECURITY_ATTRIBUTES>() as u32;
    SECURITY_ATTRIBUTES { nLength: length, lpSecurityDescriptor: descriptor.0, bInheritHandle: 0 }
}
