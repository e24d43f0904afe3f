//! Sending what each target's queue holds: one message at a time, for all that is due.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use towline_proto::alerts::{Alert, Notification};

use super::targets::{self, NamedTarget};
use super::wording;
use crate::auth::{Caller, access};
use crate::calls::waits;
use crate::prelude::*;
use crate::records::{events, machines};

/// An alert waits this long for others to join it.
pub(super) const BURST: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(10 * 60);
/// Past this many messages in an hour, they are spaced evenly. ntfy's public server takes 250 a day.
const HOURLY: usize = 10;
const HOUR: Duration = Duration::from_secs(60 * 60);
/// An alert that could not be sent by then is no longer news.
const STALE: Duration = Duration::from_secs(3 * 24 * 60 * 60);
const MOST_ALERTS: usize = 200;
/// ntfy turns a text over 4,096 bytes into an attachment.
const LONGEST_TEXT: usize = 3000;

/// What the core holds of its targets only in memory.
#[derive(Clone, Default)]
pub(crate) struct Senders {
    by_name: BTreeMap<String, Sender>,
    /// What came of each message of `notify test`, by its id.
    pub(crate) tests: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Default)]
struct Sender {
    due: Option<Time>,
    not_before: Time,
    /// The id of the message that is on its way, and the alerts in it.
    out: Option<(String, Vec<Seq>)>,
    failures: u32,
    error: Option<String>,
    sent: VecDeque<Time>,
}

impl Sender {
    fn deadline(&self) -> Option<Time> {
        self.due.filter(|_| self.out.is_none()).map(|due| due.max(self.not_before))
    }
}

impl Senders {
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.by_name.values().filter_map(Sender::deadline).min()
    }

    pub(crate) fn set_back(&mut self, by: Duration) {
        self.by_name.values_mut().for_each(|sender| sender.not_before = sender.not_before - by);
    }

    pub(super) fn expect(&mut self, name: &str, due: Time) {
        let sender = self.by_name.entry(name.to_owned()).or_default();
        sender.due = sender.due.into_iter().chain([due]).min();
    }
}

/// Brings the queues in line with the config, which may have put a failing target right.
pub(crate) fn configure(cx: &mut Cx) -> Result<()> {
    let names = Vec::from_iter(targets::all(cx)?.into_iter().map(|target| target.name));
    let senders = &mut cx.memory_mut::<Senders>().by_name;
    senders.retain(|name, _| names.contains(name));
    senders.values_mut().filter(|it| it.failures > 0).for_each(|it| it.not_before = Time::default());
    for QueuedAlert { seq, target, due, .. } in ALERTS.whole().all(cx.tx)? {
        match names.contains(&target) {
            true => cx.memory_mut::<Senders>().expect(&target, due),
            false => ALERTS.delete(cx.tx, In(target, seq)),
        }
    }
    Ok(())
}

pub(crate) fn tick(cx: &mut Cx) -> Result<()> {
    if cx.memory::<Senders>().deadline().is_none_or(|due| due > cx.now) {
        return Ok(());
    }
    for target in targets::all(cx)? {
        let due = cx.memory::<Senders>().by_name.get(&target.name).and_then(Sender::deadline);
        if due.is_some_and(|due| due <= cx.now) {
            send(cx, target)?;
        }
    }
    Ok(())
}

fn send(cx: &mut Cx, to: NamedTarget) -> Result<()> {
    let (mut alerts, mut seqs, mut next) = (Vec::<Alert>::new(), Vec::new(), None);
    for QueuedAlert { seq, topic, at, due, .. } in ALERTS.within(&to.name).all(cx.tx)? {
        if due > cx.now + BURST || seqs.len() == MOST_ALERTS {
            next = next.into_iter().chain([due]).min();
            continue;
        }
        let Some(alert) = wording::write(cx, &topic, at, &to)?.filter(|_| cx.now.since(at) < STALE) else {
            ALERTS.delete(cx.tx, In(&to.name, seq));
            continue;
        };
        // A run that has finished twice, or a machine that has gone twice, is told of once.
        alerts.retain(|it| {
            (&it.run_id, &it.summary, &it.next) != (&alert.run_id, &alert.summary, &alert.next)
                || it.task.is_some() && it.detail != alert.detail
        });
        alerts.push(alert);
        seqs.push(seq);
    }
    let id = format!(
        "alert_{}",
        digest(&[cx.host.setup.host.as_str(), &json!([cx.host.restore_epoch, seqs]).to_string()])
    );
    let sender = cx.memory_mut::<Senders>().by_name.entry(to.name).or_default();
    (sender.due, sender.out) = (next, (!seqs.is_empty()).then(|| (id.clone(), seqs)));
    if !alerts.is_empty() {
        cx.output(Output::Notify { target: Box::new(to.target), notification: merged(id, alerts) });
    }
    Ok(())
}

