//! Making one call.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::{Value, json};
use towline_proto::calls::*;
use towline_proto::codec::Json;
use towline_proto::link::{Context, Note};
use towline_proto::local::{LocalCall, Outage, Request, Response};
use towline_proto::work::Size;
use towline_proto::{Code, Error, Result, limits};
use towline_relay::Home;
use towline_relay::client::{self, Hangup, IfDown};

use super::caller::Caller;
use super::tool::AgentTool;
use super::{context, environment, project};

/// What makes a repeated change count once.
#[derive(Clone, Debug)]
pub(crate) struct RequestId {
    text: String,
    chosen: bool,
}

impl RequestId {
    pub(crate) fn fresh() -> Self {
        let now = SystemTime::now();
        let random = getrandom::u64().unwrap_or_else(|_| {
            let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
            now.as_nanos() as u64 ^ u64::from(std::process::id()) << 32
        });
        Self { text: towline_proto::fresh_request_id(now.into(), random), chosen: false }
    }

    pub(crate) fn chosen(key: &str) -> Result<Self> {
        if (1..=limits::REQUEST_ID).contains(&key.chars().count()) {
            return Ok(Self { text: key.to_owned(), chosen: true });
        }
        Err(Error::invalid(format!("a retry key has 1 to {} characters", limits::REQUEST_ID)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }
}

/// A result as the host gave it, so that fields of a newer version survive.
pub(crate) struct Answer<C> {
    pub(crate) json: Value,
    call: PhantomData<fn() -> C>,
}

impl<C: Call> Answer<C> {
    pub(super) fn new(json: Value) -> Self {
        Self { json, call: PhantomData }
    }

    /// The call waits in the outbox, so there is no reply yet.
    pub(crate) fn is_queued(&self) -> bool {
        self.json["queued"] == true
    }

    pub(crate) fn reply(&self) -> Result<C::Reply> {
        C::Reply::deserialize(&self.json).map_err(|cause| unreadable(C::VERB, &cause))
    }
}

fn unreadable(verb: &str, cause: &serde_json::Error) -> Error {
    let message = format!("this version cannot read the host's answer to {verb}: {cause}");
    Error::new(Code::VersionMismatch, message).next("Use the same version of Towline as the host")
}

/// A call with the checks that its sender makes: the refusal of a queued one could come too late.
pub(crate) trait Checked: Call {
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// A call without its type, so that the code which sends it is compiled once and not for each verb.
struct Untyped {
    verb: &'static str,
    effect: Effect,
    body: Json<Value>,
}

/// Whoever watches a call that reports progress and may ask questions.
pub(crate) trait Attendant {
    fn can_answer(&self) -> bool;
    /// Gives what was typed, if the note is a prompt.
    fn note(&mut self, note: Note) -> Option<String>;
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(super) caller: Caller,
    pub(super) home: Home,
    pub(super) if_down: IfDown,
    /// An earlier call got through, so a daemon that will not start now may yet come back.
    pub(super) resumed: bool,
    pub(super) hangup: Hangup,
    pub(super) tool: Option<AgentTool>,
    /// Where a browser's calls are made.
    pub(super) folder: Option<PathBuf>,
}

impl Client {
    /// Its calls start the host or relay if that is down.
    pub(crate) fn new(caller: Caller, home: Home) -> Self {
        let tool = AgentTool::shell().filter(|_| !caller.is_signed_in());
        Self {
            caller,
            home,
            if_down: IfDown::Start,
            resumed: false,
            hangup: Hangup::default(),
            tool,
            folder: None,
        }
    }

    /// Its results go to a model through `tool`.
    pub(crate) fn through(self, tool: AgentTool) -> Self {
        Self { tool: Some(tool), ..self }
    }

    pub(crate) fn inside(self, folder: Option<PathBuf>) -> Self {
        Self { folder, ..self }
    }

    pub(crate) fn starting_nothing(self) -> Self {
        Self { if_down: IfDown::Fail, ..self }
    }

    /// Its waits end at `hangup`. Other calls run on, so that their outcome is known.
    pub(crate) fn waiting_until(self, hangup: Hangup) -> Self {
        Self { hangup, ..self }
    }

    pub(crate) fn call<C: Checked>(&self, call: &C, id: &RequestId) -> Result<Answer<C>> {
        let outage = if C::EFFECT == Effect::Queued { Outage::Queue } else { Outage::Fail };
        self.send(call, id, outage, context::of(C::VERB), &mut |_| None)
    }

    pub(crate) fn call_attended<C: Checked>(
        &self,
        call: &C,
        id: &RequestId,
        attendant: &mut dyn Attendant,
    ) -> Result<Answer<C>> {
        let context = Context { interactive: attendant.can_answer(), ..context::of(C::VERB) };
        self.send(call, id, Outage::Fail, context, &mut |note| attendant.note(note))
    }

    /// For a call that starts a terminal, to which this process is to attach.
    pub(crate) fn call_with_screen<C: Checked>(
        &self,
        call: &C,
        id: &RequestId,
        screen: Option<Size>,
    ) -> Result<Answer<C>> {
        self.send(call, id, Outage::Fail, Context { screen, ..context::of(C::VERB) }, &mut |_| None)
    }

    pub(super) fn send<C: Checked>(
        &self,
        call: &C,
        id: &RequestId,
        outage: Outage,
        context: Context,
        on_note: &mut dyn FnMut(Note) -> Option<String>,
    ) -> Result<Answer<C>> {
        call.check()?;
        let call = Untyped { verb: C::VERB, effect: C::EFFECT, body: call.body() };
        self.send_untyped(call, id, outage, context, on_note).map(Answer::new)
    }

    fn send_untyped(
        &self,
        call: Untyped,
        id: &RequestId,
        outage: Outage,
        context: Context,
        on_note: &mut dyn FnMut(Note) -> Option<String>,
    ) -> Result<Value> {
        if self.caller.is_signed_in() {
            let text = |path: PathBuf| path.to_string_lossy().into_owned();
            let (cwd, project) =
                (self.folder.clone().map(text), self.folder.as_deref().and_then(project::of).map(text));
            return self.deliver(call, id, outage, Context { cwd, project, ..context }, on_note);
        }
        let verb = call.verb;
        let environment = environment::save(verb, &call.body, self.caller.claim(), &id.text, &self.home)?;
        let answer =
            self.deliver(call, id, outage, Context { environment: environment.clone(), ..context }, on_note);
        if let Some(saved) = environment.filter(|_| environment::is_spent(verb, answer.as_ref().err())) {
            towline_relay::environments::discard(&self.home, &saved);
        }
        answer
    }

    fn deliver(
        &self,
        Untyped { verb, effect, body }: Untyped,
        id: &RequestId,
        outage: Outage,
        context: Context,
        on_note: &mut dyn FnMut(Note) -> Option<String>,
    ) -> Result<Value> {
        let request = Request::Call(Box::new(LocalCall {
            verb: verb.to_owned(),
            request_id: id.text.clone(),
            claim: self.caller.claim().clone(),
            body,
            context: Json::new(&Context {
                keyed: id.chosen,
                tool_call: self.tool.map(AgentTool::call),
                ..context
            }),
            outage,
        }));
        let hangup = if matches!(outage, Outage::Hold { .. }) { &self.hangup } else { &Hangup::default() };
        let error = match client::request_until(hangup, &self.home, &request, self.if_down, on_note) {
            Ok(Response::Done(Ok(result))) => return result.parse(),
            Ok(Response::Queued) => {
                let mutation = json!({"requestId": id.text, "replayed": false});
                return Ok(json!({"queued": true, "mutation": mutation}));
            }
            Ok(Response::Done(Err(refusal))) => refusal.parse()?,
            Ok(_) => Error::new(Code::VersionMismatch, "the relay's answer does not fit the call"),
            Err(error) => error,
        };
        if effect == Effect::Read && error.code == Code::OperationUnknown {
            // A read takes no retry key, and is known to have changed nothing.
            let error = Error::new(error.code, "the connection was lost before the answer came");
            let mut error = error.next("Run the same command again");
            error.data.effects_applied = Some(false);
            return Err(error);
        }
        Err(error)
    }
}
