//! Named pipes in the place of Unix sockets.
//!
//! All users share one space of names, so a listener takes a random one and writes it into the file
//! where its socket would be. The pipe admits only its user, and a caller checks who owns it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, IntoRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::windows::named_pipe::NamedPipeClient;
use windows_sys::Win32::Foundation::{
    ERROR_IO_PENDING, ERROR_NO_DATA, ERROR_OPERATION_ABORTED, ERROR_PIPE_BUSY, ERROR_PIPE_CONNECTED, HANDLE,
    WAIT_OBJECT_0, WAIT_TIMEOUT,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, ReadFile,
    SECURITY_IDENTIFICATION, WriteFile,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::Pipes::{
    ConnectNamedPipe, CreateNamedPipeW, GetNamedPipeClientProcessId, PIPE_REJECT_REMOTE_CLIENTS,
    PIPE_UNLIMITED_INSTANCES, WaitNamedPipeW,
};
use windows_sys::Win32::System::Threading::{CreateEventW, INFINITE, SetEvent, WaitForMultipleObjects};

use super::api::{checked, owned, wide};
use super::{code, user};
use crate::locked;
pub(crate) use tokio::net::windows::named_pipe::NamedPipeServer as AsyncSocket;

/// The number is the version of the file that holds the name.
const PREFIX: &str = r"\\.\pipe\towline-1-";
const BUFFER: u32 = 64 * 1024;
/// How long a caller waits its turn at a listener that takes no connections.
const PATIENCE: Duration = Duration::from_secs(60);

/// One end of a connection. It blocks, but one thread may read while another writes or shuts it down.
pub(crate) struct Socket(Arc<End>);

struct End {
    pipe: OwnedHandle,
    /// An event that is set by a shutdown.
    cut: OwnedHandle,
    read_ms: AtomicU32,
    write_ms: AtomicU32,
}

fn event() -> io::Result<OwnedHandle> {
    // SAFETY: it takes no memory of ours, and gives a new handle.
    unsafe { owned(CreateEventW(null(), 1, 0, null())) }
}

fn set_limit(limit: &AtomicU32, to: Option<Duration>) -> io::Result<()> {
    limit.store(to.and_then(|span| span.as_millis().try_into().ok()).unwrap_or(INFINITE), Ordering::Relaxed);
    Ok(())
}

impl Socket {
    fn new(pipe: OwnedHandle) -> io::Result<Self> {
        Ok(Self(Arc::new(End { pipe, cut: event()?, read_ms: INFINITE.into(), write_ms: INFINITE.into() })))
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.clone()))
    }

    pub(crate) fn set_read_timeout(&self, limit: Option<Duration>) -> io::Result<()> {
        set_limit(&self.0.read_ms, limit)
    }

    pub(crate) fn set_write_timeout(&self, limit: Option<Duration>) -> io::Result<()> {
        set_limit(&self.0.write_ms, limit)
    }

    /// Ends every wait on it, in both directions. The peer hears of it once all clones are dropped.
    pub(crate) fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        // SAFETY: the event is open.
        checked(unsafe { SetEvent(self.0.cut.as_raw_handle()) })
    }

    /// The process that connected, as the kernel knows it.
    pub(crate) fn caller(&self) -> Option<u32> {
        caller(&self.0.pipe)
    }

    pub(crate) fn into_async(self) -> io::Result<NamedPipeClient> {
        let end = Arc::into_inner(self.0).ok_or_else(|| io::Error::other("the pipe is in use"))?;
        // SAFETY: the handle is an overlapped pipe's, and nothing else has it.
        unsafe { NamedPipeClient::from_raw_handle(end.pipe.into_raw_handle()) }
    }

    /// Begins an operation, and returns only when the system has finished with it and its buffer.
    fn complete(
        &self,
        limit_ms: u32,
        begin: impl FnOnce(HANDLE, *mut OVERLAPPED) -> i32,
    ) -> io::Result<usize> {
        let (pipe, done) = (self.0.pipe.as_raw_handle(), event()?);
        let mut state = OVERLAPPED { hEvent: done.as_raw_handle(), ..OVERLAPPED::default() };
        let state = &raw mut state;
        if let Err(cause) = checked(begin(pipe, state))
            && code(&cause) != ERROR_IO_PENDING
        {
            return Err(cause);
        }
        let (events, mut count) = ([done.as_raw_handle(), self.0.cut.as_raw_handle()], 0);
        // SAFETY: the handles are open, and `state` lives until the last call has seen the end.
        unsafe {
            let woken = WaitForMultipleObjects(2, events.as_ptr(), 0, limit_ms);
            if woken != WAIT_OBJECT_0 {
                CancelIoEx(pipe, state);
            }
            match checked(GetOverlappedResult(pipe, state, &mut count, 1)) {
                Err(cause) if code(&cause) == ERROR_OPERATION_ABORTED => {
                    Err(if woken == WAIT_TIMEOUT { ErrorKind::TimedOut } else { ErrorKind::BrokenPipe }
                        .into())
                }
                outcome => outcome.map(|()| count as usize),
            }
        }
    }
}

