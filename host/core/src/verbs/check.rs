//! Reading mail: `check` and `inbox`.

use std::time::Duration;

use towline_proto::store::Direction;

use crate::auth::{Caller, access, lookup};
use crate::calls::{Awaiting, Flow, Next, Rule, Step, Waits, Wakeup};
use crate::mail::{deliveries, leases, mailboxes, recipients, tool_results};
use crate::prelude::*;
use crate::records::runs;

/// An actor's own mailbox and those of `runs`, as far as the caller sees them.
fn own_and(cx: &Cx, caller: &Caller, actor: &ActorId, runs: Vec<RunId>) -> Result<Vec<Mailbox>> {
    let mut mailboxes = vec![Mailbox::Actor(actor.clone())];
    for id in runs {
        if access::sees_run(caller, &RUNS.linked(cx.tx, &id)?) {
            mailboxes.push(Mailbox::Run(id));
        }
    }
    Ok(mailboxes)
}

/// Those of an actor's mailboxes that this `inbox` can show anything of.
fn inbox_of(cx: &Cx, caller: &Caller, actor: &ActorId, call: &Inbox, paging: Paging) -> Result<Vec<Mailbox>> {
    if call.id.is_some() {
        let run = match MESSAGES.find(cx.tx, call.id.as_ref())?.map(|it| it.mailbox) {
            Some(Mailbox::Run(id)) => RUNS.get(cx.tx, id)?.filter(|run| run.coordinator == *actor),
            _ => None,
        };
        return own_and(cx, caller, actor, Vec::from_iter(run.map(|run| run.id)));
    }
    // Each run whose newest message comes after the cursor fills a place on the page, ahead of all older runs.
    let (mut runs, mut places, mut after) = (runs::open_of(cx, actor)?, paging.limit + 1, None);
    while places > 0 {
        let closed = CLOSED_RUNS_BY_MAIL.within(actor).after(cx.tx, after, Direction::Descending, places)?;
        let Some((last, _)) = closed.last() else { break };
        after = Some(*last);
        for (newest, id) in closed {
            let is_new = paging.after.is_none_or(|cursor| newest < cursor);
            places -= usize::from(is_new && access::sees_run(caller, &RUNS.linked(cx.tx, &id)?));
            runs.push(id);
        }
    }
    own_and(cx, caller, actor, runs)
}

/// The mailboxes that a check reads, and the run that it is said to be about.
fn mailboxes(cx: &Cx, caller: &Caller, run: Option<&str>) -> Result<(Vec<Mailbox>, Option<RunId>)> {
    let own = Mailbox::Actor(caller.id.clone());
    let working_in = caller.dispatch(cx)?.map(|dispatch| dispatch.run);
    Ok(match run {
        Some("all") => (own_and(cx, caller, &caller.id, runs::held_by(cx, &caller.id)?)?, None),
        Some(id) => match lookup::coordinated_run(cx, caller, Some(&id.into())) {
            Ok(run) => (vec![Mailbox::Run(run.id.clone())], Some(run.id)),
            Err(_) if working_in == Some(id.into()) => (vec![own], working_in),
            Err(error) => return Err(error),
        },
        None => match lookup::current_run(cx, caller)? {
            Some(run) => (vec![Mailbox::Run(run.id.clone()), own], Some(run.id)),
            None => (vec![own], working_in),
        },
    })
}

/// The open runs that the caller coordinates, and that a check of `mailboxes` leaves out.
fn other_runs(cx: &Cx, caller: &Caller, mailboxes: &[Mailbox]) -> Result<Vec<RunRecord>> {
    let ids = runs::open_of(cx, &caller.id)?
        .into_iter()
        .filter(|id| !mailboxes.contains(&Mailbox::Run(id.clone())));
    let mut others = ids.map(|id| RUNS.linked(cx.tx, &id)).collect::<Result<Vec<_>>>()?;
    others.retain(|run| access::sees_run(caller, run));
    Ok(others)
}

