//! A person's environment, saved on this machine for the process that a call starts there.

use std::path::Path;

use serde_json::{Value, json};
use towline_proto::calls::*;
use towline_proto::codec::Json;
use towline_proto::{Claim, Code, EnvironmentId, Error, Result, secret_hash};
use towline_relay::variables::BRIEF_FILE;
use towline_relay::{Home, environments};

/// Saves it if the call may start something in it. A retry saves it under the same id.
pub(crate) fn save(
    verb: &str,
    body: &Json<Value>,
    claim: &Claim,
    request: &str,
    home: &Home,
) -> Result<Option<EnvironmentId>> {
    let starting = [
        MachineDoctor::VERB,
        WorkerStart::VERB,
        ChatStart::VERB,
        TerminalCreate::VERB,
        WorktreeCreate::VERB,
        PlanApply::VERB,
        Do::VERB,
        Revise::VERB,
        Retry::VERB,
        MoveTask::VERB,
        Land::VERB,
        Review::VERB,
        GiveVerdict::VERB,
        RunLink::VERB,
    ];
    if verb != Exec::VERB && !(starting.contains(&verb) && is_person(claim)) {
        return Ok(None);
    }
    let body: Value = body.parse()?;
    let machines = match verb {
        MachineDoctor::VERB => "name",
        MoveTask::VERB => "to",
        _ => "on",
    };
    let is_here = body[machines].as_str().is_none_or(|list| list.contains(home.name.as_str()));
    // A landing's commit is made here, wherever its worker runs.
    let may_land = body["land"] == true || body["pr"] == true;
    if !(is_here || may_land) || body["dryRun"] == true || body["terminal"].is_string() {
        return Ok(None);
    }
    let digest = secret_hash(&json!([claim, request, verb]).to_string());
    let id = EnvironmentId::from(format!("{}{digest:.32}", EnvironmentId::PREFIX).as_str());
    Ok(environments::save(home, &id)?.then_some(id))
}

/// Neither a chat nor a terminal that has been given a task.
fn is_person(claim: &Claim) -> bool {
    let brief = std::env::var_os(BRIEF_FILE).filter(|_| claim.terminal.is_some());
    claim.session.is_none()
        && !brief.is_some_and(|file| Path::new(&file).metadata().is_ok_and(|it| it.len() > 0))
}

/// Whether no order can still come for it, after a call that ended so. The relay deletes any other.
pub(crate) fn is_spent(verb: &str, failure: Option<&Error>) -> bool {
    match failure {
        Some(error) => error.code != Code::OperationUnknown && error.code != Code::RequestMismatch,
        None => [WorktreeCreate::VERB, MachineDoctor::VERB].contains(&verb),
    }
}
