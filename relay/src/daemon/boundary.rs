//! What a call may take with it out of this machine, and what the relay adds.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use towline_proto::codec::Json;
use towline_proto::link::{Context, Envelope};
use towline_proto::local::{LocalCall, Outage};
use towline_proto::{Actor, Address, Claim, MachineKind, Name, SessionId, Stamp};

use super::state::{Claimed, Daemon};

/// A host redials a relay that has just started within about this long.
const FIRST_LINK: Duration = Duration::from_secs(2);
const OWN_RELINK: Duration = Duration::from_secs(1);
/// For a first host that has handed the role on, and so has to log in before each link.
pub(super) const OWN_DIAL: Duration = Duration::from_secs(10);

/// The caller as the kernel knows it.
#[derive(Clone, Copy, Default)]
pub(super) struct Peer {
    pub(super) uid: Option<u32>,
    pub(super) pid: Option<u32>,
}

/// A call that is ready for the uplink.
pub(super) struct Stamped {
    pub(super) envelope: Box<Envelope>,
    pub(super) outage: Outage,
    /// Who makes it, if the claim holds as far as this machine can tell.
    pub(super) actor: Option<Actor>,
    /// Set if it is a report, which needs its evidence first.
    pub(super) report: Option<Claimed>,
}

impl Daemon {
    pub(super) fn stamp(&self, call: LocalCall, peer: Peer) -> Stamped {
        let LocalCall { verb, request_id, mut claim, body, context, outage } = call;
        let secret_of = |actor: &Actor| self.launches.launch_of(actor).map(|(_, hash)| hash);
        let stripped = strip(&mut claim, self.home.kind, &secret_of);
        let actor = recognise(&claim, &self.home.name, &secret_of);
        let assignment = actor.as_ref().and_then(|actor| self.launches.assignment(actor));
        let stamp = Stamp {
            kind: self.home.kind,
            machine: self.home.machine.clone(),
            incarnation: self.incarnation,
            uid: peer.uid,
            pid: peer.pid,
            stripped,
            dispatch: assignment.as_ref().map(|assignment| assignment.dispatch.clone()),
        };
        let grace = self.grace().as_millis() as u64;
        let outage = match outage {
            Outage::Queue if actor.is_some() && !self.barred.load(Ordering::Relaxed) => Outage::Queue,
            Outage::Hold { ms } => Outage::Hold { ms },
            // A call that the host is sure to refuse must not be told that it is safely queued.
            Outage::Queue | Outage::Fail => Outage::Hold { ms: grace },
        };
        let context = match context.parse() {
            Ok(context) if outage == Outage::Queue && !self.hosts() => {
                Json::new(&Context { queued_at: Some(SystemTime::now().into()), ..context })
            }
            _ => context,
        };
        let mut envelope = Box::new(Envelope { verb, request_id, claim, stamp, body, context });
        let report =
            self.sift(&mut envelope, actor.as_ref().zip(assignment)).filter(|_| outage == Outage::Queue);
        if let (Some(consent), Some(_)) = (&self.consent, &actor) {
            consent.note(&envelope, &|actor| self.launch_of(actor));
        }
        Stamped { envelope, outage, actor, report }
    }

    /// Keeps the first host's calls from being answered as queued while its link is being made.
    pub(super) async fn await_own_link(&self, outage: Outage) {
        if outage == Outage::Queue && self.home.is_first_host() && !*self.greeted.borrow() {
            let _ = tokio::time::timeout(self.grace(), self.greeted.subscribe().wait_for(|greeted| *greeted))
                .await;
        }
    }

    /// How long a call waits for a link that is about to be made or refused.
    fn grace(&self) -> Duration {
        if *self.greeted.borrow() {
            return Duration::ZERO;
        }
        let least = match (self.hosts(), self.home.is_first_host()) {
            (true, _) => OWN_RELINK,
            (false, true) => OWN_DIAL.saturating_sub(crate::locked(&self.unlinked_at).elapsed()),
            (false, false) => Duration::ZERO,
        };
        FIRST_LINK.saturating_sub(self.started.elapsed()).max(least)
    }
}