/// What needs a person comes first.
fn merged(id: String, mut alerts: Vec<Alert>) -> Notification {
    alerts.sort_by_key(|alert| alert.kind);
    let (mut text, mut shown) = (String::new(), 0);
    for Alert { summary, detail, next, .. } in &alerts {
        let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        let next = next.as_ref().map(|command| format!("\n  {command}")).unwrap_or_default();
        let entry = format!("{summary}{detail}{next}\n");
        if shown > 0 && text.len() + entry.len() > LONGEST_TEXT {
            text += &format!("And {} more\n  towline ls --all", alerts.len() - shown);
            break;
        }
        (text, shown) = (text + &entry, shown + 1);
    }
    let title = match alerts.len() - 1 {
        0 => alerts[0].summary.clone(),
        others => format!("{}, and {others} more", alerts[0].summary),
    };
    Notification { id, title, text: text.trim_end().to_owned(), alerts, url: None }
}

pub(crate) fn receive(cx: &mut Cx, id: &str, outcome: Result<(), NotifyFailure>) -> Result<()> {
    if waits::is_watched(cx, id) {
        cx.memory_mut::<Senders>()
            .tests
            .insert(id.to_owned(), outcome.err().map(|it| one_line(&it.message, 500)));
        cx.changed(id);
        return Ok(());
    }
    let (now, senders) = (cx.now, &mut cx.memory_mut::<Senders>().by_name);
    let found = senders
        .iter_mut()
        .find_map(|(name, it)| Some((name.clone(), it.out.take_if(|(its, _)| its == id)?.1, it)));
    let Some((name, seqs, sender)) = found else { return Ok(()) };
    if let Err(NotifyFailure { message, retry_after }) = outcome {
        let backoff = LONGEST_RETRY.min(BURST * 2u32.pow(sender.failures.min(10)));
        sender.not_before = now + backoff.max(retry_after.unwrap_or_default().min(HOUR));
        (sender.due, sender.failures, sender.error) =
            (Some(now), sender.failures + 1, Some(one_line(&message, 500)));
        cx.changed(ANYTHING);
        return Ok(());
    }
    sender.sent.retain(|at| now.since(*at) < HOUR);
    sender.sent.push_back(now);
    (sender.failures, sender.error) = (0, None);
    // Slack takes one a second.
    sender.not_before =
        now + if sender.sent.len() >= HOURLY { HOUR / HOURLY as u32 } else { Duration::from_secs(1) };
    seqs.iter().for_each(|seq| ALERTS.delete(cx.tx, In(&name, seq)));
    events::of_machine(
        cx,
        &machines::host(cx)?,
        EventKind::AlertSent,
        json!({"target": name, "alerts": seqs.len()}),
    )
}

/// Whether the caller may test a target, and hear that it fails.
pub(crate) fn is_callers(caller: &Caller, target: &NamedTarget) -> bool {
    let is_own = |member| caller.is_name() && access::acts_for(caller, member);
    access::is_admin(caller) || target.member.as_ref().is_some_and(is_own)
}

/// For `status`.
pub(crate) fn warnings(cx: &Cx, caller: &Caller) -> Result<Vec<Warning>> {
    let failure = |target: NamedTarget| {
        let error = cx.memory::<Senders>().by_name.get(&target.name).and_then(|sender| sender.error.clone());
        let message = format!("Alerts to {} are not sent: {}", target.name, stranger(&target).or(error)?);
        Some(Warning { code: "alerts_failing".into(), message })
    };
    Ok(targets::all(cx)?
        .into_iter()
        .filter(|target| is_callers(caller, target))
        .filter_map(failure)
        .collect())
}

/// Why a target hears of nothing.
pub(crate) fn stranger(target: &NamedTarget) -> Option<String> {
    target
        .target
        .member
        .as_ref()
        .filter(|_| target.member.is_none())
        .map(|name| format!("no member is named {name}"))
}
