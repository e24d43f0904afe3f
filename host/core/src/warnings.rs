//! Telling a person of something that no call of theirs asked about. Each warning is mail to their names, and
//! stays in `status` for a few days, since a name may never check its mail.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::Warning;
use towline_proto::records::MessageType;
use towline_proto::{ActorKind, MachineId, Result, RunId, Time};

use super::access::{self, MemberId};
use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::machines::{self, MachineRecord};
use super::mail::{self, Draft};
use super::scope::{Cx, one_line};
use super::table::{Paging, Table};
use super::{custody, loops, recipients};

/// By age.
const WARNINGS: Table<WarningRecord> = Table::new("warning");
const SHOWN_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);
const MOST_SHOWN: u32 = 5;
/// The newest of a member's names are mailed, out of the newest of all.
const MOST_NAMES: u32 = 10;
const MOST_READ: usize = 1000;

#[derive(Serialize, Deserialize)]
struct WarningRecord {
    at: Time,
    member: MemberId,
    machine: MachineId,
    warning: Warning,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

/// What a warning is shown no longer than.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    Unattended(RunId),
    Held(ActorId),
}

impl Cause {
    fn lasts(&self, cx: &Cx) -> Result<bool> {
        match self {
            Self::Unattended(run) => custody::is_unattended(cx, run),
            Self::Held(actor) => loops::is_held(cx, actor),
        }
    }
}

/// Something for a machine's owner. `code` is the `event` in the mail's payload.
pub(super) struct Notice {
    pub(super) code: &'static str,
    pub(super) subject: String,
    pub(super) body: String,
    pub(super) cause: Option<Cause>,
}

impl Notice {
    pub(super) fn new(code: &'static str, subject: String, body: String) -> Self {
        Self { code, subject, body, cause: None }
    }

    pub(super) fn draft(&self, about: &MachineRecord) -> Draft {
        Draft {
            subject: one_line(&self.subject, 200),
            body: self.body.clone(),
            payload: Some(json!({"event": self.code})),
            ..Draft::notice(about.origin(), MessageType::Escalation)
        }
    }

    /// Puts it in `status` alone.
    pub(super) fn show(&self, cx: &mut Cx, about: &MachineRecord) -> Result<()> {
        let message = one_line(&format!("{}. {}", self.subject, self.body), 600);
        let (member, machine, seq) = (about.member.clone(), about.id.clone(), cx.next_seq()?);
        let warning = Warning { code: self.code.into(), message };
        WARNINGS.put(
            cx.tx,
            seq,
            &WarningRecord { at: cx.now, member, machine, warning, cause: self.cause.clone() },
        );
        cx.changed(super::scope::ANYTHING);
        Ok(())
    }

    pub(super) fn raise(&self, cx: &mut Cx, about: &MachineRecord) -> Result<()> {
        self.show(cx, about)?;
        for name in names(cx, about)? {
            mail::post(cx, self.draft(about), recipients::itself(&name))?;
        }
        Ok(())
    }
}

/// The names that may know what happens on this machine.
fn names(cx: &Cx, about: &MachineRecord) -> Result<Vec<ActorRecord>> {
    let paging = Paging::newest(&None, MOST_NAMES)?.reading_at_most(MOST_READ);
    let page = actors::of_kind(ActorKind::Name).page(cx.tx, paging, |id| {
        let Some(name) = actors::get(cx, &id)? else { return Ok(None) };
        let may_know = |on: MachineRecord| on.id == about.id || (on.trusted && on.member == about.member);
        Ok(machines::get(cx, &name.machine)?.is_some_and(may_know).then_some(name))
    })?;
    Ok(page.items)
}

/// For `status`, newest first.
pub(super) fn shown_to(cx: &Cx, caller: &Caller) -> Result<Vec<Warning>> {
    let config = cx.live.config_error.as_ref().filter(|_| access::is_admin(caller));
    let config = config.map(|error| Warning { code: error.code.to_string(), message: error.message.clone() });
    let paging = Paging::newest(&None, MOST_SHOWN)?.reading_at_most(MOST_READ);
    let mut causes = Vec::new();
    let page =
        WARNINGS.whole().page(cx.tx, paging, |WarningRecord { at, member, machine, warning, cause }| {
            let is_theirs =
                caller.is_name() && (machine == caller.machine.id || access::acts_for(caller, &member));
            let is_current =
                cause.as_ref().map_or(Ok(true), |cause| Ok(!causes.contains(cause) && cause.lasts(cx)?));
            causes.extend(cause);
            is_current.map(|is_current| {
                (is_current && is_theirs && cx.now.since(at) < SHOWN_FOR).then_some(warning)
            })
        })?;
    Ok(config.into_iter().chain(page.items).collect())
}
