//! How far a message or a request has come.

use towline_proto::quoted;

use super::finding::{Finding, outage};
use crate::auth::{Caller, access, lookup};
use crate::calls::receipts;
use crate::mail::{leases, mailboxes, questions, recipients};
use crate::prelude::*;
use crate::records::{dispatches, launches};

/// As in `inbox`: a person may look over their own actors' shoulders.
fn oversees(cx: &Cx, caller: &Caller, id: &ActorId) -> Result<bool> {
    if *id == caller.id || !(caller.is_name() && caller.machine.trusted) {
        return Ok(*id == caller.id);
    }
    ACTORS.get(cx.tx, id)?.map_or(Ok(false), |actor| access::drives(cx, caller, &actor))
}

fn may_read(cx: &Cx, caller: &Caller, record: &MessageRecord) -> Result<bool> {
    let steers = |id| Ok(access::require_steering(caller, &RUNS.linked(cx.tx, id)?, RunRole::Answer).is_ok());
    match (&record.mailbox, &record.message.run_id) {
        (Mailbox::Run(id), _) => steers(id),
        (Mailbox::Actor(id), _) if oversees(cx, caller, id)? => Ok(true),
        (_, Some(run)) if record.message.to_handle.starts_with("dispatch:") => steers(run),
        _ => Ok(false),
    }
}

pub(crate) fn of_message(cx: &Cx, caller: &Caller, id: &MessageId) -> Result<Option<ExplainReply>> {
    let Some(record) = MESSAGES.get(cx.tx, id)? else { return Ok(None) };
    let reads = may_read(cx, caller, &record)?;
    if !reads && !record.from.as_ref().map_or(Ok(false), |sender| oversees(cx, caller, sender))? {
        return Ok(None);
    }
    let (slot, queued_at, answer) = (record.slot(), QUEUED_AT.get(cx.tx, id)?, questions::answer_to(cx, id)?);
    let is_open = PENDING.get(cx.tx, record.seq)?.is_some();
    let Message {
        kind,
        from_handle,
        to_handle,
        run_id,
        subject,
        body,
        origin,
        created_at,
        delivered_at,
        read,
        ..
    } = record.view(cx)?;
    // Its sender is not told of a run that it has no part in, nor how a stranger's process fares.
    let is_disclosed = reads || recipients::is_disclosed(cx, caller, run_id.as_ref())?;
    let to = if is_disclosed { to_handle.as_str() } else { "its recipient" };
    let sees_reader = reads || (is_disclosed && run_id.is_some());

    let title = one_line(if subject.is_empty() { &body } else { &subject }, 120);
    let mut reply = ExplainReply::new(id, Explained::Message, title, "");
    if queued_at.is_some() {
        reply.step("queued", queued_at, format!("on {}", origin.machine));
    }
    reply.step("stored", Some(created_at), format!("{kind} from {from_handle} to {to}"));
    reply.step("delivered", delivered_at, "");
    let acknowledged_at = ACKNOWLEDGED_AT.get(cx.tx, id)?.or(delivered_at).filter(|_| read == 1);
    reply.step("acknowledged", acknowledged_at, "");
    if kind == MessageType::Question {
        let by = answer.as_ref().map(|it| format!("by {} in {}", it.message.from_handle, it.id()));
        reply.step("answered", answer.as_ref().map(|it| it.message.created_at), by.unwrap_or_default());
    }

    let held_up = || if sees_reader { reader(cx, caller, &slot.mailbox) } else { Ok(Finding::default()) };
    let (state, summary, mut found) = if answer.is_some() {
        ("answered", "it has been answered".into(), Finding::default())
    } else if read == 1 {
        ("acknowledged", format!("{to} has read it"), Finding::default())
    } else if leases::is_out(cx, &slot)? {
        ("delivered", format!("{to} has been handed it, and has not acknowledged it"), held_up()?)
    } else if slot.is_unread(cx)? {
        ("stored", format!("it waits on the host for {to}"), held_up()?)
    } else {
        ("offered", format!("it is on its way to {to} as a turn"), held_up()?)
    };
    (reply.state, reply.summary) = (state.into(), summary);
    if is_open && reads {
        found = found.remedy("Answer it", format!("reply --id {id} --body TEXT"));
    }
    Ok(Some(found.conclude(reply)))
}