impl Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(BUFFER as usize) as u32;
        // SAFETY: `complete` outlasts the system's use of the buffer.
        let begin = |pipe, state| unsafe { ReadFile(pipe, buffer.as_mut_ptr(), length, null_mut(), state) };
        match self.complete(self.0.read_ms.load(Ordering::Relaxed), begin) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(0),
            outcome => outcome,
        }
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(BUFFER as usize) as u32;
        // SAFETY: `complete` outlasts the system's use of the bytes.
        let begin = |pipe, state| unsafe { WriteFile(pipe, bytes.as_ptr(), length, null_mut(), state) };
        self.complete(self.0.write_ms.load(Ordering::Relaxed), begin)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Connects to whoever listens at `path`.
pub(crate) fn connect(path: &Path) -> io::Result<Socket> {
    let name = fs::read_to_string(path)?;
    if !name.strip_prefix(PREFIX).is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        // As after a power cut. Whether a listener runs is for its lock to say.
        return Err(io::Error::new(ErrorKind::ConnectionRefused, "no pipe is named there"));
    }
    let mut options = File::options();
    // The listener may learn who calls, but cannot act as them.
    options
        .read(true)
        .write(true)
        .custom_flags(FILE_FLAG_OVERLAPPED)
        .security_qos_flags(SECURITY_IDENTIFICATION);
    let began = Instant::now();
    let pipe = loop {
        match options.open(&name) {
            Err(cause) if code(&cause) == ERROR_PIPE_BUSY && began.elapsed() < PATIENCE => {
                // SAFETY: the name ends in NUL.
                unsafe { WaitNamedPipeW(wide(&name)?.as_ptr(), 100) };
            }
            opened => break OwnedHandle::from(opened?),
        }
    };
    if !user::is_ours(&pipe)? {
        return Err(io::Error::new(ErrorKind::ConnectionRefused, "another user has taken the pipe's name"));
    }
    Socket::new(pipe)
}

/// Each connection uses up one instance of the pipe. The next is made before it is handed on, so
/// that the name is never free.
fn instance(name: &[u16], flags: u32) -> io::Result<OwnedHandle> {
    let private = user::private()?;
    let (access, mode) = (PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | flags, PIPE_REJECT_REMOTE_CLIENTS);
    let (most, attributes) = (PIPE_UNLIMITED_INSTANCES, user::attributes(&private));
    // SAFETY: the name ends in NUL, the descriptor outlives the call, and the handle is new.
    unsafe { owned(CreateNamedPipeW(name.as_ptr(), access, mode, most, BUFFER, BUFFER, 0, &attributes)) }
}

/// A new pipe's name and first instance, which `path` now leads to.
fn publish(path: &Path) -> io::Result<(Vec<u16>, OwnedHandle)> {
    let text = format!("{PREFIX}{:032x}", crate::random().map_err(io::Error::other)?);
    let (name, draft) = (wide(&text)?, path.with_extension("draft"));
    let first = instance(&name, FILE_FLAG_FIRST_PIPE_INSTANCE)?;
    fs::write(&draft, text)?;
    super::replace(&draft, path)?;
    Ok((name, first))
}

pub(crate) struct Listener {
    name: Vec<u16>,
    waiting: Mutex<Socket>,
}

/// Listens at `path`, in place of whoever did before.
pub(crate) fn listen(path: &Path) -> io::Result<Listener> {
    let (name, first) = publish(path)?;
    Ok(Listener { name, waiting: Mutex::new(Socket::new(first)?) })
}

impl Listener {
    pub(crate) fn incoming(&self) -> impl Iterator<Item = io::Result<Socket>> {
        std::iter::repeat_with(|| {
            let mut waiting = locked(&self.waiting);
            // SAFETY: `complete` outlasts the system's use of the state.
            match waiting.complete(INFINITE, |pipe, state| unsafe { ConnectNamedPipe(pipe, state) }) {
                // These say that a caller came early, or has even left again.
                Err(cause) if !matches!(code(&cause), ERROR_PIPE_CONNECTED | ERROR_NO_DATA) => Err(cause),
                _ => Ok(std::mem::replace(&mut *waiting, Socket::new(instance(&self.name, 0)?)?)),
            }
        })
    }
}

pub(crate) struct AsyncListener {
    name: Vec<u16>,
    waiting: tokio::sync::Mutex<AsyncSocket>,
}

fn serving(instance: OwnedHandle) -> io::Result<AsyncSocket> {
    // SAFETY: the handle is an overlapped pipe's, and nothing else has it.
    unsafe { AsyncSocket::from_raw_handle(instance.into_raw_handle()) }
}

/// As [`listen`].
pub(crate) fn listen_async(path: &Path) -> io::Result<AsyncListener> {
    let (name, first) = publish(path)?;
    Ok(AsyncListener { name, waiting: serving(first)?.into() })
}

impl AsyncListener {
    /// A caller has no address.
    pub(crate) async fn accept(&self) -> io::Result<(AsyncSocket, ())> {
        let mut waiting = self.waiting.lock().await;
        let connected = waiting.connect().await;
        let taken = std::mem::replace(&mut *waiting, serving(instance(&self.name, 0)?)?);
        connected.map(|()| (taken, ()))
    }
}

fn caller(pipe: &impl AsRawHandle) -> Option<u32> {
    let mut pid = 0;
    // SAFETY: the pipe is open.
    checked(unsafe { GetNamedPipeClientProcessId(pipe.as_raw_handle(), &mut pid) }).ok().map(|()| pid)
}

/// The user and process at the other end. The kernel has let no other user connect.
pub(crate) fn peer(socket: &AsyncSocket) -> io::Result<(u32, Option<u32>)> {
    Ok((user::user(), Some(caller(socket).ok_or_else(io::Error::last_os_error)?)))
}
