//! What the relay can answer by itself when the host cannot be asked.

use serde::Serialize;
use towline_proto::calls::{
    Brief, BriefReply, Call, RequestReply, RequestShow, RequestState, Whoami, WhoamiReply,
};
use towline_proto::codec::Json;
use towline_proto::local::Response;
use towline_proto::{Actor, Claim, Code};

use super::Daemon;
use super::boundary::Stamped;
use super::switchboard::Line;

/// A call on its way, with what is needed to answer it here instead.
pub(super) struct Placed {
    pub(super) line: Line,
    fallback: Option<(Actor, Question)>,
}

enum Question {
    Whoami,
    Brief,
    Request(Claim, String),
}

impl Daemon {
    pub(super) fn place(&self, Stamped { envelope, outage, actor }: Stamped) -> Placed {
        let question = match envelope.verb.as_str() {
            Whoami::VERB => Some(Question::Whoami),
            Brief::VERB => Some(Question::Brief),
            RequestShow::VERB => serde_json::from_str(envelope.body.as_str())
                .ok()
                .map(|RequestShow { request }| Question::Request(envelope.claim.clone(), request)),
            _ => None,
        };
        let line =
            self.board.open_line(|uplink, now, caller| uplink.handle_call(now, caller, envelope, outage));
        Placed { line, fallback: actor.zip(question) }
    }

    /// The call's next response. Safe to cancel.
    pub(super) async fn response(&self, call: &mut Placed) -> Response {
        let response = call.line.next().await;
        if let (Some((actor, question)), Response::Done(Err(refusal))) = (&call.fallback, &response)
            && refusal
                .parse()
                .is_ok_and(|error| matches!(error.code, Code::LinkDown | Code::OperationUnknown))
            && let Some(answer) = self.answer_offline(actor, question)
        {
            return answer;
        }
        response
    }

    fn answer_offline(&self, actor: &Actor, question: &Question) -> Option<Response> {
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
                let queued = self.board.with(|uplink, _| {
                    uplink.queued().any(|call| call.request_id == *id && call.claim == *claim)
                });
                let reply =
                    RequestReply { request_id: id.clone(), state: RequestState::Queued, receipt: None };
                done(queued.then_some(reply)?)
            }
        }
    }
}

fn done(reply: impl Serialize) -> Option<Response> {
    Some(Response::Done(Ok(Json::from_text(serde_json::to_string(&reply).ok()?))))
}
