//! Calls that are in progress, found by whatever may end their wait.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use towline_proto::agents::ToolCall;
use towline_proto::codec::Json;
use towline_proto::link::{Context, Down, Note};

use crate::auth::Caller;
use crate::prelude::*;

#[derive(Clone)]
pub(crate) struct Parked {
    pub(crate) job: Job,
    pub(crate) progress: Progress,
    pub(crate) on: Parking,
}

#[derive(Clone)]
pub(crate) enum Parking {
    Change {
        topics: Vec<String>,
        until: Time,
        for_mail: bool,
    },
    /// Only this link may answer, and only until this time.
    Answer(LinkId, Option<Time>),
    Dial,
    Job,
}

impl Parking {
    pub(crate) fn until(&self) -> Option<Time> {
        if let Self::Change { until, .. } | Self::Answer(_, Some(until)) = self { Some(*until) } else { None }
    }

    pub(crate) fn is_for_mail(&self) -> bool {
        matches!(self, Self::Change { for_mail: true, .. })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Waits {
    issued: u64,
    parked: BTreeMap<Ticket, Parked>,
    by_topic: BTreeSet<(String, Ticket)>,
    by_deadline: BTreeSet<(Time, Ticket)>,
    by_origin: BTreeMap<(LinkId, u64), Ticket>,
    /// An actor has at most one in each repository.
    for_mail: BTreeSet<(ActorId, Ticket)>,
}

impl Waits {
    pub(crate) fn ticket(&mut self) -> Ticket {
        self.issued += 1;
        Ticket(self.issued)
    }

    pub(crate) fn park(&mut self, parked: Parked) {
        let ticket = parked.job.ticket;
        self.by_deadline.extend(parked.on.until().map(|until| (until, ticket)));
        if let Parking::Change { topics, for_mail, .. } = &parked.on {
            self.by_topic.extend(topics.iter().map(|topic| (topic.clone(), ticket)));
            if *for_mail {
                self.for_mail.insert((parked.job.caller.id.clone(), ticket));
            }
        }
        self.by_origin.extend(parked.job.reply_to.map(|origin| (origin, ticket)));
        self.parked.insert(ticket, parked);
    }

    pub(crate) fn take(&mut self, ticket: Ticket) -> Option<Parked> {
        let parked = self.parked.remove(&ticket)?;
        if let Some(until) = parked.on.until() {
            self.by_deadline.remove(&(until, ticket));
        }
        if let Parking::Change { topics, .. } = &parked.on {
            for topic in topics {
                self.by_topic.remove(&(topic.clone(), ticket));
            }
            self.for_mail.remove(&(parked.job.caller.id.clone(), ticket));
        }
        if let Some(origin) = parked.job.reply_to {
            self.by_origin.remove(&origin);
        }
        Some(parked)
    }

    pub(crate) fn get(&self, ticket: Ticket) -> Option<&Parked> {
        self.parked.get(&ticket)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.by_deadline.first().map(|(until, _)| *until)
    }

    /// Moves every wait with the clock, so that each has as long to go as it had.
    pub(crate) fn set_back(&mut self, by: Duration) {
        self.by_deadline.clear();
        for (ticket, parked) in &mut self.parked {
            if let Parking::Change { until, .. } | Parking::Answer(_, Some(until)) = &mut parked.on {
                *until = *until - by;
                self.by_deadline.insert((*until, *ticket));
            }
        }
    }

    pub(crate) fn due(&self, now: Time) -> Vec<Ticket> {
        self.by_deadline.iter().take_while(|(until, _)| *until <= now).map(|(_, ticket)| *ticket).collect()
    }

    pub(crate) fn watching(&self, topic: String) -> Vec<Ticket> {
        let range = (topic.clone(), Ticket(0))..=(topic, Ticket(u64::MAX));
        self.by_topic.range(range).map(|(_, ticket)| *ticket).collect()
    }

    pub(crate) fn for_mail(&self, actor: &ActorId) -> Option<Ticket> {
        self.all_for_mail(actor).next_back()
    }

    /// The wait that another by this caller replaces. A name may wait in two repositories at once.
    pub(crate) fn rival(&self, caller: &Caller) -> Option<Ticket> {
        let is_apart = |other: &Caller| {
            let projects = other.context.project.as_ref().zip(caller.context.project.as_ref());
            caller.is_name() && projects.is_some_and(|(theirs, ours)| theirs != ours)
        };
        self.all_for_mail(&caller.id).rfind(|ticket| !is_apart(&self.parked[ticket].job.caller))
    }

    fn all_for_mail(&self, actor: &ActorId) -> impl DoubleEndedIterator<Item = Ticket> {
        let range = (actor.clone(), Ticket(0))..=(actor.clone(), Ticket(u64::MAX));
        self.for_mail.range(range).map(|(_, ticket)| *ticket)
    }

    pub(crate) fn made_as(&self, link: LinkId, id: u64) -> Option<Ticket> {
        self.by_origin.get(&(link, id)).copied()
    }

    pub(crate) fn made_on(&self, link: LinkId) -> Vec<Ticket> {
        self.by_origin.range((link, 0)..=(link, u64::MAX)).map(|(_, ticket)| *ticket).collect()
    }

    pub(crate) fn asking(&self, link: LinkId) -> Vec<Ticket> {
        let asking = self
            .parked
            .iter()
            .filter(|(_, parked)| matches!(parked.on, Parking::Answer(on, _) if on == link));
        asking.map(|(ticket, _)| *ticket).collect()
    }
}

/// A call whose caller is known.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) ticket: Ticket,
    pub(crate) caller: Caller,
    /// The link and its id for the call. None for an outbox entry, or once the caller has gone.
    pub(crate) reply_to: Option<(LinkId, u64)>,
    pub(crate) verb: String,
    pub(crate) body: Json<Value>,
    pub(crate) began: Time,
    /// The digest in its receipt, if it has one.
    pub(crate) receipt: Option<String>,
    pub(crate) replayed: bool,
}

impl Job {
    /// Its caller's context by now: a tool may have stopped waiting for it.
    pub(crate) fn context(&self, now: Time) -> Context {
        let mut context = self.caller.context.clone();
        let patience = context.tool_call.as_ref().and_then(|call| call.patience_ms);
        if patience.is_some_and(|ms| now.since(self.began) >= Duration::from_millis(ms)) {
            context.tool_call = Some(ToolCall::LATE);
        }
        context
    }
}

pub(crate) fn note(cx: &mut Cx, ticket: Ticket, note: &Note) {
    if let Some((link, id)) = cx.memory::<Waits>().get(ticket).and_then(|parked| parked.job.reply_to) {
        cx.send(link, Down::Note { id, note: Json::new(note) });
    }
}

/// Whether any call waits on `topic`.
pub(crate) fn is_watched(cx: &Cx, topic: impl Display) -> bool {
    !cx.memory::<Waits>().watching(topic.to_string()).is_empty()
}
