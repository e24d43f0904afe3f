//! A view of the files in which some folders are read-only.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, move_mount, open_tree,
};
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};
use rustix::thread::{CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities};

/// What root keeps. With any other it could undo the mounts, or go around them.
const HARMLESS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// `layers` has each folder with whether it may be written to, outer ones first. False if this system
/// allows no such view. The process must have one thread.
pub(super) fn isolate(layers: &[(&Path, bool)]) -> io::Result<bool> {
    // A namespace cannot be left, and some systems give one in which nothing may be mounted.
    // SAFETY: with one thread, the child may do anything. It ends without running destructors.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(arrange(layers).is_err().into());
        }
        child
    };
    let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?;
    let works =
        waitpid(Some(child), WaitOptions::empty())?.is_some_and(|(_, it)| it.exit_status() == Some(0));
    if works {
        arrange(layers)?;
    }
    drop_capabilities()?;
    Ok(works)
}

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn arrange(layers: &[(&Path, bool)]) -> io::Result<()> {
    let (cwd, user, group) = (std::env::current_dir()?, geteuid().as_raw(), getegid().as_raw());
    // SAFETY: it takes plain flags, and neither of them unshares descriptors.
    let unshare = |flags| checked(unsafe { libc::unshare(flags) });
    if unshare(libc::CLONE_NEWNS).is_err() {
        unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;

    // All are copied first, so that a writable folder in a protected one is still writable.
    let copying =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let copies =
        layers.iter().map(|(path, _)| open_tree(CWD, *path, copying)).collect::<Result<Vec<_>, _>>()?;
    for ((path, is_writable), copy) in layers.iter().zip(copies) {
        if !is_writable {
            let change = libc::mount_attr {
                attr_set: libc::MOUNT_ATTR_RDONLY,
                attr_clr: 0,
                propagation: 0,
                userns_fd: 0,
            };
            let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
            // SAFETY: the path ends in NUL, and the size is that of `change`.
            checked(unsafe {
                libc::syscall(libc::SYS_mount_setattr, copy.as_raw_fd(), c"".as_ptr(), flags, &change, size)
            })?;
        }
        move_mount(&copy, "", CWD, *path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    std::env::set_current_dir(cwd)
}

/// Landlock forbids new privileges, so the program that follows gets no more than are left here.
fn drop_capabilities() -> io::Result<()> {
    for capability in CapabilitySet::all().difference(HARMLESS).iter() {
        let _ = remove_capability_from_bounding_set(capability);
    }
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= HARMLESS;
    }
    Ok(set_capabilities(None, sets)?)
}
