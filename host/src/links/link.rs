//! One link, from the relay's hello to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;
use towline_proto::link::{Hello, HostHello, Item, RelayHello, Up};
use towline_proto::{Code, Error, MachineId, Result, limits};
use towline_relay::wire::{self, Heard, Heartbeat, Stream};

use crate::engine::{Engine, Outgoing, Port};
use towline_core::{Input, LinkId};

const HELLO_PATIENCE: Duration = Duration::from_secs(20);
/// The bytes that one link may have waiting for the engine, so that its flood delays no other for long.
const WINDOW: usize = 4 << 20;
/// What the smallest input counts as, which lets 256 wait.
const SMALLEST_SHARE: usize = WINDOW / 256;
/// A peer that leaves this much unread is not heard until it catches up.
const LONGEST_BACKLOG: usize = 32 << 20;

/// A link that the core has welcomed.
pub(crate) struct Link {
    stream: Box<dyn Stream>,
    seat: Seat,
    outgoing: mpsc::UnboundedReceiver<Outgoing>,
    backlog: watch::Receiver<usize>,
    window: Arc<Semaphore>,
}

/// Tells the core that the link is over, however it ends.
struct Seat {
    engine: Engine,
    link: LinkId,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.engine.questions.close(self.link);
        self.engine.submit(Input::Unlinked { link: self.link });
    }
}

impl Link {
    /// Exchanges hellos on a stream that is known to lead to `machine`.
    pub(crate) async fn greet(
        engine: &Engine,
        machine: &MachineId,
        mut stream: Box<dyn Stream>,
    ) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let hello: Hello<RelayHello> = patiently(wire::read(&mut stream, limits::HELLO)).await?;

        let seat = Seat { engine: engine.clone(), link: LinkId(NEXT.fetch_add(1, Ordering::Relaxed)) };
        let (welcome, welcomed) = oneshot::channel();
        let (sender, outgoing) = mpsc::unbounded_channel();
        let (counter, backlog) = watch::channel(0);
        let way_out = sender.downgrade();
        let port =
            Port { machine: machine.clone(), welcome: Some(welcome), outgoing: sender, backlog: counter };
        let answer = async {
            engine.link(seat.link, hello.open("the relay")?, port);
            welcomed.await.map_err(|_| Error::new(Code::LinkDown, "the host closed the link"))?
        }
        .await;

        let written = patiently(wire::write(&mut stream, &Hello::<HostHello>::new(answer.as_ref()))).await;
        answer.and(written)?;
        engine.questions.open(machine.clone(), seat.link, way_out);
        Ok(Self { stream, seat, outgoing, backlog, window: Self::window() })
    }

    pub(super) fn window() -> Arc<Semaphore> {
        Arc::new(Semaphore::new(WINDOW))
    }

    /// Counts its inputs against a window that other links have too.
    pub(super) fn sharing(self, window: Arc<Semaphore>) -> Self {
        Self { window, ..self }
    }

    /// Carries the link until it ends, and gives the reason. `on_silence` is told when one begins or ends.
    pub(crate) async fn serve(self, pulse: Heartbeat, mut on_silence: impl FnMut(bool)) -> Error {
        let Self { stream, seat, outgoing, mut backlog, window } = self;
        let (incoming, mut heard) = mpsc::channel(8);
        let (engine, link) = (&seat.engine, seat.link);
        let feed = async {
            while let Some(heard) = heard.recv().await {
                match heard {
                    Heard::Message(message) => {
                        let Some(message) = engine.questions.hear(link, message) else { continue };
                        _ = backlog.wait_for(|backlog| *backlog < LONGEST_BACKLOG).await;
                        let share = size_of_content(&message).clamp(SMALLEST_SHARE, WINDOW) as u32;
                        if let Ok(share) = window.clone().acquire_many_owned(share).await {
                            engine.submit_within(Input::Up { link, message }, share);
                        }
                    }
                    Heard::RoundTrip(time) => engine.submit(Input::RoundTrip { link, time }),
                    Heard::Silence => on_silence(true),
                    Heard::Recovery => on_silence(false),
                }
            }
        };
        tokio::join!(wire::drive(stream, pulse, outgoing, incoming), feed).0
    }
}

async fn patiently<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || format!("the relay did not finish its hello within {} s", HELLO_PATIENCE.as_secs());
    timeout(HELLO_PATIENCE, step).await.map_err(|_| Error::new(Code::LinkDown, late()))?
}

fn size_of_content(message: &Up) -> usize {
    match message {
        Up::Call { envelope, .. } | Up::Entry { item: Item::Call(envelope), .. } => {
            envelope.body.as_str().len() + envelope.context.as_str().len()
        }
        Up::Entry { item: Item::Event(event), .. } => event.as_str().len(),
        Up::Answer { answer, .. } => answer.as_str().len(),
        Up::Chunk { bytes, .. } => bytes.len(),
        Up::Typed { text, .. } => text.len(),
        Up::Cancel { .. } | Up::Applied { .. } => 0,
    }
}
