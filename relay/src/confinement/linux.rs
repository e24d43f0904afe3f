//! The sandbox as Landlock rules.
//!
//! A rule allows all that is below its folder, so it cannot keep `.git` out of a worktree. Read-only
//! mounts do that, in a namespace of the check's own. Where the system gives none, a folder that holds
//! a protected one is allowed entry by entry, and nothing new can be made at its top.

mod mounts;

use std::os::unix::process::CommandExt;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, Scope, path_beneath_rules,
};

use super::sandbox::{self, Sandbox};
use crate::prelude::*;

const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

pub(super) fn is_available() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::WriteFile).and_then(Ruleset::create).is_ok()
}

pub(super) fn enter(sandbox: &Sandbox, command: &[OsString]) -> Error {
    let writable = match mounts::isolate(&sandbox.layers()) {
        Ok(true) => sandbox.writable.clone(),
        Ok(false) => without_mounts(sandbox),
        Err(cause) => return Error::io("cannot make the sandbox's mounts")(cause),
    };
    match (restrict(&writable, &sandbox.sockets), command.split_first()) {
        (Err(cause), _) => Error::io("cannot make the sandbox")(cause),
        (Ok(RulesetStatus::NotEnforced), _) => sandbox::unavailable(),
        (Ok(_), None) => Error::invalid("give a command after --"),
        (Ok(_), Some((program, arguments))) => {
            Error::io("cannot run the check")(std::process::Command::new(program).args(arguments).exec())
        }
    }
}

/// An older kernel enforces as much of it as it knows.
fn restrict(writable: &[PathBuf], sockets: &[PathBuf]) -> Result<RulesetStatus, RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    let making_devices = AccessFs::MakeChar | AccessFs::MakeBlock;
    let rules =
        Ruleset::default().handle_access(writing | AccessFs::ResolveUnix)?.scope(Scope::from_all(ABI::V6))?;
    let rules = rules
        .create()?
        .add_rules(path_beneath_rules(writable, writing & !making_devices))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::WriteFile | AccessFs::Truncate))?
        .add_rules(path_beneath_rules(sockets, AccessFs::ResolveUnix))?;
    Ok(rules.restrict_self()?.ruleset)
}

fn without_mounts(sandbox: &Sandbox) -> Vec<PathBuf> {
    // A linked worktree's `.git` is a file. Towline refuses the worktree if that leads elsewhere.
    let protected =
        Vec::from_iter(sandbox.protected.iter().map(PathBuf::as_path).filter(|path| path.is_dir()));
    sandbox.writable.iter().flat_map(|folder| around(folder, &protected)).collect()
}

/// The fewest paths that cover all of `folder` but what is protected inside it.
fn around(folder: &Path, protected: &[&Path]) -> Vec<PathBuf> {
    if !protected.iter().any(|inner| inner.starts_with(folder)) {
        return vec![folder.to_owned()];
    }
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    // A rule for a link would be one for what it leads to.
    let entries = entries.filter(|entry| !entry.is_symlink() && !protected.contains(&entry.as_path()));
    entries.flat_map(|entry| around(&entry, protected)).collect()
}