/// Whether one of `runs` has got mail that should end this wait. Another repository's has waits of its own.
fn needs_action_since(
    call: &CheckMail,
    cx: &Cx,
    caller: &Caller,
    runs: &[RunRecord],
    since: Seq,
) -> Result<bool> {
    let is_near =
        |run: &&RunRecord| run.project.is_none() || run.project == caller.project() || !caller.is_name();
    let mailboxes = Vec::from_iter(runs.iter().filter(is_near).map(|run| Mailbox::Run(run.id.clone())));
    let kinds = Vec::from_iter(kinds(call).into_iter().filter(|kind| kind.needs_action()));
    for range in mailboxes::unread(&mailboxes, &kinds) {
        if !range.after(cx.tx, Some(since), Direction::Ascending, 1)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn kinds(call: &CheckMail) -> Vec<MessageType> {
    let asked = call.types.as_deref().filter(|kinds| !kinds.is_empty());
    MessageType::ALL.iter().copied().filter(|kind| asked.is_none_or(|it| it.contains(kind))).collect()
}

/// A name that nobody has used has no mail; if it is a slip away from one that has, say so.
fn refuse_mistyped(cx: &Cx, caller: &Caller) -> Result<()> {
    if caller.record(cx)?.is_saved() {
        return Ok(());
    }
    let here = format!("@{}", caller.machine.name);
    if !recipients::near_matches(cx, caller, &caller.address)?.iter().any(|near| near.ends_with(&here)) {
        return Ok(());
    }
    let name = caller.address.trim_end_matches(&here);
    Err(recipients::not_found(cx, caller, &caller.address)
        .next(format!("If it is new: towline actor add {name}")))
}

fn history(
    cx: &Cx,
    mailboxes: &[Mailbox],
    paging: Paging,
    keep: impl Fn(&Message) -> bool,
) -> Result<Paged<Message>> {
    Range::merged_page(&mailboxes::history(mailboxes), cx.tx, paging, |id| {
        Ok(Some(MESSAGES.linked(cx.tx, &id)?.view(cx)?).filter(&keep))
    })
}

impl Flow for CheckMail {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        refuse_mistyped(cx, caller)?;
        if self.cursor.is_some() && !self.peek && !self.all {
            return Err(Error::invalid(
                "--cursor goes with --peek or --all; acknowledge a delivery to get the next",
            ));
        }
        if let Some(id) = &self.ack {
            deliveries::acknowledge(cx, caller, id, self.ack_only)?;
        }
        if self.ack_only {
            return Ok(Step::Done(CheckReply { acknowledged: self.ack.clone(), ..CheckReply::default() }));
        }
        let step = self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)?;
        if let Some(older) = cx.memory::<Waits>().rival(caller).filter(|_| self.wait) {
            cx.replaced.push(older);
        }
        Ok(step)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let (began, began_in) = match progress {
            Progress::Checking(began, run) => (*began, run.as_ref()),
            _ => (cx.last_seq()?, None),
        };
        if let Some(run) = RUNS.find(cx.tx, began_in)? {
            access::require_coordinator(caller, &run)?;
        }
        let (mailboxes, run_id) = mailboxes(cx, caller, self.run.as_deref())?;
        let mut reply = CheckReply { run_id, acknowledged: self.ack.clone(), ..CheckReply::default() };
        if matches!(wakeup, Wakeup::Replaced) {
            return Ok(Step::Done(CheckReply { cancelled: true, ..reply }));
        }
        collect(self, cx, caller, &mailboxes, &mut reply)?;
        let others =
            if self.run.is_none() && !self.all { other_runs(cx, caller, &mailboxes)? } else { Vec::new() };
        reply.count = reply.messages.len();
        reply.warnings = reply.messages.iter().filter_map(|it| tool_results::warning(caller, it)).collect();
        // Only mail that comes during the wait, or a script that calls again at once would never rest.
        let is_called_away = self.wait && needs_action_since(self, cx, caller, &others, began)?;
        if reply.count > 0 || !self.wait || wakeup.is_timeout() || is_called_away {
            for run in &others {
                if !UNREAD.under(Mailbox::Run(run.id.clone())).is_empty(cx.tx)? {
                    let message = format!("{0} has unread mail too: towline check --run {0}", run.id);
                    reply.warnings.push(Warning { code: "mail_in_other_run".into(), message });
                }
            }
            return Ok(Step::Done(CheckReply {
                timed_out: self.wait && reply.count == 0 && !is_called_away,
                ..reply
            }));
        }
        caller.register(cx)?;
        let run = if let Some(Mailbox::Run(id)) = mailboxes.first() { Some(id.clone()) } else { None };
        let progress = Progress::Checking(began, run);
        let others = others.iter().map(|run| run.id.to_string());
        let topics =
            mailboxes.iter().map(Mailbox::to_string).chain(others).chain([caller.id.to_string()]).collect();
        let patience = Duration::from_millis(self.timeout_ms.unwrap_or(Self::TIMEOUT_MS));
        Ok(Step::Later { progress, awaiting: Awaiting::Change { topics, patience, for_mail: true } })
    }
}

