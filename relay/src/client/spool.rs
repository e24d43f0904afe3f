//! The caller's side of the spool.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use towline_proto::link::Hello;
use towline_proto::local::{Greeting, Outage, Request, Response};
use towline_proto::{Code, Error, Result, limits};

use super::Hangup;
use super::hangup::read_frame;
use super::starter::{PATIENCE, unavailable};
use crate::spool::{CALL, DRAFT, REPLY, TAKEN, file};
use crate::{Home, os, variables};

/// A sandboxed caller cannot start the relay, so it gives one that is being replaced this long.
const RESTART: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// This process's spool, if it has one in this home.
pub(super) fn folder(home: &Home) -> Option<PathBuf> {
    let folder = PathBuf::from(std::env::var_os(variables::SPOOL)?);
    folder.canonicalize().ok()?.starts_with(home.path.canonicalize().ok()?).then_some(folder)
}

/// Past that of every call in the spool, even if the clock has been set back since.
fn next_age(folder: &Path) -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let age = |entry: fs::DirEntry| u64::from_str_radix(entry.file_name().to_str()?.get(..16)?, 16).ok();
    let ages = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(age);
    ages.map(|age| age.saturating_add(1)).fold(now, u64::max)
}

pub(super) fn request(
    hangup: &Hangup,
    home: &Home,
    folder: &Path,
    request: &Request,
    opening: &[u8],
) -> Result<Response> {
    let id = format!("{:016x}{:08x}", next_age(folder), crate::random()? as u32);
    let path = |stage| folder.join(file(&id, stage));
    let post = || {
        let mut call = File::create_new(path(DRAFT))?;
        os::try_lock(&call)?;
        call.write_all(opening)?;
        fs::rename(path(DRAFT), path(CALL)).map(|()| call)
    };
    let call = post().map_err(|cause: io::Error| {
        let _ = fs::remove_file(path(DRAFT));
        let code = if os::is_denial(&cause) { Code::SocketDenied } else { Code::IoFailed };
        Error::new(code, format!("sockets are denied, and {} cannot be written: {cause}", folder.display()))
            .next("Let the sandbox write to the folder in TOWLINE_SPOOL")
    })?;

    let (outage, request_id) = match request {
        Request::Call(call) => (call.outage, call.request_id.as_str()),
        _ => (Outage::Fail, ""),
    };
    let hold = if let Outage::Hold { ms } = outage { Duration::from_millis(ms) } else { Duration::ZERO };
    let unknown = |what: &str| Error::unknown(format_args!("{} {what}", home.daemon()), request_id);
    let posted = Instant::now();
    let mut last_seen = posted;
    loop {
        if let Ok(mut reply) = File::open(path(REPLY)) {
            // In this order, so that a new relay never finds an answered call without its reply.
            for stage in [TAKEN, REPLY] {
                let _ = fs::remove_file(path(stage));
            }
            let unreadable = |_| unknown("gave an answer that this version cannot read");
            read_frame::<Hello<Greeting>>(&mut reply, limits::HELLO)
                .map_err(unreadable)?
                .open(home.daemon())?;
            return read_frame(&mut reply, limits::FRAME).map_err(unreadable);
        }
        hangup.check()?;
        if home.is_held() {
            last_seen = Instant::now();
        }
        let untaken = path(CALL).exists();
        // The relay writes the reply before it removes the call, so this order misses neither.
        if !untaken && !path(TAKEN).exists() && !path(REPLY).exists() {
            return Err(unknown("dropped the call"));
        }
        let gone = last_seen.elapsed() > RESTART;
        let ignored = untaken && (gone || posted.elapsed() > PATIENCE);
        if outage == Outage::Queue
            && (if ignored { fs::rename(path(CALL), path(TAKEN)).is_ok() } else { gone })
        {
            let synced = call.sync_all().and_then(|()| os::sync_folder(folder));
            return synced
                .map(|()| Response::Queued)
                .map_err(|_| unknown("is down, and the spool's disk fails"));
        }
        if outage != Outage::Queue
            && ignored
            && posted.elapsed() >= hold
            && fs::remove_file(path(CALL)).is_ok()
        {
            return Err(unavailable(home, "does not read its spool, and a sandbox cannot start it"));
        }
        if gone && !untaken {
            return Err(unknown("went away before it answered"));
        }
        std::thread::sleep((posted.elapsed() / 8).clamp(Duration::from_micros(300), LONGEST_PAUSE));
    }
}
