//! Frames over any byte stream: the one driver for both ends of every kind of link.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use towline_proto::codec::{self, HEADER};
use towline_proto::link::{Beat, Frame, Monitor};
use towline_proto::{Code, Error, Result, limits};

/// How much is gathered for one write, and asked of one read.
const BATCH: usize = 64 * 1024;
/// How long to go on reading after the last write. Dropping a stream may discard what is in flight.
const LINGER: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Reads exactly one frame of at most `limit` bytes. A stream that ends or fails is `link_down`.
pub async fn read<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<T> {
    let mut header = [0; HEADER];
    from.read_exact(&mut header).await.map_err(lost)?;
    let length = codec::body_length(header, limit)?;
    // Memory is spent on bytes that arrive, never on a length that is only claimed.
    let mut body = Vec::with_capacity(length.min(BATCH));
    from.take(length as u64).read_to_end(&mut body).await.map_err(lost)?;
    if body.len() < length {
        return Err(cut_short());
    }
    codec::decode(&body)
}

pub async fn write(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> Result<()> {
    let frame = codec::encode(value)?;
    to.write_all(&frame).await.map_err(lost)?;
    to.flush().await.map_err(lost)
}

#[derive(Debug, PartialEq)]
pub enum Heard<T> {
    Message(T),
    RoundTrip(Duration),
    /// The peer has been silent for a few seconds: the link may be half-open.
    Silence,
    /// It has spoken again after [`Heard::Silence`].
    Recovery,
}

/// Whether to watch for silence. A link within one process cannot be cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Heartbeat {
    Watched,
    Unwatched,
}

/// Pumps frames both ways after the hellos, until the link ends or `outgoing` is closed and
/// flushed. Gives the reason. A full `incoming` holds the peer back.
///
/// A message too large for a frame is logged and left out, since ending the link would only have
/// it sent again. A sender that needs an answer checks the size first.
pub async fn drive<In, Out>(
    stream: Box<dyn Stream>,
    pulse: Heartbeat,
    outgoing: mpsc::UnboundedReceiver<Out>,
    incoming: mpsc::Sender<Heard<In>>,
) -> Error
where
    In: DeserializeOwned + Send,
    Out: Serialize + Send,
{
    let (from, to) = tokio::io::split(stream);
    let (signals, signalled) = mpsc::channel(8);
    let watch = Watch { pulse, monitor: Monitor::default(), born: Instant::now(), signals };
    let mut reading = pin!(Reader { watch, incoming }.run(from));
    tokio::select! {
        biased;
        Err(reason) = &mut reading => reason,
        Err(reason) = write_frames(to, signalled, outgoing) => {
            _ = timeout(LINGER, reading).await;
            reason
        }
    }
}

/// A ping or a pong.
type Signal = Frame<()>;

async fn write_frames<Out: Serialize>(
    mut to: impl AsyncWrite + Unpin,
    mut signals: mpsc::Receiver<Signal>,
    mut outgoing: mpsc::UnboundedReceiver<Out>,
) -> Result<Infallible> {
    loop {
        let mut batch = tokio::select! {
            biased;
            Some(signal) = signals.recv() => encode(&signal),
            message = outgoing.recv() => match message {
                Some(message) => encode(&Frame::Message(message)),
                None => break,
            },
        };
        while batch.len() < BATCH
            && let Ok(message) = outgoing.try_recv()
        {
            batch.extend(encode(&Frame::Message(message)));
        }
        to.write_all(&batch).await.map_err(lost)?;
        to.flush().await.map_err(lost)?;
    }
    _ = timeout(LINGER, to.shutdown()).await;
    Err(Error::new(Code::LinkDown, "this side closed the link"))
}

fn encode(frame: &Frame<impl Serialize>) -> Vec<u8> {
    codec::encode(frame)
        .inspect_err(|cause| tracing::error!("a message was not sent: {cause}"))
        .unwrap_or_default()
}