fn collect(
    call: &CheckMail,
    cx: &mut Cx,
    caller: &Caller,
    mailboxes: &[Mailbox],
    reply: &mut CheckReply,
) -> Result<()> {
    let asked = call.types.as_deref().filter(|kinds| !kinds.is_empty());
    let kinds = kinds(call);
    if call.peek || call.all {
        let limit = call.limit.unwrap_or(Paging::USUAL);
        let page = if call.all {
            history(cx, mailboxes, Paging::newest(&call.cursor, limit)?, |message| {
                kinds.contains(&message.kind)
            })?
        } else {
            let (unread, paging) =
                (mailboxes::unread(mailboxes, &kinds), Paging::oldest(&call.cursor, limit)?);
            Range::merged_page(&unread, cx.tx, paging, |slot| {
                MESSAGES.linked(cx.tx, &slot.id)?.view(cx).map(Some)
            })?
        };
        (reply.next_cursor, reply.messages) = (page.next_cursor(), page.items);
        return Ok(());
    }
    let delivery = match leases::outstanding(cx, mailboxes)? {
        Some(delivery) => {
            (reply.replayed, reply.newer) = (true, delivery.newer(cx, mailboxes)?);
            Some(delivery)
        }
        None => {
            let most = check_limit(call.limit.unwrap_or(u32::MAX))? as usize;
            let wanted = asked.map(|_| deliveries::oldest(cx, mailboxes, &kinds, 1)).transpose()?;
            match wanted.map(|mut oldest| oldest.pop()) {
                Some(None) if call.wait => None,
                wanted => deliveries::form(
                    cx,
                    caller,
                    mailboxes,
                    wanted.flatten(),
                    most.min(limits::DELIVERY_MESSAGES),
                )?,
            }
        }
    };
    if let Some(mut delivery) = delivery {
        delivery.hand(cx, caller)?;
        (reply.messages, reply.delivery_id) = (delivery.messages(cx)?, Some(delivery.id));
    }
    Ok(())
}

impl Rule for Inbox {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<InboxReply> {
        let text = self.terminal.as_deref().unwrap_or_default();
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(20))?;
        let (mailboxes, only_to) = match self.terminal.as_deref().map(str::parse) {
            None => (inbox_of(cx, caller, &caller.id, self, paging)?, None),
            Some(Ok(Address::Run(id))) => {
                access::require_steering(caller, &lookup::run(cx, caller, &id)?, RunRole::Answer)?;
                (vec![Mailbox::Run(id)], None)
            }
            Some(Ok(Address::Dispatch(id))) => {
                let dispatch = lookup::dispatch(cx, caller, &id)?;
                if dispatch.assignee != caller.id {
                    access::require_steering(caller, &RUNS.linked(cx.tx, &dispatch.run)?, RunRole::Answer)?;
                }
                (vec![Mailbox::Actor(dispatch.assignee)], Some(text))
            }
            Some(_) => {
                let actor = recipients::find(cx, caller, text)?;
                // A person may look over their own actors' shoulders; an agent may not.
                let overseen =
                    caller.is_name() && caller.machine.trusted && access::drives(cx, caller, &actor)?;
                if actor.id != caller.id && !overseen {
                    let message = format!("{} may not read the mail of {}", caller.address, actor.address());
                    return Err(Error::new(Code::ConsumerFenced, message).next("towline inbox"));
                }
                (inbox_of(cx, caller, &actor.id, self, paging)?, None)
            }
        };
        let is_shown = |message: &Message| only_to.is_none_or(|to| to == message.to_handle);
        if let Some(id) = &self.id {
            let found = MESSAGES
                .get(cx.tx, id)?
                .filter(|it| mailboxes.contains(&it.mailbox) && is_shown(&it.message));
            let message = found.ok_or_else(|| not_in_inbox(id))?.view(cx)?;
            let from = parse_cursor(&self.cursor)?.unwrap_or_default();
            return part(message, from, tool_results::room(caller));
        }
        let page = history(cx, &mailboxes, paging, is_shown)?;
        Ok(InboxReply { count: page.items.len(), next_cursor: page.next_cursor(), messages: page.items })
    }
}

fn not_in_inbox(id: &MessageId) -> Error {
    Error::new(
        Code::MessageNotFound,
        format!("there is no message {} in this inbox", clipped(id.as_str(), 200)),
    )
    .next("towline inbox")
}

/// The message with as much of its body, and then of its payload, from the byte `from` as fits `room`.
fn part(mut message: Message, from: u64, room: usize) -> Result<InboxReply> {
    let text = message.body.clone() + message.payload.as_deref().unwrap_or_default();
    let from = usize::try_from(from).ok().filter(|from| text.is_char_boundary(*from));
    let from = from.ok_or_else(|| Error::invalid("--cursor is not one that an earlier part gave"))?;
    let end = from + fitting(&text[from..], room);
    let payload_from = message.body.len().clamp(from, end);
    message.body = text[from..payload_from].to_owned();
    message.payload = (payload_from < end).then(|| text[payload_from..end].to_owned());
    let next_cursor = (end < text.len()).then(|| end.to_string());
    Ok(InboxReply { count: 1, next_cursor, messages: vec![message] })
}

/// How many bytes of `text` fit `room` when indented or escaped. It ends with a line if it can.
fn fitting(text: &str, room: usize) -> usize {
    let mut taken = 0;
    let over = text.char_indices().find(|(_, c)| {
        taken += if c.is_control() { 6 } else { c.len_utf8() + usize::from(matches!(c, '"' | '\\')) };
        taken > room
    });
    over.map_or(text.len(), |(end, _)| text[..end].rfind('\n').map_or(end, |line_end| line_end + 1))
}
