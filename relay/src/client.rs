//! The CLI's end of the local protocol. Blocking: no runtime starts for a call.

pub(super) mod hangup;
mod pool;
mod spool;
pub(crate) mod starter;

use std::io::{self, BufReader, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use towline_proto::link::{Hello, Note};
use towline_proto::local::{Greeting, Request, Response};
use towline_proto::{Code, Error, Result, codec, limits};

pub use self::hangup::Hangup;
use self::starter::{PATIENCE, Starter, unavailable};
use crate::{Home, os};

/// Whether to start the host or relay if it is down.
#[derive(Clone, Copy, PartialEq)]
pub enum IfDown {
    Start,
    /// Gives `runtime_unavailable`.
    Fail,
}

/// Makes one request, by socket or else by spool, and gives its last response. `on_note` returns
/// what was typed at a prompt.
pub fn request(
    home: &Home,
    request: &Request,
    if_down: IfDown,
    on_note: &mut dyn FnMut(Note) -> Option<String>,
) -> Result<Response> {
    request_until(&Hangup::default(), home, request, if_down, on_note)
}

/// As [`request`], giving up at `hangup`.
pub fn request_until(
    hangup: &Hangup,
    home: &Home,
    request: &Request,
    if_down: IfDown,
    on_note: &mut dyn FnMut(Note) -> Option<String>,
) -> Result<Response> {
    let mut opening = codec::encode(&Hello::new(Ok(&())))?;
    opening.extend(codec::encode(request)?);
    let (path, mut starter) = (home.socket(), None);
    loop {
        hangup.check()?;
        let kept = pool::take(&path);
        let is_kept = kept.is_some();
        match kept.map_or_else(|| os::connect(&path).map(Arc::new), Ok) {
            Ok(socket) => {
                let converse = |socket: &_| converse(home, socket, request, &opening, on_note);
                match hangup.during(&socket, converse)? {
                    Some(response) => {
                        if matches!(request, Request::Call(_)) {
                            pool::keep(path, socket);
                        }
                        return Ok(response);
                    }
                    None if is_kept => continue,
                    None => {}
                }
            }
            Err(cause) if os::is_denial(&cause) => {
                let folder = spool::folder(home).ok_or_else(|| denied(home, &cause))?;
                return spool::request(hangup, home, &folder, request, &opening);
            }
            Err(cause) if is_absence(&cause) => {}
            Err(cause) => return Err(unavailable(home, &format!("cannot be reached: {cause}"))),
        }
        if if_down == IfDown::Fail {
            let message = format!("{} of {} is not running", home.daemon(), home.path.display());
            return Err(Error::new(Code::RuntimeUnavailable, message).next("towline host start"));
        }
        starter.get_or_insert_with(|| Starter::new(home, starter::usual_binary(home))).nudge()?;
    }
}

/// Ends the host or relay and waits until it has let go of its home. Gives its pid if it ran.
pub fn stop(home: &Home, all: bool) -> Result<Option<u32>> {
    let pid = home.holder();
    match request(home, &Request::Stop { all }, IfDown::Fail, &mut |_| None) {
        Ok(Response::Done(Err(refusal))) => return Err(refusal.parse()?),
        Err(error) if error.code != Code::RuntimeUnavailable => return Err(error),
        _ => home.stay_stopped(),
    }
    pid.map(|pid| await_exit(home, pid).map(|()| pid)).transpose()
}

/// Waits until the daemon `pid` no longer has the home.
pub fn await_exit(home: &Home, pid: u32) -> Result<()> {
    let since = Instant::now();
    while home.holder() == Some(pid) {
        if since.elapsed() > PATIENCE {
            return Err(unavailable(home, &format!("does not stop; it is pid {pid}")));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

pub(crate) fn is_absence(cause: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    matches!(cause.kind(), NotFound | ConnectionRefused | ConnectionReset)
}

fn denied(home: &Home, cause: &io::Error) -> Error {
    let message = format!("this process may not connect to {}: {cause}", home.socket().display());
    Error::new(Code::SocketDenied, message)
        .next("Allow that socket in the sandbox, or let a worker write to the folder in TOWLINE_SPOOL")
}

/// None if the daemon went away without a greeting. It greets before it acts, so nothing happened.
fn converse(
    home: &Home,
    mut socket: &os::Socket,
    request: &Request,
    opening: &[u8],
    on_note: &mut dyn FnMut(Note) -> Option<String>,
) -> Result<Option<Response>> {
    let lost = |cause: io::Error| {
        let what = match cause.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "does not answer",
            io::ErrorKind::InvalidData => "gave an answer that this version cannot read",
            _ => "went away before it answered",
        };
        match request {
            Request::Call(call) => Error::unknown(format_args!("{} {what}", home.daemon()), &call.request_id),
            _ => unavailable(home, what),
        }
    };
    let _ = socket.set_read_timeout(Some(PATIENCE));
    let _ = socket.set_write_timeout(Some(PATIENCE));
    // A daemon that refuses early closes the socket, and its reason is there to read.
    let _ = socket.write_all(opening);
    let mut reader = BufReader::new(socket);
    let hello: Hello<Greeting> = match hangup::read_frame(&mut reader, limits::HELLO) {
        Err(cause) if is_absence(&cause) || cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read.map_err(lost)?,
    };
    hello.open(home.daemon())?;
    let _ = socket.set_read_timeout(None);
    loop {
        let note = match hangup::read_frame(&mut reader, limits::FRAME).map_err(lost)? {
            Response::Note(note) => note,
            last => return Ok(Some(last)),
        };
        // A note of a newer kind is only something that is not shown.
        let Ok(note) = note.parse() else { continue };
        let is_prompt = matches!(note, Note::Prompt { .. });
        match on_note(note) {
            Some(text) => socket.write_all(&codec::encode(&Request::Typed(text))?).map_err(lost)?,
            None if is_prompt => return Err(Error::new(Code::LoginFailed, "a prompt was not answered")),
            None => {}
        }
    }
}
