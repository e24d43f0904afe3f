//! Keeps what an actor does after a report behind that report, while its evidence is gathered.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use towline_proto::Actor;

use crate::locked;

/// The last place in each queue that is in use. An actor with no report under way has none.
#[derive(Default)]
pub(crate) struct CallOrder(Mutex<HashMap<Actor, Last>>);

struct Last {
    left: oneshot::Receiver<()>,
    /// An event waits in this queue, so all later ones must.
    has_events: bool,
}

/// A place in a queue. Dropping it, after its turn has come, gives the next one its turn.
pub(crate) struct Place {
    ahead: Option<oneshot::Receiver<()>>,
    _leaving: oneshot::Sender<()>,
}

/// What asks for a place, which decides whether it needs one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entrant {
    /// A report, or an exit that stands for one. It always gets a place.
    Report,
    /// A call that nobody waits on.
    Call,
    /// The end of a turn or a process, which the host would take for an end with no report.
    Ending,
    /// Any other event, such as a permission prompt, which may pass a report but not an ending.
    Event,
}

impl CallOrder {
    /// None if it can go ahead at once.
    pub(super) fn enter(&self, actor: &Actor, entrant: Entrant) -> Option<Place> {
        let mut queues = locked(&self.0);
        queues.retain(|_, last| last.left.try_recv() == Err(TryRecvError::Empty));
        let has_events = match (queues.get(actor).map(|last| last.has_events), entrant) {
            (None, Entrant::Report) => false,
            (None, _) | (Some(false), Entrant::Event) => return None,
            (Some(has_events), _) => has_events || entrant == Entrant::Ending,
        };
        let (_leaving, left) = oneshot::channel();
        let ahead = queues.insert(actor.clone(), Last { left, has_events }).map(|last| last.left);
        Some(Place { ahead, _leaving })
    }
}

impl Place {
    /// Safe to cancel.
    pub(super) async fn turn(&mut self) {
        if let Some(ahead) = &mut self.ahead {
            let _ = ahead.await;
            self.ahead = None;
        }
    }
}
