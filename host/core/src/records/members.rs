//! The people of a team, and the tickets that let their machines in.

use std::time::Duration;

use towline_proto::{Secret, secret_hash};

use crate::prelude::*;

/// How long past its end a ticket is still told from one that never was.
const REMEMBERED: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl MemberRecord {
    pub(crate) fn new(cx: &mut Cx, name: Name, role: MemberRole) -> Result<Self> {
        Ok(Self { id: MemberId::mint(cx.random()), seq: cx.next_seq()?, name, role, revoked_at: None })
    }

    pub(crate) fn save(&self, cx: &mut Cx) {
        MEMBERS.put(cx.tx, &self.id, self);
        if self.revoked_at.is_some() {
            MEMBERS_BY_NAME.delete(cx.tx, &self.name);
            MEMBERS_BY_AGE.delete(cx.tx, self.seq);
        } else {
            MEMBERS_BY_NAME.put(cx.tx, &self.name, &self.id);
            MEMBERS_BY_AGE.put(cx.tx, self.seq, &self.id);
        }
    }
}

pub(crate) fn linked(cx: &Cx, id: &MemberId) -> Result<MemberRecord> {
    if *id == MemberId::first() { Ok(MemberRecord::first()) } else { MEMBERS.linked(cx.tx, id) }
}

/// A revoked member's name is free again, and its next holder inherits nothing.
pub(crate) fn named(cx: &Cx, name: &Name) -> Result<Option<MemberRecord>> {
    let first = MemberRecord::first();
    if *name == first.name {
        return Ok(Some(first));
    }
    MEMBERS_BY_NAME.get(cx.tx, name)?.map(|id| linked(cx, &id)).transpose()
}

pub(crate) fn not_found(name: &Name) -> Error {
    Error::new(Code::MemberNotFound, format!("no member is named {name}")).next("towline team list")
}

/// Gives the ticket's secret, which is not kept.
pub(crate) fn invite(cx: &mut Cx, member: MemberId, made_on: MachineId, expires_at: Time) -> Result<Secret> {
    let now = cx.now;
    void_invitations(cx, |old| old.expires_at + REMEMBERED < now)?;
    let secret = format!("{:032x}", cx.random());
    let hash = secret_hash(&secret);
    let record = Invitation { hash: hash.clone(), member, made_on, expires_at, used: false };
    INVITATIONS.put(cx.tx, &hash, &record);
    Ok(Secret(secret))
}

/// Spends a ticket, and gives whose it was.
pub(crate) fn redeem(cx: &mut Cx, secret: &Secret) -> Result<MemberRecord> {
    let why = match INVITATIONS.get(cx.tx, secret_hash(&secret.0))? {
        None => "is not one that this host gave, or was withdrawn".to_owned(),
        Some(invitation) if invitation.used => "has been used".to_owned(),
        Some(invitation) if invitation.expires_at <= cx.now => {
            format!("expired at {}", invitation.expires_at)
        }
        Some(mut invitation) => {
            invitation.used = true;
            INVITATIONS.put(cx.tx, &invitation.hash, &invitation);
            return linked(cx, &invitation.member);
        }
    };
    Err(Error::new(Code::InvalidTicket, format!("the ticket {why}")).next("Ask for a new one"))
}

/// Those that can still be used.
pub(crate) fn open_invitations(cx: &Cx) -> Result<Vec<Invitation>> {
    let mut all = INVITATIONS.whole().all(cx.tx)?;
    all.retain(|invitation| !invitation.used && invitation.expires_at > cx.now);
    all.sort_by_key(|invitation| invitation.expires_at);
    Ok(all)
}

pub(crate) fn void_invitations(cx: &mut Cx, which: impl Fn(&Invitation) -> bool) -> Result<()> {
    for invitation in INVITATIONS.whole().all(cx.tx)?.into_iter().filter(which) {
        INVITATIONS.delete(cx.tx, invitation.hash);
    }
    Ok(())
}
