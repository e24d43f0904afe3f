//! `towline relay attach`: the far end of the host's link, joined to the relay's daemon.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use towline_proto::link::Hello;
use towline_proto::local::Request;
use towline_proto::{Code, Error, Result, Time, codec};

use crate::client::starter::{Starter, unavailable};
use crate::{Home, client, launch, os, outbox};

/// What belongs to one machine id.
const RECORDS: [&str; 3] = [outbox::FOLDER, "launches", "actors"];
const STOPPING: Duration = Duration::from_secs(15);
/// How long what the daemon said last may take to leave, on a link that may be half-open.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Makes `wanted` if need be, and gives the home that is in its folder, if it is the same host's.
pub(crate) fn prepare(wanted: &Home) -> Result<Home> {
    let foreign_binaries = fs::read_dir(wanted.path.join("bin"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .any(|name| !name.contains("towline") && !name.starts_with(".upload.") && name != "installed");
    // A purge deletes the whole home, so it is never made around somebody's own `bin`.
    let home = wanted.make(if foreign_binaries { &[] } else { &["bin"] })?;
    if home.host == wanted.host && !home.is_first_host() && home.name == wanted.name {
        return Ok(home);
    }
    let owner =
        format!("{} of {}", if home.is_first_host() { "the host" } else { home.name.as_str() }, home.host);
    Err(Error::new(Code::InvalidHome, format!("{} is the home of {owner}", home.path.display()))
        .next("Give this machine a folder of its own with --remote-home"))
}

/// A connection to the link socket of a daemon of this binary, for this machine.
pub(crate) fn connect(wanted: &Home) -> Result<os::Socket> {
    let home = prepare(wanted)?;
    if home.machine != wanted.machine {
        end_daemon(&home)?;
        set_records_aside(&home, wanted)?;
    } else if home.is_held() && home.holder_is_another_binary() {
        end_daemon(&home)?;
    }
    reach(wanted, &home.link_socket())
}

/// A connection on which another machine can ask this one to be its host. It never makes a home.
pub(crate) fn approach(wanted: &Home) -> Result<os::Socket> {
    let home = Home::open(&wanted.path)?;
    if home != *wanted {
        return Err(Error::new(
            Code::InvalidHome,
            format!("{} is another machine's home", home.path.display()),
        ));
    }
    if home.is_held() && home.holder_is_another_binary() {
        end_daemon(&home)?;
    }
    let opening = [codec::encode(&Hello::new(Ok(&())))?, codec::encode(&Request::Approach)?].concat();
    let mut socket = reach(&home, &home.socket())?;
    socket
        .write_all(&opening)
        .map(|()| socket)
        .map_err(|cause| unavailable(&home, &format!("went away: {cause}")))
}

fn reach(home: &Home, socket: &Path) -> Result<os::Socket> {
    let mut starter = Starter::new(home, None);
    loop {
        match os::connect(socket) {
            Ok(socket) => return Ok(socket),
            Err(cause) if client::is_absence(&cause) => starter.nudge()?,
            Err(cause) => return Err(unavailable(home, &format!("cannot be reached: {cause}"))),
        }
    }
}

/// By a signal, which every version understands. Keepers and the outbox outlast even a kill.
fn end_daemon(home: &Home) -> Result<()> {
    // A daemon whose socket answers is on this computer, so its pid means something here.
    let Some(pid) = home.holder().filter(|_| os::connect(&home.socket()).is_ok()) else { return Ok(()) };
    os::terminate(pid);
    let since = Instant::now();
    while home.holder() == Some(pid) {
        if since.elapsed() > STOPPING {
            os::kill(pid);
            return client::await_exit(home, pid);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// The machine was removed and added again. The new one inherits nothing, and only secrets are deleted.
fn set_records_aside(old: &Home, wanted: &Home) -> Result<()> {
    let _lock = old.lock()?;
    launch::delete_all_secrets(&old.path);
    let aside = old.path.join("earlier").join(Time::from(SystemTime::now()).millis().to_string());
    let set_aside = || {
        fs::create_dir_all(&aside)?;
        for name in RECORDS.into_iter().filter(|name| old.path.join(name).exists()) {
            fs::rename(old.path.join(name), aside.join(name))?;
        }
        os::sync_folder(&old.path)?;
        wanted.rewrite_identity()
    };
    set_aside().map_err(Error::io(format_args!("cannot move old records to {}", aside.display())))
}

/// Copies stdin to the socket and the socket to stdout, and returns when either ends.
pub(crate) fn bridge(socket: os::Socket) -> io::Result<()> {
    let (mut from, mut to) = (socket.try_clone()?, socket);
    thread::Builder::new().spawn(move || {
        let _ = each_chunk(io::stdin().lock(), |chunk| to.write_all(chunk));
        to.shutdown(Shutdown::Both)
    })?;
    // Stdout may block for ever on a half-open link, so the thread that must notice the daemon
    // leaving never writes to it. The daemon's windows bound what piles up between the two.
    let (chunks, to_write) = mpsc::channel::<Vec<u8>>();
    let (writing, written) = mpsc::channel::<()>();
    let closer = from.try_clone()?;
    thread::Builder::new().spawn(move || {
        let mut stdout = io::stdout().lock();
        let _ = to_write.iter().try_for_each(|chunk| stdout.write_all(&chunk).and_then(|()| stdout.flush()));
        drop(writing);
        closer.shutdown(Shutdown::Both)
    })?;
    let _ = each_chunk(&mut from, move |chunk| chunks.send(chunk.to_vec()).map_err(io::Error::other));
    let _ = written.recv_timeout(LAST_WORDS);
    Ok(())
}

/// Hands on each read as it comes, so that no frame waits in a buffer.
fn each_chunk(mut from: impl Read, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => take(&buffer[..count])?,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}
