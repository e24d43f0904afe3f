//! Telling a person of something that no call of theirs asked about. Each warning is mail to their names, and
//! stays in `status` for a few days, since a name may never check its mail.

use super::messages::{self, Draft};
use super::recipients;
use crate::prelude::*;

/// The newest of a member's names are mailed, out of the newest of all.
const MOST_NAMES: u32 = 10;
pub(crate) const MOST_READ: usize = 1000;

/// Something for a machine's owner. `code` is the `event` in the mail's payload.
pub(crate) struct Notice {
    pub(crate) code: &'static str,
    pub(crate) subject: String,
    pub(crate) body: String,
    pub(crate) cause: Option<WarningCause>,
}

impl Notice {
    pub(crate) fn new(code: &'static str, subject: String, body: String) -> Self {
        Self { code, subject, body, cause: None }
    }

    pub(crate) fn draft(&self, about: &MachineRecord) -> Draft {
        Draft {
            subject: one_line(&self.subject, 200),
            body: self.body.clone(),
            payload: Some(json!({"event": self.code})),
            ..Draft::notice(about.origin(), MessageType::Escalation)
        }
    }

    /// Puts it in `status` alone.
    pub(crate) fn show(&self, cx: &mut Cx, about: &MachineRecord) -> Result<()> {
        let message = one_line(&format!("{}. {}", self.subject, self.body), 600);
        let (member, machine, seq) = (about.member.clone(), about.id.clone(), cx.next_seq()?);
        let warning = Warning { code: self.code.into(), message };
        let record = WarningRecord { at: cx.now, member, machine, warning, cause: self.cause.clone() };
        WARNINGS.put(cx.tx, seq, &record);
        cx.changed(ANYTHING);
        Ok(())
    }

    pub(crate) fn raise(&self, cx: &mut Cx, about: &MachineRecord) -> Result<()> {
        self.show(cx, about)?;
        for name in names(cx, about)? {
            messages::post(cx, self.draft(about), recipients::itself(&name))?;
        }
        Ok(())
    }
}

/// The names that may know what happens on this machine.
fn names(cx: &Cx, about: &MachineRecord) -> Result<Vec<ActorRecord>> {
    let paging = Paging::newest(&None, MOST_NAMES)?.reading_at_most(MOST_READ);
    let page = ACTORS_BY_KIND.within(ActorKind::Name).page(cx.tx, paging, |id| {
        let Some(name) = ACTORS.get(cx.tx, &id)? else { return Ok(None) };
        let may_know = |on: MachineRecord| on.id == about.id || (on.trusted && on.member == about.member);
        Ok(MACHINES.get(cx.tx, &name.machine)?.is_some_and(may_know).then_some(name))
    })?;
    Ok(page.items)
}
