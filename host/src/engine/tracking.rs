//! Following the engine's commits for a copy of the store, and holding it still for the last of them.

use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Weak};

use tokio::sync::oneshot;
use towline_proto::store::Batch;
use towline_proto::{Code, Error, Result};
use towline_store::Snapshot;

pub(crate) enum Step {
    Begin(Weak<()>, oneshot::Sender<Snapshot>),
    Changes(oneshot::Sender<Batch>),
    /// The engine waits on the receiver, and ends if it is sent anything.
    Pause(oneshot::Sender<Batch>, Receiver<()>),
}

/// The engine's side: what has been written since it was last asked.
pub(super) struct Changes {
    pub(super) wanted: Weak<()>,
    pub(super) batch: Batch,
}

/// The engine notes its writes for as long as this lives.
pub(crate) struct Tracking {
    send: Box<dyn Fn(Step) + Send + Sync>,
    _wanted: Arc<()>,
}

fn interrupted<E>(_: E) -> Error {
    Error::new(Code::StoreFailed, "the host's store failed during the copy")
        .next("Run the same command again")
}

impl Tracking {
    pub(super) async fn begin(send: impl Fn(Step) + Send + Sync + 'static) -> Result<(Self, Snapshot)> {
        let (wanted, (reply, snapshot)) = (Arc::new(()), oneshot::channel());
        send(Step::Begin(Arc::downgrade(&wanted), reply));
        Ok((Self { send: Box::new(send), _wanted: wanted }, snapshot.await.map_err(interrupted)?))
    }

    pub(crate) async fn changes(&self) -> Result<Batch> {
        let (reply, changes) = oneshot::channel();
        (self.send)(Step::Changes(reply));
        changes.await.map_err(interrupted)
    }

    /// With the last changes.
    pub(crate) async fn pause(self) -> Result<(Pause, Batch)> {
        let ((reply, changes), (end, ended)) = (oneshot::channel(), std::sync::mpsc::channel());
        (self.send)(Step::Pause(reply, ended));
        Ok((Pause { end, is_final: false }, changes.await.map_err(interrupted)?))
    }
}

/// The engine takes no input while this lives, and goes on afterwards.
pub(crate) struct Pause {
    end: Sender<()>,
    is_final: bool,
}

impl Pause {
    /// However this is dropped from now on, the engine ends.
    pub(crate) fn for_good(mut self) -> Self {
        self.is_final = true;
        self
    }

    pub(crate) fn end_engine(self) {
        drop(self.for_good());
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if self.is_final {
            _ = self.end.send(());
        }
    }
}
