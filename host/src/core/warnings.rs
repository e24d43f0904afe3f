//! Telling a person of something that no call of theirs asked about. Each warning is mail to their names, and
//! stays in `status` for a few days, since a name may never check its mail.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::Warning;
use towline_proto::records::MessageType;
use towline_proto::{ActorKind, MachineId, Result, Time};

use super::access::{self, MemberId};
use super::actors::{self, ActorRecord};
use super::caller::Caller;
use super::machines::{self, MachineRecord};
use super::mail::{self, Draft};
use super::recipients;
use super::scope::{Cx, one_line};
use super::table::{Paging, Table};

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
}

/// Something for a machine's owner. `code` is the `event` in the mail's payload.
pub(super) struct Notice {
    pub(super) code: &'static str,
    pub(super) subject: String,
    pub(super) body: String,
}

impl Notice {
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
        WARNINGS.put(cx.tx, seq, &WarningRecord { at: cx.now, member, machine, warning });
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
    let page = WARNINGS.whole().page(cx.tx, paging, |WarningRecord { at, member, machine, warning }| {
        let is_theirs =
            caller.is_name() && (machine == caller.machine.id || access::acts_for(caller, &member));
        Ok((is_theirs && cx.now.since(at) < SHOWN_FOR).then_some(warning))
    })?;
    Ok(config.into_iter().chain(page.items).collect())
}
