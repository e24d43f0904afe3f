//! Calls that are in progress, found by whatever may end their wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use towline_proto::Time;

use super::actors::ActorId;
use super::caller::Caller;
use super::calls::Job;
use super::io::{LinkId, Ticket};

pub(super) struct Parked {
    pub(super) job: Job,
    pub(super) memo: String,
    pub(super) on: Parking,
}

pub(super) enum Parking {
    Change {
        topics: Vec<String>,
        until: Time,
        for_mail: bool,
    },
    /// Only this link may answer.
    Answer(LinkId),
    Dial,
    Chore,
}

impl Parking {
    pub(super) fn is_for_mail(&self) -> bool {
        matches!(self, Self::Change { for_mail: true, .. })
    }
}

#[derive(Default)]
pub(super) struct Waits {
    issued: u64,
    parked: BTreeMap<Ticket, Parked>,
    by_topic: BTreeSet<(String, Ticket)>,
    by_deadline: BTreeSet<(Time, Ticket)>,
    by_origin: BTreeMap<(LinkId, u64), Ticket>,
    /// An actor has at most one in each repository.
    for_mail: BTreeSet<(ActorId, Ticket)>,
}

impl Waits {
    pub(super) fn ticket(&mut self) -> Ticket {
        self.issued += 1;
        Ticket(self.issued)
    }

    pub(super) fn park(&mut self, parked: Parked) {
        let ticket = parked.job.ticket;
        if let Parking::Change { topics, until, for_mail } = &parked.on {
            self.by_topic.extend(topics.iter().map(|topic| (topic.clone(), ticket)));
            self.by_deadline.insert((*until, ticket));
            if *for_mail {
                self.for_mail.insert((parked.job.caller.id.clone(), ticket));
            }
        }
        self.by_origin.extend(parked.job.reply_to.map(|origin| (origin, ticket)));
        self.parked.insert(ticket, parked);
    }

    pub(super) fn take(&mut self, ticket: Ticket) -> Option<Parked> {
        let parked = self.parked.remove(&ticket)?;
        if let Parking::Change { topics, until, .. } = &parked.on {
            for topic in topics {
                self.by_topic.remove(&(topic.clone(), ticket));
            }
            self.by_deadline.remove(&(*until, ticket));
            self.for_mail.remove(&(parked.job.caller.id.clone(), ticket));
        }
        if let Some(origin) = parked.job.reply_to {
            self.by_origin.remove(&origin);
        }
        Some(parked)
    }

    pub(super) fn get(&self, ticket: Ticket) -> Option<&Parked> {
        self.parked.get(&ticket)
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.by_deadline.first().map(|(until, _)| *until)
    }

    /// Moves every wait with the clock, so that each has as long to go as it had.
    pub(super) fn set_back(&mut self, by: Duration) {
        self.by_deadline.clear();
        for (ticket, parked) in &mut self.parked {
            if let Parking::Change { until, .. } = &mut parked.on {
                *until = *until - by;
                self.by_deadline.insert((*until, *ticket));
            }
        }
    }

    pub(super) fn due(&self, now: Time) -> Vec<Ticket> {
        self.by_deadline.iter().take_while(|(until, _)| *until <= now).map(|(_, ticket)| *ticket).collect()
    }

    pub(super) fn watching(&self, topic: String) -> Vec<Ticket> {
        let range = (topic.clone(), Ticket(0))..=(topic, Ticket(u64::MAX));
        self.by_topic.range(range).map(|(_, ticket)| *ticket).collect()
    }

    pub(super) fn for_mail(&self, actor: &ActorId) -> Option<Ticket> {
        self.all_for_mail(actor).next_back()
    }

    /// The wait that another by this caller replaces. A name may wait in two repositories at once.
    pub(super) fn rival(&self, caller: &Caller) -> Option<Ticket> {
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

    pub(super) fn made_as(&self, link: LinkId, id: u64) -> Option<Ticket> {
        self.by_origin.get(&(link, id)).copied()
    }

    pub(super) fn made_on(&self, link: LinkId) -> Vec<Ticket> {
        self.by_origin.range((link, 0)..=(link, u64::MAX)).map(|(_, ticket)| *ticket).collect()
    }

    pub(super) fn asking(&self, link: LinkId) -> Vec<Ticket> {
        let asking =
            self.parked.iter().filter(|(_, parked)| matches!(parked.on, Parking::Answer(on) if on == link));
        asking.map(|(ticket, _)| *ticket).collect()
    }
}
