//! Running a call: its caller, its receipt, its rule and its reply.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::value::{RawValue, to_raw_value};
use towline_proto::codec::Json;
use towline_proto::link::{Down, Envelope, Outcome, call_span};
use towline_proto::with_verbs;
use tracing::debug;

use super::reading::{Deferred, ReadOutcome, Start};
use crate::auth::{Caller, access, claims, prefixes};
use crate::calls::waits::{Job, Parked, Parking};
use crate::calls::{Awaiting, Flow, Step, Waits, Wakeup, receipts};
use crate::mail::{Draft, messages, recipients, turns};
use crate::prelude::*;
use crate::records::{events, links};
use crate::work::attendance;
use crate::workers::launching;

/// A call that came in on `machine`'s link. Gives its outcome, unless it has to wait; only a call
/// with somewhere to reply to may.
pub(crate) fn start(
    cx: &mut Cx,
    machine: MachineRecord,
    envelope: &Envelope,
    reply_to: Option<(LinkId, u64)>,
) -> Result<Option<Outcome>> {
    let _call = call_span(&envelope.request_id, &envelope.verb).entered();
    debug!(machine = machine.name.as_str(), "the host has the call");
    let origin = claims::origin(cx, &machine, &envelope.stamp)?;
    cx.keep();
    match claims::resolve(cx, machine.clone(), origin.clone(), envelope) {
        Ok(caller) => {
            debug!(actor = caller.address, "the host knows the caller");
            let (verb, body) = (envelope.verb.clone(), envelope.body.clone());
            let ticket = cx.memory_mut::<Waits>().ticket();
            let job =
                Job { ticket, caller, reply_to, verb, body, began: cx.now, receipt: None, replayed: false };
            advance(cx, job, None)
        }
        Err(error) => {
            debug!(code = %error.code, "the host refuses the claim");
            events::refusal(cx, &machine, origin, None, &envelope.verb, &error)?;
            Ok(Some(Err(Json::new(&error))))
        }
    }
}

/// Gives a parked call its news, and replies if that ends it.
pub(crate) fn resume(cx: &mut Cx, ticket: Ticket, wakeup: Wakeup) -> Result<()> {
    let Some(Parked { mut job, progress, .. }) = cx.memory_mut::<Waits>().take(ticket) else {
        return Ok(());
    };
    let _call = call_span(&job.caller.request_id, &job.verb).entered();
    debug!("the call goes on");
    // Its machine may have been confined or removed meanwhile.
    match MACHINES.get(cx.tx, &job.caller.machine.id)? {
        Some(machine) => job.caller.machine = machine,
        None => job.caller.machine.trusted = false,
    }
    job.caller.context = job.context(cx.now);
    let (reply_to, left) =
        (job.reply_to, job.reply_to.is_none().then(|| (job.caller.clone(), job.verb.clone())));
    match (advance(cx, job, Some((progress, wakeup)))?, reply_to, left) {
        (Some(outcome), Some((link, id)), _) => cx.send(link, Down::Reply { id, outcome }),
        (Some(Err(error)), None, Some((caller, verb))) => {
            tell_of_failure(cx, &caller, &verb, error.parse()?)?
        }
        _ => {}
    }
    Ok(())
}

/// Goes on with a call whose step has been run on a snapshot.
pub(super) fn finish_reading(cx: &mut Cx, read: ReadOutcome) -> Result<()> {
    let ReadOutcome { seed, changes, ticket, start, step } = read;
    let parked = (seed == cx.host.setup.seed).then(|| cx.memory_mut::<Waits>().take(ticket)).flatten();
    let Some(Parked { job, .. }) = parked else { return Ok(()) };
    let _call = call_span(&job.caller.request_id, &job.verb).entered();
    let (call, reply_to) = (parse(&job.verb, job.body.as_str())?, job.reply_to);
    let step = step.unwrap_or_else(|| take_step(cx, &*call, &job, start.progress()));
    if let Some((outcome, (link, id))) = conclude(cx, &*call, job, step)?.zip(reply_to) {
        cx.send(link, Down::Reply { id, outcome });
    }
    // It waits on what it read, and has missed whatever came since.
    match cx.memory::<Waits>().get(ticket).filter(|_| changes != cx.host.changes).map(|it| it.on.until()) {
        Some(Some(until)) if until <= cx.now => resume(cx, ticket, Wakeup::TimedOut),
        Some(_) => resume(cx, ticket, Wakeup::Changed),
        None => Ok(()),
    }
}