/// Gives the hash of an actor's launch secret, if this relay launched it.
type SecretOf<'a> = &'a dyn Fn(&Actor) -> Option<String>;

/// Removes a session that this relay did not launch, and gives it. The host's own relay and one in
/// WSL leave it in, so that the host can say where that session does run.
fn strip(claim: &mut Claim, kind: MachineKind, secret_of: SecretOf) -> Option<SessionId> {
    if matches!(kind, MachineKind::Host | MachineKind::Wsl) {
        return None;
    }
    let stripped = claim.session.take_if(|session| secret_of(&Actor::Chat(session.clone())).is_none())?;
    claim.name = None;
    Some(stripped)
}

fn recognise(claim: &Claim, machine: &Name, secret_of: SecretOf) -> Option<Actor> {
    let launched = claim.session.clone().map(Actor::Chat).or(claim.terminal.clone().map(Actor::Terminal));
    if let Some(actor) = launched {
        return (claim.launch.is_some() && secret_of(&actor) == claim.launch).then_some(actor);
    }
    match claim.name.as_ref()?.parse().ok()? {
        Address::Name { name, machine: at } if at.as_ref().is_none_or(|at| at == machine) => {
            Some(Actor::Name(name))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret_of(actor: &Actor) -> Option<String> {
        let ours = [Actor::Chat("ours".into()), Actor::Terminal("term_1".into())];
        ours.contains(actor).then(|| "hash".to_owned())
    }

    /// Who the call is from here, and what was stripped.
    fn cross(kind: MachineKind, mut claim: Claim) -> (Option<Actor>, Option<SessionId>, Claim) {
        let stripped = strip(&mut claim, kind, &secret_of);
        (recognise(&claim, &"box".parse().unwrap(), &secret_of), stripped, claim)
    }

    fn session(id: &str) -> Claim {
        Claim {
            session: Some(id.into()),
            terminal: None,
            launch: Some("hash".into()),
            name: Some("lead".into()),
        }
    }

    #[test]
    fn a_foreign_session_is_stripped_and_never_falls_to_a_name() {
        for kind in [MachineKind::Ssh, MachineKind::Command, MachineKind::Team] {
            let left = Claim { launch: Some("hash".into()), ..Claim::default() };
            assert_eq!(cross(kind, session("theirs")), (None, Some("theirs".into()), left));
            assert_eq!(
                cross(kind, session("ours")),
                (Some(Actor::Chat("ours".into())), None, session("ours"))
            );
        }
    }

    #[test]
    fn a_stripped_call_acts_as_the_terminal_that_it_carries() {
        let claim = Claim { terminal: Some("term_1".into()), ..session("theirs") };
        assert_eq!(cross(MachineKind::Ssh, claim).0, Some(Actor::Terminal("term_1".into())));
    }

    #[test]
    fn the_hosts_own_relay_and_wsl_forward_a_foreign_session_for_the_host_to_refuse() {
        let claim = Claim { terminal: Some("term_1".into()), ..session("theirs") };
        for kind in [MachineKind::Host, MachineKind::Wsl] {
            assert_eq!(cross(kind, claim.clone()), (None, None, claim.clone()));
        }
    }

    #[test]
    fn a_wrong_secret_and_a_name_from_elsewhere_are_nobody_here() {
        for launch in [None, Some("other".to_owned())] {
            assert_eq!(cross(MachineKind::Ssh, Claim { launch, ..session("ours") }).0, None);
        }
        let named =
            |name: &str| cross(MachineKind::Ssh, Claim { name: Some(name.into()), ..Claim::default() }).0;
        assert!(named("lead").is_some() && named("lead@box") == named("lead"));
        for name in ["lead@host", "term_1", "session:ours", "run:run_1", "@all", ""] {
            assert_eq!(named(name), None, "{name}");
        }
    }
}
