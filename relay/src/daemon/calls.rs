//! A call's way through the relay, from its stamp to its response.

use tokio::sync::oneshot;
use towline_proto::Actor;
use towline_proto::calls::{Brief, Call, Explain, RequestShow, Whoami};
use towline_proto::link::call_span;
use towline_proto::local::Response;
use tracing::{Span, debug};

use super::boundary::Stamped;
use super::offline::Question;
use super::reports::Sender;
use super::state::Daemon;
use super::uplink::Line;
use crate::prelude::*;

/// A call on its way.
pub(super) struct Placed(Route, Span);

enum Route {
    /// With what is needed to answer it here instead.
    Sent { line: Line, fallback: Option<(Actor, Question)> },
    /// A report, which goes on once it has its evidence, or a question about one.
    Held(oneshot::Receiver<Response>),
}

impl Placed {
    pub(super) fn typed(&self, text: String) {
        if let Route::Sent { line, .. } = &self.0 {
            line.typed(text);
        }
    }
}

impl Daemon {
    pub(super) fn place(self: &Arc<Self>, call: Stamped) -> Placed {
        let span = call_span(&call.envelope.request_id, &call.envelope.verb);
        Placed(span.in_scope(|| self.route(call)), span)
    }

    fn route(self: &Arc<Self>, Stamped { envelope, outage, actor, report }: Stamped) -> Route {
        debug!(is_report = report.is_some(), "the relay has the call");
        if let Some(report) = report {
            let (answer, answered) = oneshot::channel();
            self.hold(report, envelope, Sender::Waiting(answer));
            return Route::Held(answered);
        }
        let (body, claim) = (envelope.body.as_str(), || envelope.claim.clone());
        let question = match envelope.verb.as_str() {
            Whoami::VERB => Some(Question::Whoami),
            Brief::VERB => Some(Question::Brief),
            RequestShow::VERB => serde_json::from_str(body)
                .ok()
                .map(|RequestShow { request }| Question::Request(claim(), request)),
            Explain::VERB => {
                serde_json::from_str(body).ok().map(|Explain { id }| Question::Explain(claim(), id))
            }
            _ => None,
        };
        let fallback = actor.zip(question);
        if let Some(response) = fallback.as_ref().and_then(|(actor, it)| self.answer_of_held(actor, it)) {
            let (answer, answered) = oneshot::channel();
            let _ = answer.send(response);
            return Route::Held(answered);
        }
        let line =
            self.uplink.open_line(|uplink, now, caller| uplink.handle_call(now, caller, envelope, outage));
        Route::Sent { line, fallback }
    }

    /// The call's next response. Safe to cancel.
    pub(super) async fn response(&self, Placed(route, span): &mut Placed) -> Response {
        let response = self.next_response(route).await;
        span.in_scope(|| match &response {
            Response::Done(outcome) => debug!(is_ok = outcome.is_ok(), "the relay answers the caller"),
            Response::Queued => debug!("the relay has queued the call"),
            _ => {}
        });
        response
    }

    async fn next_response(&self, call: &mut Route) -> Response {
        let (line, fallback) = match call {
            Route::Sent { line, fallback } => (line, &*fallback),
            Route::Held(answer) => return answer.await.expect("a held report is always answered"),
        };
        let response = line.next().await;
        if let (Some((actor, question)), Response::Done(Err(refusal))) = (fallback, &response)
            && refusal
                .parse()
                .is_ok_and(|error| matches!(error.code, Code::LinkDown | Code::OperationUnknown))
            && let Some(answer) = self.answer_offline(actor, question)
        {
            return answer;
        }
        response
    }
}