/// A change that went on after its caller had gone has failed.
fn tell_of_failure(cx: &mut Cx, caller: &Caller, verb: &str, error: Error) -> Result<()> {
    // A dial ends because its caller has gone.
    let is_dial = [MachineAdd::VERB, MachineConnect::VERB].contains(&verb);
    if is_dial || MACHINES.get(cx.tx, &caller.machine.id)?.is_none() {
        return Ok(());
    }
    let Some(to) = recipients::sender_itself(cx, &caller.machine, &caller.id)? else { return Ok(()) };
    let draft = Draft {
        subject: format!("Your {verb} failed after its command had ended: {}", error.code),
        body: [vec![error.message], error.data.next_steps].concat().join("\n"),
        payload: Some(serde_json::json!({"requestId": caller.request_id, "code": error.code})),
        ..Draft::notice(caller.machine.origin(), MessageType::Escalation)
    };
    messages::post(cx, draft, to).map(drop)
}

/// Resumes every call that waits on something that has changed, then wakes agents for their mail.
pub(crate) fn wake(cx: &mut Cx) -> Result<()> {
    while let Some(older) = cx.replaced.pop() {
        resume(cx, older, Wakeup::Replaced)?;
    }
    loop {
        if let Some(topic) = cx.changed.pop_first() {
            for ticket in cx.memory::<Waits>().watching(topic) {
                resume(cx, ticket, Wakeup::Changed)?;
            }
        } else if let Some(reader) = cx.mailed.pop_first() {
            launching::mail_came(cx, &reader)?;
            attendance::review(cx, &reader)?;
        } else if let Some((reader, slot)) = cx.urgent.pop() {
            turns::run_wake_command(cx, &reader, &slot)?;
        } else {
            return Ok(());
        }
    }
}

/// The caller has gone. A change carries on, so that its receipt tells how it ended.
pub(crate) fn cancel(cx: &mut Cx, ticket: Ticket) {
    let Some(mut parked) = cx.memory_mut::<Waits>().take(ticket) else { return };
    if matches!(parked.on, Parking::Dial) {
        cx.output(Output::Typed { ticket, text: None });
    }
    if parked.job.receipt.is_some() && !parked.on.is_for_mail() {
        parked.job.reply_to = None;
        cx.memory_mut::<Waits>().park(parked);
    }
}

/// A result as its caller gets it when it has a receipt.
pub(crate) fn with_mutation(result: &str, request_id: &str, replayed: bool) -> Json<Value> {
    // Every result is an object. Adding to its text saves taking it apart.
    let fields = result.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
    let (comma, id) = (if fields.is_empty() { "" } else { "," }, Value::from(request_id));
    Json::from_text(format!(r#"{{{fields}{comma}"mutation":{{"requestId":{id},"replayed":{replayed}}}}}"#))
}

/// A [`Flow`] without its type, so that the code which runs calls is compiled once and not for each verb.
trait AnyFlow {
    /// That of its verb, and that of this call.
    fn effects(&self) -> [Effect; 2];
    fn unstored(&self) -> Option<&'static str>;
    fn arguments(&self) -> Json<Value>;
    fn step(&self, cx: &mut Cx, caller: &Caller, progress: Option<(Progress, Wakeup)>) -> RawStep;
    fn note_refusal(&self, cx: &mut Cx, caller: &Caller, error: &Error) -> Result<()>;
}

impl<C: Flow> AnyFlow for C {
    fn effects(&self) -> [Effect; 2] {
        [C::EFFECT, self.effect()]
    }

    fn unstored(&self) -> Option<&'static str> {
        C::UNSTORED
    }

    fn arguments(&self) -> Json<Value> {
        self.body()
    }

    fn step(&self, cx: &mut Cx, caller: &Caller, progress: Option<(Progress, Wakeup)>) -> RawStep {
        let step = match progress {
            Some((progress, wakeup)) => self.resume(cx, caller, &progress, wakeup),
            None => self.start(cx, caller),
        };
        step?.map(|reply| within_frame(to_raw_value(&reply).expect("replies have string keys")))
    }

    fn note_refusal(&self, cx: &mut Cx, caller: &Caller, error: &Error) -> Result<()> {
        self.after_refusal(cx, caller, error)
    }
}

macro_rules! route {
    ($($call:ident = $verb:literal, $effect:ident, $reply:ident, $topic:ident;)*) => {
        fn parse(verb: &str, body: &str) -> Result<Box<dyn AnyFlow>> {
            fn boxed<C: Flow + 'static>(body: &str) -> serde_json::Result<Box<dyn AnyFlow>> {
                Ok(Box::new(serde_json::from_str::<C>(body)?))
            }
            let parsed = match verb {
                $($verb => boxed::<$call>(body),)*
                _ => {
                    let error = Error::invalid(format!("this host has no verb {:?}", clipped(verb, 60)));
                    return Err(error.next("Upgrade Towline on the host's machine"));
                }
            };
            parsed.map_err(|cause| Error::invalid(format!("bad arguments to {verb}: {}", clipped(&cause.to_string(), 300))))
        }
    };
}
with_verbs!(route);

