//! What the relay can answer by itself when the host cannot be asked.

mod explain;

use towline_proto::calls::{BriefReply, RequestReply, RequestState, WhoamiReply};
use towline_proto::codec::Json;
use towline_proto::local::Response;
use towline_proto::{Actor, Claim};

use self::explain::Enquiry;
use super::state::Daemon;
use crate::prelude::*;

pub(super) enum Question {
    Whoami,
    Brief,
    Request(Claim, String),
    Explain(Claim, String),
}

impl Daemon {
    /// The host knows nothing of a report that waits for its check, link or no link.
    pub(super) fn answer_of_held(&self, actor: &Actor, question: &Question) -> Option<Response> {
        match question {
            Question::Request(claim, id) => {
                self.checking.find(|call| call.request_id == *id && call.claim == *claim)?;
                still_queued(id)
            }
            Question::Explain(claim, id) => done(self.explain_held(&Enquiry { actor, claim, id })?),
            Question::Whoami | Question::Brief => None,
        }
    }

    pub(super) fn answer_offline(&self, actor: &Actor, question: &Question) -> Option<Response> {
        match question {
            Question::Whoami => {
                let assignment = self.launches.assignment(actor)?;
                done(WhoamiReply {
                    address: actor.address(&self.home.name),
                    kind: actor.kind(),
                    machine: self.home.name.clone(),
                    run_id: Some(assignment.run),
                    dispatch_id: Some(assignment.dispatch),
                })
            }
            Question::Brief => done(BriefReply { preamble: self.launches.assignment(actor)?.brief }),
            Question::Request(claim, id) => {
                let queued = self.uplink.with(|uplink, _| {
                    uplink.queued().any(|call| call.request_id == *id && call.claim == *claim)
                });
                still_queued(id).filter(|_| queued)
            }
            Question::Explain(claim, id) => done(self.explain_queued(&Enquiry { actor, claim, id })?),
        }
    }
}

fn still_queued(id: &str) -> Option<Response> {
    done(RequestReply { request_id: id.into(), state: RequestState::Queued, receipt: None })
}

fn done(reply: impl Serialize) -> Option<Response> {
    Some(Response::Done(Ok(Json::from_text(serde_json::to_string(&reply).ok()?))))
}
