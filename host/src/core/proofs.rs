//! A report's evidence, and the check that a dispatch may demand of it. Only a relay gives evidence:
//! it overwrites whatever a caller puts in that place.

use serde_json::json;
use towline_proto::calls::WorkerStart;
use towline_proto::records::{CheckRun, Evidence, Verdict, Verify};
use towline_proto::{Code, DispatchId, Error, Result, limits};

use super::agents;
use super::caller::Caller;
use super::dispatches::{self, DispatchRecord};
use super::events::{self, Cause};
use super::machines::MachineRecord;
use super::scope::{Cx, clipped};

/// Whether the caller may ask for the start's check, if it has one.
pub(super) fn admit(cx: &Cx, caller: &Caller, call: &WorkerStart) -> Result<()> {
    let fault = match (&call.verify, call.verify_timeout_ms) {
        (None, None) => return Ok(()),
        (None, Some(_)) => "--verify-timeout-ms goes with --verify",
        (Some(_), Some(0)) => "--verify-timeout-ms must be above 0",
        (Some(command), _) if command.trim().is_empty() => "--verify needs a command",
        (Some(command), _) => {
            limits::check("the --verify command", command, 4 * limits::SUBJECT)?;
            return agents::require_unrestricted(cx, caller, "give --verify");
        }
    };
    Err(Error::invalid(fault))
}

/// Notes what the start asks of the worker's report. Must come before its assignment is written.
pub(super) fn demand(cx: &mut Cx, call: &WorkerStart, dispatch: &mut DispatchRecord) -> Result<()> {
    (dispatch.verify, dispatch.report_exit) = (call.verification(), call.report_exit);
    dispatch.save(cx)
}

/// Takes in what came with the caller's report. It counts only for the dispatch that the relay
/// examined, which is the one on the call's stamp.
pub(super) fn take(cx: &Cx, caller: &Caller, dispatch: &mut DispatchRecord) -> Result<()> {
    let is_examined = caller.dispatch(cx)?.is_some_and(|stamped| stamped.id == dispatch.id);
    record(dispatch, caller.context.evidence.as_deref().cloned().filter(|_| is_examined));
    Ok(())
}

/// Refuses a success whose check did not pass.
pub(super) fn require_passed(dispatch: &DispatchRecord, verdict: Verdict) -> Result<()> {
    let Some(verify) = dispatch.verify.as_ref().filter(|_| verdict == Verdict::Succeeded) else {
        return Ok(());
    };
    match dispatch.evidence.as_ref().and_then(|evidence| evidence.check.as_ref()) {
        Some(check) if check.passed => Ok(()),
        Some(check) => Err(check.refusal()),
        None => {
            let message = format!("the report was refused: the check `{}` was not run", verify.command);
            Err(Error::new(Code::VerifyFailed, message)
                .next("Send it again with no ids; if that fails too, upgrade Towline on this machine"))
        }
    }
}

/// The check that refused the dispatch's latest report.
pub(super) fn failed_check(dispatch: &DispatchRecord) -> Option<&CheckRun> {
    dispatch.evidence.as_ref()?.failed_check()
}

pub(super) fn log_failure<'a>(
    cx: &mut Cx,
    cause: impl Into<Cause<'a>>,
    dispatch: &DispatchRecord,
) -> Result<()> {
    let Some(check) = failed_check(dispatch) else { return Ok(()) };
    let data = json!({"dispatchId": dispatch.id, "exitCode": check.exit_code, "timedOut": check.timed_out});
    events::log(cx, cause, "check_failed", Some(&dispatch.run), data)
}

/// A machine has begun a check, or has `evidence` that comes with no report.
pub(super) fn hear(
    cx: &mut Cx,
    machine: &MachineRecord,
    id: &DispatchId,
    evidence: Option<Evidence>,
) -> Result<()> {
    let dispatch = dispatches::get(cx, id)?.filter(|it| it.machine == machine.id && it.status.is_active());
    let Some(mut dispatch) = dispatch else { return Ok(()) };
    match evidence {
        Some(evidence) => {
            record(&mut dispatch, Some(evidence));
            log_failure(cx, machine, &dispatch)?;
        }
        None => dispatch.checking_since = dispatch.checking_since.or(Some(cx.now)),
    }
    dispatch.save(cx)
}

fn record(dispatch: &mut DispatchRecord, evidence: Option<Evidence>) {
    let bounded = evidence.map(|evidence| bounded(evidence, dispatch.verify.as_ref()));
    dispatch.evidence = bounded.filter(|evidence| *evidence != Evidence::default());
    dispatch.checking_since = None;
}

/// A machine's word is stored and later given to git, so it is held to its shape.
fn bounded(evidence: Evidence, verify: Option<&Verify>) -> Evidence {
    let is_commit = |id: &String| matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
    let check = evidence.check.filter(|check| verify.is_some_and(|verify| verify.command == check.command));
    Evidence {
        commit: evidence.commit.filter(is_commit),
        branch: evidence.branch.map(|branch| clipped(&branch, 256)),
        dirty: evidence.dirty,
        repo: evidence.repo.filter(|repo| repo.len() <= 4 * limits::SUBJECT),
        snapshot: evidence.snapshot.filter(is_commit),
        is_partial: evidence.is_partial,
        check: check.map(|check| CheckRun { output: clipped(&check.output, CheckRun::OUTPUT), ..check }),
    }
}