fn advance(cx: &mut Cx, mut job: Job, progress: Option<(Progress, Wakeup)>) -> Result<Option<Outcome>> {
    cx.keep();
    let call = match parse(&job.verb, job.body.as_str()) {
        Ok(call) => call,
        Err(error) => return refuse(cx, &job, error),
    };
    let is_new = progress.is_none();
    let progress = match progress {
        Some(progress) => Some(progress),
        None => match admit(cx, &mut job, &*call) {
            Ok(Some(ReceiptState::Completed(result))) => {
                debug!("the host repeats the result of an earlier try");
                return Ok(Some(Ok(with_mutation(&result.to_string(), &job.caller.request_id, true))));
            }
            Ok(Some(ReceiptState::Pending(progress))) => Some((progress, Wakeup::Changed)),
            Ok(_) => None,
            Err(error) => return refuse(cx, &job, error),
        },
    };
    // After the receipt, which is of the arguments as they were given. A call that waits keeps the whole ids.
    let call = match is_new.then(|| prefixes::expand(cx, &job.caller, &job.verb, job.body.as_str())) {
        Some(Ok(Some(body))) => {
            job.body = Json::new(&body);
            parse(&job.verb, job.body.as_str()).unwrap_or(call)
        }
        Some(Err(error)) => return refuse(cx, &job, error),
        _ => call,
    };
    let start = cx
        .host
        .read_allowance
        .and_then(|allowance| Start::of(&job, &progress).inspect(|_| cx.tx.limit_reads(allowance)));
    let step = take_step(cx, &*call, &job, progress);
    let Some(start) = start.filter(|_| cx.tx.lift_limit()) else { return conclude(cx, &*call, job, step) };
    debug!("the call goes on from a snapshot");
    cx.discard();
    cx.memory_mut::<Deferred>().0.push((job.ticket, start));
    park(cx, Parked { job, progress: Progress::Begun, on: Parking::Job });
    Ok(None)
}

type RawStep = Result<Step<Box<RawValue>>>;

fn take_step(cx: &mut Cx, call: &dyn AnyFlow, job: &Job, progress: Option<(Progress, Wakeup)>) -> RawStep {
    // A queued call is sent until it is settled, so one that meets a bug must be refused, not dropped.
    catch_unwind(AssertUnwindSafe(|| call.step(cx, &job.caller, progress)))
        .unwrap_or_else(|_| Err(Error::new(Code::StoreFailed, "the host met a bug; its log has more")))
}

/// As [`take_step`], for a call that has yet to be parsed.
pub(super) fn parse_and_step(cx: &mut Cx, job: &Job, progress: Option<(Progress, Wakeup)>) -> RawStep {
    take_step(cx, &*parse(&job.verb, job.body.as_str())?, job, progress)
}

/// Answers the call, parks it or refuses it.
fn conclude(cx: &mut Cx, call: &dyn AnyFlow, mut job: Job, step: RawStep) -> Result<Option<Outcome>> {
    let error = match step {
        Ok(Step::Done(result)) => return Ok(Some(Ok(finish(cx, &job, result, call.unstored())))),
        Ok(Step::Later { progress, awaiting }) => match parking(cx, &job, awaiting) {
            Ok(on) => {
                park(cx, Parked { job, progress, on });
                return Ok(None);
            }
            Err(error) => error,
        },
        Ok(Step::Undone(error)) => {
            cx.keep();
            error
        }
        Err(error) => error,
    };
    cx.discard();
    // A receipt stays pending while nobody knows what happened, so that a retry does nothing twice.
    if let Some(digest) = job.receipt.take().filter(|_| error.code != Code::OperationUnknown) {
        let (actor, request_id) = (&job.caller.id, &job.caller.request_id);
        if call.effects()[0] == Effect::Queued {
            receipts::record(cx, actor, request_id, digest, ReceiptState::Refused(error.clone()));
        } else {
            receipts::forget(cx, actor, request_id);
        }
    }
    call.note_refusal(cx, &job.caller, &error)?;
    refuse(cx, &job, error)
}

