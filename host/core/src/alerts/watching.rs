//! Queueing an alert in the same commit as its cause.

use std::time::Duration;

use towline_proto::alerts::{Alert, AlertKind};
use towline_proto::store::Direction;

use super::sending::{BURST, Senders};
use super::{targets, wording};
use crate::prelude::*;

/// A link that drops is most often back within this.
const OUTAGE: Duration = Duration::from_secs(60);
/// An agent that coordinates gets this long to deal with its own workers.
const COORDINATOR: Duration = Duration::from_secs(2 * 60);

/// Where the record stands before an input. None if nobody is to be alerted.
pub(crate) fn mark(cx: &Cx) -> Result<Option<Seq>> {
    (!cx.host.config.notify.is_empty()).then(|| cx.last_seq()).transpose()
}

/// For all that has happened since `earlier`.
pub(crate) fn queue_news(cx: &mut Cx, earlier: Option<Seq>) -> Result<()> {
    let changed = std::mem::take(&mut cx.host.effects.states);
    let Some(earlier) = earlier else { return Ok(()) };
    let mut topics = Vec::new();
    for id in changed {
        let standing = TASKS.get(cx.tx, &id)?.map(|task| wording::standing(cx, &task)).transpose()?.flatten();
        match standing.map(|it| it.digest) {
            digest if digest == ALERTED.get(cx.tx, &id)? => {}
            Some(digest) => {
                ALERTED.put(cx.tx, &id, &digest);
                topics.push(AlertTopic::Task(id, digest));
            }
            None => ALERTED.delete(cx.tx, &id),
        }
    }
    if cx.last_seq()? > earlier {
        topics.extend(newer(cx, PENDING.whole(), earlier)?.map(AlertTopic::Pending));
        topics.extend(newer(cx, WARNINGS.whole(), earlier)?.map(AlertTopic::Warning));
        topics.extend(newer(cx, EVENTS.whole(), earlier)?.map(AlertTopic::Event));
    }
    let targets = if topics.is_empty() { Vec::new() } else { targets::all(cx)? };
    for (topic, target) in topics.iter().flat_map(|topic| targets.iter().map(move |target| (topic, target))) {
        let Some(alert) = wording::write(cx, topic, cx.now, target)? else { continue };
        let (seq, due) = (cx.next_seq()?, cx.now + delay(cx, &alert)?);
        let queued = QueuedAlert { seq, target: target.name.clone(), topic: topic.clone(), at: cx.now, due };
        ALERTS.put(cx.tx, In(&target.name, seq), &queued);
        cx.memory_mut::<Senders>().expect(&target.name, due);
    }
    Ok(())
}

fn newer<T: serde::de::DeserializeOwned>(
    cx: &Cx,
    all: Range<T>,
    earlier: Seq,
) -> Result<impl Iterator<Item = Seq> + use<T>> {
    Ok(all.after(cx.tx, Some(earlier), Direction::Ascending, usize::MAX)?.into_iter().map(|(seq, _)| seq))
}

/// How long it may settle itself before anybody is disturbed.
fn delay(cx: &Cx, alert: &Alert) -> Result<Duration> {
    let coordinator = RUNS.find(cx.tx, alert.run_id.as_ref())?.map(|run| ACTORS.get(cx.tx, &run.coordinator));
    let has_agent = coordinator.transpose()?.flatten().is_some_and(|actor| actor.agent.is_some());
    let is_its_job = ["towline answer ", "towline retry ", "towline revise "]
        .iter()
        .any(|verb| alert.next.as_ref().is_some_and(|next| next.starts_with(verb)));
    Ok(match alert.kind {
        AlertKind::MachineOffline => OUTAGE,
        _ if has_agent && is_its_job => COORDINATOR,
        _ => BURST,
    })
}
