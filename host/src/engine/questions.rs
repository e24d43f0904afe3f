//! Queries that the host's process puts to a machine itself. They pass the core by, so they are answered while it
//! is paused.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{mpsc, oneshot};
use towline_core::LinkId;
use towline_proto::codec::Json;
use towline_proto::link::{Down, Up};
use towline_proto::work::{Answer, Query};
use towline_proto::{Code, Error, MachineId, Result};

use super::ports::Outgoing;

struct Line {
    link: LinkId,
    outgoing: mpsc::WeakUnboundedSender<Outgoing>,
    asked: u64,
    waiting: HashMap<u64, oneshot::Sender<Result<Answer>>>,
}

#[derive(Clone, Default)]
pub(crate) struct Questions(Arc<Mutex<HashMap<MachineId, Line>>>);

impl Questions {
    fn lines(&self) -> MutexGuard<'_, HashMap<MachineId, Line>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn open(
        &self,
        machine: MachineId,
        link: LinkId,
        outgoing: mpsc::WeakUnboundedSender<Outgoing>,
    ) {
        self.lines().insert(machine, Line { link, outgoing, asked: 0, waiting: HashMap::new() });
    }

    pub(crate) fn close(&self, link: LinkId) {
        self.lines().retain(|_, line| line.link != link);
    }

    pub(super) fn link_to(&self, machine: &MachineId) -> Option<LinkId> {
        self.lines().get(machine).map(|line| line.link)
    }

    /// Gives back a message that is for the core.
    pub(crate) fn hear(&self, link: LinkId, message: Up) -> Option<Up> {
        if let Up::Answer { id, answer } = &message
            && let Some(waiter) =
                self.lines().values_mut().find(|line| line.link == link).and_then(|it| it.waiting.remove(id))
        {
            _ = waiter.send(answer.parse().flatten());
            return None;
        }
        Some(message)
    }

    /// It waits for as long as the link lasts.
    pub(super) async fn ask(&self, machine: &MachineId, query: &Query) -> Result<Answer> {
        let (waiter, answer) = oneshot::channel();
        self.lines().get_mut(machine).and_then(|line| {
            // The core counts up from the other end.
            let id = u64::MAX - line.asked;
            line.asked += 1;
            line.outgoing
                .upgrade()?
                .send(Outgoing::uncounted(Down::Query { id, query: Json::new(query) }))
                .ok()?;
            line.waiting.insert(id, waiter)
        });
        answer.await.map_err(|_| Error::new(Code::LinkDown, "its link dropped"))?
    }
}
