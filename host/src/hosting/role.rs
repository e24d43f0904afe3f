//! What the parts of a daemon share of the role: who has it, and the engine if that is this machine.

use std::sync::Arc;

use tokio::sync::watch;
use towline_proto::Result;
use towline_proto::calls::StoreKind;
use towline_proto::hosting::Hosting;
use towline_relay::Home;

use crate::engine::Engine;

#[derive(Clone)]
pub(crate) struct Role(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) home: Home,
    /// As it is on disk.
    known: watch::Sender<Option<Hosting>>,
    pub(crate) engine: watch::Sender<Option<Engine>>,
}

impl std::ops::Deref for Role {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Role {
    pub(crate) fn read(home: Home) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            known: watch::Sender::new(home.hosting()?),
            engine: watch::Sender::new(None),
            home,
        })))
    }

    pub(crate) fn known(&self) -> Option<Hosting> {
        self.known.borrow().clone()
    }

    pub(super) fn changes(&self) -> watch::Receiver<Option<Hosting>> {
        self.known.subscribe()
    }

    /// What it knows, while that names this machine as the host.
    pub(crate) fn held(&self) -> Option<Hosting> {
        self.known().filter(|hosting| hosting.machine == self.home.machine)
    }

    /// It is on disk before anything acts on it.
    pub(crate) fn save(&self, hosting: Hosting) -> Result<()> {
        if self.known.borrow().as_ref() != Some(&hosting) {
            self.home.save_hosting(&hosting)?;
            self.known.send_replace(Some(hosting));
        }
        Ok(())
    }

    /// Whether this machine is the host by its own word, as it is with an embedded store.
    pub(crate) fn is_appointed(&self, hosting: &Hosting) -> bool {
        hosting.machine == self.home.machine && hosting.store == StoreKind::Embedded
    }

    /// Whether the database may make this machine the host.
    pub(crate) fn is_candidate(&self, hosting: &Hosting) -> bool {
        hosting.store == StoreKind::Postgres && (hosting.is_standby || hosting.machine == self.home.machine)
    }

    pub(crate) async fn until(&self, holds: impl Fn(&Hosting) -> bool) {
        _ = self.changes().wait_for(|known| known.as_ref().is_some_and(&holds)).await;
    }

    /// Does `work` whenever `holds`, and drops it whenever not, until it ends.
    pub(crate) async fn during<T>(&self, holds: impl Fn(&Hosting) -> bool, work: impl AsyncFn() -> T) -> T {
        loop {
            self.until(&holds).await;
            tokio::select! {
                done = work() => return done,
                () = self.until(|hosting| !holds(hosting)) => {}
            }
        }
    }
}
