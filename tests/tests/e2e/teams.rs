//! One host shared by several members, whose machines dial in.

mod audit;
mod consent;
mod floods;
mod joining;
mod networks;
mod scene;
mod sharing;
mod table;

use towline_tests::{Fields, Shell};

/// A member's machine as `team list` shows it to `shell`.
fn listed(shell: &Shell, machine: &str) -> Option<serde_json::Value> {
    let team = shell.ok("team list");
    let mut machines = team.list("members").iter().flat_map(|member| member.list("machines"));
    machines.find(|it| it["name"] == machine).cloned()
}

/// Waits until the host has logged a refused link whose message has `words`, and gives the event's data.
#[track_caller]
fn refused_link(admin: &Shell, code: &str, words: &str) -> serde_json::Value {
    towline_tests::wait_for("a refused link to be logged", || {
        let events = admin.ok("events --kind link_refused");
        let mut refusals = events.list("events").iter().map(|event| &event["data"]);
        refusals.find(|data| data["code"] == code && data.text("message").contains(words)).cloned()
    })
}