/// Why whoever consumes a mailbox has not done so.
pub(crate) fn reader(cx: &Cx, caller: &Caller, mailbox: &Mailbox) -> Result<Finding> {
    let actor = mailboxes::consumer(cx, mailbox)?.map(|id| ACTORS.get(cx.tx, &id)).transpose()?.flatten();
    let take_over = |found: Finding| match mailbox {
        Mailbox::Run(id) if caller.is_name() && caller.machine.trusted => {
            found.remedy("Take the run over", format!("run-use --id {id}"))
        }
        _ => found,
    };
    let Some(actor) = actor else { return Ok(take_over(Finding::reason("its reader no longer exists"))) };
    if let Some(outage) = outage(cx, caller, &actor.machine)? {
        return Ok(outage);
    }
    let (who, is_caller) = (actor.address(), actor.id == caller.id);
    let launch = launches::of(cx, &actor)?;
    let run = match mailbox {
        Mailbox::Run(id) => format!(" --run {id}"),
        Mailbox::Actor(_) => String::new(),
    };
    let (why, remedy) = match (leases::outstanding(cx, std::slice::from_ref(mailbox))?, launch) {
        (_, Some(launch)) if launch.has_ended() => {
            return Ok(take_over(Finding::reason(format!("{who} has exited"))));
        }
        (_, Some(launch)) if !launch.prompts.is_empty() => {
            return Ok(
                Finding::reason(format!("{who} waits at a permission prompt")).remedy("See it", "pending")
            );
        }
        (Some(delivery), _) => (
            format!("{who} gets nothing newer until it acknowledges its last delivery"),
            ("Acknowledge it", format!("check{run} --ack {}", delivery.id)),
        ),
        (None, Some(_)) if actor.agent.is_some() => (
            format!("{who} is in a turn, and gets its mail when that ends"),
            ("Read it", format!("check{run} --take")),
        ),
        (None, _) => (format!("{who} has not checked its mail"), ("Read it", format!("check{run} --take"))),
    };
    // Nobody else can do either.
    Ok(if is_caller { Finding::reason(why).remedy(remedy.0, remedy.1) } else { Finding::reason(why) })
}

/// The caller's own request, or one of a recent worker's whom it oversees.
fn receipt(cx: &Cx, caller: &Caller, id: &str) -> Result<Option<Receipt>> {
    if let Some(own) = receipts::find(cx, &caller.id, id)? {
        return Ok(Some(own));
    }
    let recent = dispatches::within(lookup::dispatch_scope(caller), None);
    for dispatch in recent.page(cx.tx, Paging::newest(&None, 200)?, |id| Ok(Some(id)))?.items {
        let worker = DISPATCHES.linked(cx.tx, &dispatch)?.assignee;
        if let Some(theirs) = receipts::find(cx, &worker, id)?
            && oversees(cx, caller, &worker)?
        {
            return Ok(Some(theirs));
        }
    }
    Ok(None)
}

pub(crate) fn of_request(cx: &Cx, caller: &Caller, id: &str) -> Result<Option<ExplainReply>> {
    let Some(Receipt { at, state, .. }) = receipt(cx, caller, id)? else { return Ok(None) };
    let mut reply = ExplainReply::new(id, Explained::Request, "", "");
    let (state, summary) = match state {
        ReceiptState::Pending(_) => ("pending", "the host has begun it, and waits for a machine".into()),
        ReceiptState::Refused(error) => {
            ("refused", format!("{}: {}", error.code, one_line(&error.message, 500)))
        }
        ReceiptState::Completed(result) => {
            let named = |paths: &[&str]| paths.iter().find_map(|path| result.pointer(path)?.as_str());
            if let Some(message) = named(&["/message/id", "/messageId"])
                && let Some(transfer) = of_message(cx, caller, &message.into())?
            {
                let summary = format!("it became {message}; {}", transfer.summary);
                return Ok(Some(ExplainReply {
                    id: id.into(),
                    kind: Explained::Request,
                    summary,
                    ..transfer
                }));
            }
            let copies =
                result["messages"].as_array().into_iter().flatten().filter_map(|it| it["id"].as_str());
            let made = named(&["/dispatchId", "/dispatch/id", "/task/id", "/gate/id", "/run/id"]);
            let follow = |made| Remedy::new("Follow it", format!("explain {}", quoted(made)));
            reply.next.extend(made.into_iter().chain(copies).take(10).map(follow));
            ("completed", "the host has applied it".into())
        }
    };
    reply.step(if state == "pending" { "begun" } else { state }, Some(at), "on the host");
    Ok(Some(ExplainReply { state: state.into(), summary, ..reply }))
}
