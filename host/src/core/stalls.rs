//! Telling a coordinator that its worker has stopped with no report.

use towline_proto::Result;
use towline_proto::records::MessageType;

use super::dispatches::{self, DispatchRecord};
use super::machines::MachineRecord;
use super::mail::{self, Draft};
use super::reports::{about, coordinator_of, on_behalf};
use super::scope::{Cx, clipped};
use super::{proofs, questions, runs, tasks};

/// An agent has gone idle with its dispatch still open. The coordinator hears of each cause once.
pub(super) fn turn_ended(
    cx: &mut Cx,
    machine: &MachineRecord,
    mut dispatch: DispatchRecord,
    error: Option<String>,
    goes_on: bool,
) -> Result<()> {
    let mut expects_mail = goes_on || !questions::asked_by(cx, &dispatch.assignee)?.is_empty();
    for run in runs::held_by(cx, &dispatch.assignee)? {
        expects_mail |= !dispatches::active(cx, run)?.is_empty();
    }
    let refused = proofs::failed_check(&dispatch)
        .map(|check| format!(" Its report was refused: the check {}", check.account()));
    let (told, subject, why) = match error {
        Some(error) => (&mut dispatch.told_error, "Worker's provider gave an error", clipped(&error, 4000)),
        None if expects_mail => return Ok(()),
        None => (
            &mut dispatch.told_idle,
            "Worker stopped without a report",
            format!("Its turn has ended.{}", refused.unwrap_or_default()),
        ),
    };
    if std::mem::replace(told, true) {
        return Ok(());
    }
    dispatch.save(cx)?;
    let id = &dispatch.id;
    let draft = Draft {
        subject: format!("{subject}: {}", tasks::linked(cx, &dispatch.task)?.label),
        body: format!(
            "{why}\nIt is idle and still holds its task.\nRead it: towline worker-read --dispatch {id}\n\
             Wake it: towline send --to dispatch:{id} --subject TEXT"
        ),
        payload: Some(about(&dispatch, None)),
        ..on_behalf(machine, &dispatch, MessageType::Escalation)
    };
    mail::post(cx, draft, coordinator_of(cx, &dispatch)?).map(drop)
}
