//! From a prompt to merged code, with real git, on the host's machine and through a relay.

mod checkout;
mod cleaning;
mod inspecting;
mod kills;
mod naming;
mod queue;
mod restarts;
mod reviews;
mod rights;
mod starting;
mod terminal;
mod unattended;

use std::fs;

use serde_json::{Value, json};
use towline_tests::{Fields, Shell, Words, World, processes, wait_for, wait_until};

use crate::worktrees::{ORIGIN, commit, repository};

/// Keeps both sides of each conflict in `src/file`, and fails if there is none.
const RESOLVE: &str = r"grep -q '^<<<<<<<' src/file && sed -i '/^[<=>]\{7\}/d' src/file";

/// A repository whose user has a name, and a shell inside it.
pub(crate) fn project(machine: &Shell) -> Shell {
    let repo = repository(&machine.inside(machine.user_home()), "app", ORIGIN);
    repo.sh("git config --global user.name User && git config --global user.email user@example.invalid")
        .exits(0);
    repo
}

#[track_caller]
pub(crate) fn git(shell: &Shell, line: &str) -> String {
    shell.sh(&format!("git {line}")).exits(0).stdout.trim().to_owned()
}

/// Of the commits on the shell's branch, newest first.
pub(crate) fn subjects(repo: &Shell) -> Vec<String> {
    git(repo, "log --format=%s").lines().map(String::from).collect()
}

/// Every ref and worktree, without where each is at.
pub(crate) fn inventory(repo: &Shell) -> String {
    git(repo, "for-each-ref --format='%(refname)'; git worktree list --porcelain | grep ^worktree")
}

fn read(shell: &Shell, file: &str) -> String {
    fs::read_to_string(shell.cwd.join(file)).unwrap()
}

/// `do NAME`, with a script as the worker.
pub(crate) fn doing(name: &str, flags: &str, script: &str) -> Vec<String> {
    [["do", name].words(), flags.words(), ["--", "sh", "-c", script].words()].concat()
}

/// Runs such a task until it is done.
#[track_caller]
fn done(repo: &Shell, name: &str, flags: &str, script: &str) -> Value {
    repo.ok(doing(name, &format!("--wait {flags}"), script))
}

/// Its row in `ls`.
#[track_caller]
pub(crate) fn listed(repo: &Shell, name: &str) -> Value {
    let all = repo.ok("ls --all");
    all.list("tasks")
        .iter()
        .rfind(|task| task["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {all:#}"))
        .clone()
}

#[track_caller]
pub(crate) fn until_state(repo: &Shell, name: &str, state: &str) -> Value {
    wait_for(&format!("{name} to be {state}"), || {
        Some(listed(repo, name)).filter(|task| task["state"] == state)
    })
}

/// Lands, expects one task to be held for `reason`, and gives its entry.
#[track_caller]
fn held(repo: &Shell, flags: &str, reason: &str) -> Value {
    let reply = repo.json(format!("land {flags}")).exits(1).result();
    assert_eq!(reply.each("held", "reason"), [reason], "{reply:#}");
    reply["held"][0].clone()
}

/// A shell in the task's worktree.
fn worktree(repo: &Shell, name: &str) -> Shell {
    repo.inside(repo.plain(["shell", name, "--", "pwd"]).trim())
}

/// A line for a script that waits until the test has made this file.
fn awaiting(world: &World, file: &str) -> String {
    format!("until test -e {}; do sleep 0.05; done", world.path(file))
}
