//! This machine's part of `machine doctor`.

mod git;

use std::ffi::OsStr;

use towline_proto::records::Check;
use towline_proto::{BUILD, limits};

use super::Daemon;
use crate::sys;

const AGENTS: [&str; 4] = ["claude", "codex", "pi", "gemini"];

pub(super) async fn checks(daemon: &Daemon) -> Vec<Check> {
    let version = format!("Towline {BUILD} on {} {}", std::env::consts::OS, std::env::consts::ARCH);
    let mut checks = vec![passed("relay", version), disk(daemon)];
    match daemon.launches.login_path().await {
        Ok(path) => {
            checks.push(git::check(daemon, &path).await);
            checks.extend(agents(&path));
        }
        Err(cause) => {
            checks.push(failed("shell", cause.message, "Make the login shell's profile end without waiting"));
        }
    }
    checks
}

fn passed(name: &str, detail: String) -> Check {
    Check { name: name.to_owned(), ok: true, detail, remedy: None }
}

fn failed(name: &str, detail: String, remedy: &str) -> Check {
    Check { ok: false, remedy: Some(remedy.to_owned()), ..passed(name, detail) }
}

fn disk(daemon: &Daemon) -> Check {
    let home = daemon.home.path.display();
    let free = sys::free_bytes(&daemon.home.path);
    let detail = match &free {
        Ok(free) => format!("{} MiB free for {home}", free >> 20),
        Err(cause) => format!("cannot measure {home}: {cause}"),
    };
    if free.is_ok_and(|free| free >= limits::OUTBOX) {
        return passed("disk", detail);
    }
    let needed = limits::spelled(limits::OUTBOX as usize);
    failed("disk", detail, &format!("Free {needed} there, so that the outbox can fill"))
}

fn agents(path: &OsStr) -> [Check; 4] {
    AGENTS.map(|name| match which::which_in(name, Some(path), "/") {
        Ok(found) => passed(name, found.display().to_string()),
        Err(_) => {
            let remedy = format!("To run {name} here, install it and put it on the login shell's PATH");
            Check { ok: true, ..failed(name, "not on the login PATH".into(), &remedy) }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_agent_only_has_a_remedy() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", folder.path().join("codex")).unwrap();
        let checks = agents(folder.path().as_os_str());
        let found: Vec<_> = checks.iter().map(|c| (c.name.as_str(), c.ok, c.remedy.is_some())).collect();
        assert_eq!(found[..2], [("claude", true, true), ("codex", true, false)]);
    }
}
