//! Frames over any byte stream: the one driver for both ends of every kind of link.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use towline_proto::{Error, Result};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Reads exactly one frame of at most `limit` bytes.
pub async fn read<T: DeserializeOwned>(_from: &mut (impl AsyncRead + Unpin), _limit: usize) -> Result<T> {
    todo!()
}

pub async fn write(_to: &mut (impl AsyncWrite + Unpin), _value: &impl Serialize) -> Result<()> {
    todo!()
}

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
pub enum Pulse {
    Watched,
    Unwatched,
}

/// Pumps frames both ways after the hellos, until the link ends or `outgoing` is closed and
/// flushed. Gives the reason. A full `incoming` holds the peer back.
pub async fn drive<In, Out>(
    _stream: Box<dyn Stream>,
    _pulse: Pulse,
    _outgoing: mpsc::UnboundedReceiver<Out>,
    _incoming: mpsc::Sender<Heard<In>>,
) -> Error
where
    In: DeserializeOwned + Send,
    Out: Serialize + Send,
{
    todo!()
}
