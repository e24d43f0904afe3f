//! `explain` for a request that has not left this machine.

use towline_proto::calls::{ExplainReply, Explained, Hindrance, Remedy};
use towline_proto::link::Envelope;
use towline_proto::{Actor, Claim, MachineKind, quoted};

use crate::daemon::state::Daemon;

/// Who asks after which request. A name is this machine's user, and may ask after any.
pub(crate) struct Enquiry<'a> {
    pub(super) actor: &'a Actor,
    pub(super) claim: &'a Claim,
    pub(super) id: &'a str,
}

impl Enquiry<'_> {
    fn is_about(&self, call: &Envelope) -> bool {
        call.request_id == self.id && (call.claim == *self.claim || matches!(self.actor, Actor::Name(_)))
    }
}

impl Daemon {
    /// Of a report that waits for its check.
    pub(super) fn explain_held(&self, enquiry: &Enquiry) -> Option<ExplainReply> {
        let (call, command) = self.checking.find(|call| enquiry.is_about(call))?;
        let mut reply = self.explanation(&call, "checking", Some(&command));
        reply.summary = format!("it is held on {} until its check has ended", self.home.name);
        Some(reply)
    }

    /// Of a call in the outbox, while the host is out of reach.
    pub(super) fn explain_queued(&self, enquiry: &Enquiry) -> Option<ExplainReply> {
        let (ahead, call) = self.uplink.with(|uplink, _| {
            let found = uplink.queued().enumerate().find(|(_, call)| enquiry.is_about(call));
            found.map(|(ahead, call)| (ahead, call.clone()))
        })?;
        let (name, mut reply) = (&self.home.name, self.explanation(&call, "queued", None));
        let behind = if ahead == 0 { String::new() } else { format!(", behind {ahead} more") };
        reply.summary = format!("it is in the outbox of {name}{behind}, and goes on once the link is back");
        let text = "the host is out of reach".into();
        reply.causes.push(Hindrance { text, root: true, ..Hindrance::default() });
        reply.next.push(match self.home.kind {
            MachineKind::Team => Remedy::new("If the host is down, on its machine", "host start"),
            MachineKind::Host => Remedy::new("See why", "host start"),
            _ => Remedy::new("On the host's machine", format!("machine connect {}", quoted(name.as_str()))),
        });
        Some(reply)
    }

    fn explanation(&self, call: &Envelope, state: &str, check: Option<&str>) -> ExplainReply {
        let body = call.body.parse().unwrap_or_default();
        let text = ["subject", "question", "body"].into_iter().find_map(|field| body[field].as_str());
        let title = format!("{:.120}", text.and_then(|text| text.lines().next()).unwrap_or(&call.verb));
        let mut reply = ExplainReply::new(&call.request_id, Explained::Request, title, state);
        let queued_at = call.context.parse().ok().and_then(|context| context.queued_at);
        reply.step("queued", queued_at, format!("on {}", self.home.name));
        reply.steps[0].done = true;
        check.into_iter().for_each(|command| reply.step("checked", None, format!("`{command}`")));
        ["stored", "delivered", "acknowledged"].into_iter().for_each(|step| reply.step(step, None, ""));
        reply
    }
}
