//! What must hold of the user's branch, and of every repository, after a night.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::person::Person;
use super::{Night, SECRET};
use crate::landing::git;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wrong {
    /// A commit on the branch never passed the check.
    Unchecked,
    /// A commit holds more or less than its task's changes, or a task landed twice or not at all.
    Inexact,
    /// An ignored file is in a repository.
    Leaked,
    /// A task has not landed, though the person helped whenever they were told to.
    Stuck,
}

/// `left` are the tasks that the host does not call landed.
pub(super) fn check(night: &Night, person: &Person, left: Vec<Value>) -> Vec<(Wrong, String)> {
    let (repo, world, mut findings) = (&night.repo, &night.fleet.world, Vec::new());
    let passed = fs::read_to_string(world.path("passed")).unwrap();
    let mut due = BTreeSet::from_iter((1..=person.tasks()).map(|number| format!("t{number}")));
    for line in git(repo, "log --reverse --format='%H %s' start..main").lines() {
        let (commit, name) = line.split_once(' ').unwrap();
        findings.extend((!passed.contains(commit)).then(|| (Wrong::Unchecked, line.to_owned())));
        let mut own = format!("1\t0\tout/{name}");
        if name[1..].parse::<usize>().is_ok_and(|number| number % 3 == 0) {
            own += "\n1\t0\tshared";
        }
        let changed = git(repo, &format!("show --numstat --format= {commit}"));
        if !due.remove(name) || changed != own {
            findings.push((Wrong::Inexact, format!("{line}: {changed}")));
        }
    }
    due.retain(|name| left.iter().all(|task| task["name"] != **name));
    findings.extend(due.into_iter().map(|name| (Wrong::Inexact, format!("{name} is not on the branch"))));
    findings.extend(left.into_iter().map(|task| (Wrong::Stuck, task.to_string())));

    let holders = format!(
        "blob=$(echo {SECRET} | git hash-object --stdin)
        for repo in . {}/*/towline-checkouts/*/*; do git -C $repo cat-file -e $blob 2>/dev/null && echo $repo; done",
        world.root().display()
    );
    findings.extend(repo.sh(&holders).stdout.lines().map(|folder| (Wrong::Leaked, folder.to_owned())));
    findings
}