/// A [`Monitor`] with its clocks and its way to the writer.
struct Watch {
    pulse: Heartbeat,
    monitor: Monitor,
    born: Instant,
    signals: mpsc::Sender<Signal>,
}

impl Watch {
    async fn due(&self) {
        match self.pulse {
            Heartbeat::Watched => sleep_until(self.born + self.monitor.deadline()).await,
            Heartbeat::Unwatched => std::future::pending().await,
        }
    }

    /// Pings if it is time. True if a silence has begun.
    fn beat(&mut self) -> Result<bool> {
        if self.pulse == Heartbeat::Unwatched {
            return Ok(false);
        }
        let beat = self.monitor.beat(self.born.elapsed(), SystemTime::now().into());
        match beat {
            Some(Beat::Ping(ping) | Beat::Silent(ping)) => self.signal(Frame::Ping(ping)),
            Some(Beat::Dead) => return Err(Error::new(Code::LinkDown, "the other side stopped answering")),
            None => {}
        }
        Ok(matches!(beat, Some(Beat::Silent(_))))
    }

    /// Left out if the writer is behind: the bytes ahead of it show life just as well.
    fn signal(&self, signal: Signal) {
        _ = self.signals.try_send(signal);
    }
}

struct Reader<In> {
    watch: Watch,
    incoming: mpsc::Sender<Heard<In>>,
}

impl<In: DeserializeOwned> Reader<In> {
    async fn run(mut self, mut from: impl AsyncRead + Unpin) -> Result<Infallible> {
        let mut buffer = Vec::new();
        loop {
            if self.watch.beat()? {
                self.deliver(Heard::Silence).await?;
            }
            buffer.reserve(BATCH / 2);
            let count = tokio::select! {
                biased;
                count = from.read_buf(&mut buffer) => count.map_err(lost)?,
                () = self.watch.due() => continue,
            };
            if count == 0 {
                return Err(if buffer.is_empty() { closed() } else { cut_short() });
            }
            if self.watch.monitor.hear() {
                self.deliver(Heard::Recovery).await?;
            }
            let mut rest = buffer.as_slice();
            while let Some((header, after)) = rest.split_first_chunk()
                && let Some((body, after)) =
                    after.split_at_checked(codec::body_length(*header, limits::FRAME)?)
            {
                let frame = codec::decode(body)?;
                self.take(frame).await?;
                rest = after;
            }
            buffer.drain(..buffer.len() - rest.len());
            if buffer.is_empty() {
                buffer.shrink_to(BATCH);
            }
        }
    }

    async fn take(&mut self, frame: Frame<In>) -> Result<()> {
        match frame {
            Frame::Message(message) => self.deliver(Heard::Message(message)).await?,
            Frame::Ping(ping) => self.watch.signal(Frame::Pong(ping)),
            Frame::Pong(ping) => {
                if let Some(time) = self.watch.monitor.pong(ping, self.watch.born.elapsed()) {
                    self.deliver(Heard::RoundTrip(time)).await?;
                }
            }
        }
        Ok(())
    }

    /// Goes on pinging while it waits for room, so that the peer knows it is held back and not cut off.
    async fn deliver(&mut self, heard: Heard<In>) -> Result<()> {
        let mut sent = pin!(self.incoming.send(heard));
        loop {
            tokio::select! {
                biased;
                _ = &mut sent => return Ok(()),
                () = self.watch.due() => {
                    self.watch.monitor.excuse();
                    self.watch.beat()?;
                }
            }
        }
    }
}

fn closed() -> Error {
    Error::new(Code::LinkDown, "the other side closed the connection")
}

fn cut_short() -> Error {
    Error::new(Code::LinkDown, "the connection ended in the middle of a frame")
}

fn lost(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => closed(),
        _ => Error::new(Code::LinkDown, format!("the connection failed: {cause}")),
    }
}

#[cfg(test)]
mod tests;
