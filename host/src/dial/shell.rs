//! What every transport gives: a remote `sh` on stdin and stdout.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::timeout;
use towline_relay::Keepalive;
use towline_relay::wire::Stream;

/// How long a transport may take to pass on its last bytes, in either direction.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// The last few kilobytes of what the other side printed.
#[derive(Clone, Default)]
pub(super) struct Tail(Arc<Mutex<Vec<u8>>>);

impl Tail {
    const KEPT: usize = 4096;

    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn push(&self, more: &[u8]) {
        let mut bytes = self.bytes();
        bytes.extend_from_slice(more);
        let excess = bytes.len().saturating_sub(Self::KEPT);
        bytes.drain(..excess);
    }

    pub(super) async fn follow(&self, mut source: impl AsyncRead + Unpin) {
        let mut buffer = [0; 1024];
        while let Ok(count @ 1..) = source.read(&mut buffer).await {
            self.push(&buffer[..count]);
        }
    }

    fn take(&self, encoding: &'static Encoding) -> String {
        let text = encoding.decode(&std::mem::take(&mut *self.bytes())).0.into_owned();
        text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

pub(super) struct Shell {
    pub(super) input: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) output: Output,
    /// What keeps a WSL distro up.
    pub(super) keepalive: Option<Keepalive>,
    ended: Option<oneshot::Receiver<Option<i32>>>,
    _held: oneshot::Sender<()>,
}

pub(crate) struct Output {
    stream: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// What came on stderr, and on stdout between answers.
    noise: Tail,
    /// Of the noise.
    pub(super) encoding: &'static Encoding,
    line: Vec<u8>,
}

/// The transport's side of a [`Shell`].
pub(super) struct Carrier {
    pub(super) stderr: Tail,
    /// Takes the exit status, once all of stderr is in.
    pub(super) ended: oneshot::Sender<Option<i32>>,
    /// Resolves when the shell is dropped, and the transport must then end.
    pub(super) dropped: oneshot::Receiver<()>,
}

impl Shell {
    pub(super) fn new(
        input: impl AsyncWrite + Send + Unpin + 'static,
        output: impl AsyncRead + Send + Unpin + 'static,
    ) -> (Self, Carrier) {
        let (end, ended) = oneshot::channel();
        let (held, dropped) = oneshot::channel();
        let noise = Tail::default();
        let output = Output {
            stream: BufReader::new(Box::new(output)),
            noise: noise.clone(),
            encoding: UTF_8,
            line: Vec::new(),
        };
        let shell = Self { input: Box::new(input), output, keepalive: None, ended: Some(ended), _held: held };
        (shell, Carrier { stderr: noise, ended: end, dropped })
    }

    /// The exit status of a shell whose output has ended.
    pub(super) async fn status(&mut self) -> Option<i32> {
        timeout(GRACE, self.ended.take()?).await.ok()?.ok()?
    }
}

impl Output {
    /// The rest of the next line that starts with `mark`, or none at the end. Safe to cancel.
    pub(super) async fn answer(&mut self, mark: &str) -> Option<String> {
        loop {
            let mut bounded = (&mut self.stream).take(Tail::KEPT as u64);
            if bounded.read_until(b'\n', &mut self.line).await.ok()? == 0 {
                return None;
            }
            let line = std::mem::take(&mut self.line);
            match line.strip_prefix(mark.as_bytes()) {
                Some(answer) => return Some(String::from_utf8_lossy(answer).trim().to_owned()),
                None => self.noise.push(&line),
            }
        }
    }

    /// Waits for a byte without taking it. False at the end.
    pub(super) async fn has_more(&mut self) -> bool {
        self.stream.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty())
    }

    /// All but answers that was printed since this was last called.
    pub(super) fn printed(&mut self) -> String {
        self.noise.push(&std::mem::take(&mut self.line));
        self.noise.take(self.encoding)
    }
}

impl AsyncRead for Shell {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.output.stream).poll_read(cx, to)
    }
}

impl AsyncWrite for Shell {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.input).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_shutdown(cx)
    }
}

pub(crate) struct Dialled {
    /// Its first frame is the relay's hello. Dropping it ends all that it started here.
    pub(crate) stream: Box<dyn Stream>,
    /// The folder in which a WSL distro has the Windows drives, with its last slash.
    pub(crate) drives: Option<String>,
}