/// Decides whether a new call has a receipt, and gives what an earlier try of it left.
fn admit(cx: &Cx, job: &mut Job, call: &dyn AnyFlow) -> Result<Option<ReceiptState>> {
    let [usual, effect] = call.effects();
    if job.reply_to.is_none() && effect != Effect::Queued {
        return Err(Error::invalid(format!("{} cannot be queued", job.verb)));
    }
    access::require_role(&job.caller, &job.verb, usual)?;
    require_room(cx, job)?;
    match effect {
        Effect::Read => return Ok(None),
        Effect::Repeatable if !job.caller.context.keyed => return Ok(None),
        _ => {}
    }
    let request_id = &job.caller.request_id;
    if !(1..=limits::REQUEST_ID).contains(&request_id.chars().count()) {
        return Err(Error::invalid(format!("a retry key has 1 to {} characters", limits::REQUEST_ID)));
    }
    let digest = digest(&[&job.verb, call.arguments().as_str()]);
    let earlier = receipts::find(cx, &job.caller.id, request_id)?;
    let earlier = earlier.filter(|receipt| !matches!(receipt.state, ReceiptState::Refused(_)));
    if earlier.as_ref().is_some_and(|receipt| receipt.call != digest) {
        let message = format!("the retry key {request_id:?} was used for a call with other arguments");
        return Err(
            Error::new(Code::RequestMismatch, message).next("Repeat that call exactly, or use a new key")
        );
    }
    job.receipt = Some(digest);
    job.replayed = earlier.is_some();
    Ok(earlier.map(|receipt| receipt.state))
}

/// Each change may wake a waiting call, so a teammate's machine cannot pile them up without end.
fn require_room(cx: &Cx, job: &Job) -> Result<()> {
    const MOST: usize = 1024;
    let machine = &job.caller.machine;
    match job.reply_to {
        Some((link, _)) if machine.joined.is_some() && cx.memory::<Waits>().made_on(link).len() >= MOST => {
            let message = format!("{} has reached the limit of {MOST} waiting calls", machine.name);
            Err(Error::new(Code::MachineBusy, message).next("End some of its waits"))
        }
        _ => Ok(()),
    }
}

fn within_frame(result: Box<RawValue>) -> Result<Box<RawValue>> {
    /// For `mutation` and the frame around the result.
    const ROOM: usize = 16 * 1024;
    if result.get().len() + ROOM > limits::FRAME {
        let limit = limits::spelled(limits::FRAME);
        return Err(Error::invalid(format!("the result would be over the limit of {limit} for a frame")));
    }
    Ok(result)
}

fn finish(cx: &mut Cx, job: &Job, mut result: Box<RawValue>, unstored: Option<&str>) -> Json<Value> {
    debug!("the host has the result");
    let Some(digest) = job.receipt.clone() else { return Json::from_text(result.get().to_owned()) };
    let answer = with_mutation(result.get(), &job.caller.request_id, job.replayed);
    if let Some(field) = unstored {
        let mut stored = serde_json::to_value(&result).unwrap_or_default();
        stored[field] = Value::Null;
        result = to_raw_value(&stored).unwrap_or_default();
    }
    receipts::record(cx, &job.caller.id, &job.caller.request_id, digest, ReceiptState::Completed(result));
    answer
}

fn refuse(cx: &mut Cx, job: &Job, error: Error) -> Result<Option<Outcome>> {
    debug!(code = %error.code, "the host refuses the call");
    let caller = &job.caller;
    events::refusal(cx, &caller.machine, caller.origin.clone(), Some(&caller.address), &job.verb, &error)?;
    Ok(Some(Err(Json::new(&error))))
}

/// Sets in motion what a flow waits for.
fn parking(cx: &mut Cx, job: &Job, awaiting: Awaiting) -> Result<Parking> {
    let ticket = job.ticket;
    Ok(match awaiting {
        Awaiting::Change { topics, patience, for_mail } => {
            Parking::Change { topics, until: job.began + patience, for_mail }
        }
        Awaiting::Answer { machine, query, patience } => {
            let link = links::require(cx, &machine)?;
            cx.send(link, Down::Query { id: ticket.0, query: Json::new(&query) });
            Parking::Answer(link, patience.map(|patience| cx.now + patience))
        }
        Awaiting::Job(job) => {
            cx.output(Output::Job { ticket: Some(ticket), job });
            Parking::Job
        }
        Awaiting::Hosting(job) => {
            cx.output(Output::Hosting { ticket, job });
            Parking::Job
        }
        Awaiting::Dial { route, accept_new_host_key } => {
            let interactive = job.caller.context.interactive;
            let dial_caller = Some(DialCaller { ticket, interactive, accept_new_host_key });
            cx.output(Output::Dial { route: *route, dial_caller });
            Parking::Dial
        }
    })
}

fn park(cx: &mut Cx, parked: Parked) {
    debug!("the call waits");
    let Parked { job, progress, on } = &parked;
    if let Some(digest) = job.receipt.clone().filter(|_| !on.is_for_mail()) {
        let pending = ReceiptState::Pending(progress.clone());
        receipts::record(cx, &job.caller.id, &job.caller.request_id, digest, pending);
    }
    cx.memory_mut::<Waits>().park(parked);
}
