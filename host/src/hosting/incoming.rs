//! A copy of the record on its way into a home. It lies in `incoming/`, and nothing serves it until the home's own
//! note names it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use towline_proto::{Code, Error, Result};
use towline_relay::{Home, sync_path, versioned};
use towline_store::Embedded;

use super::copying::Filling;
use super::files;
use super::protocol::Files;
use crate::engine::blocking;

const FOLDER: &str = "incoming";
/// Written last into a copy's folder.
const WHOLE: &str = "whole";

pub(super) struct Incoming {
    pub(super) id: String,
    folder: PathBuf,
    pub(super) store: Filling<Embedded>,
}

pub(super) fn fresh_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// An id comes over a link, and becomes a folder's name.
fn folder(home: &Home, id: &str) -> Result<PathBuf> {
    let is_id = id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id
        .then(|| home.path.join(FOLDER).join(id))
        .ok_or_else(|| Error::invalid("that is not the id of a copy"))
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

impl Incoming {
    pub(super) async fn begin(home: &Home, id: String) -> Result<Self> {
        let (folder, all) = (folder(home, &id)?, home.path.join(FOLDER));
        blocking(move || {
            remove(&all)
                .and_then(|()| fs::create_dir_all(&folder))
                .map_err(Error::io(format!("cannot make {}", folder.display())))?;
            Ok(Self { id, store: Filling::new(Embedded::open(&folder)?), folder })
        })
        .await
    }

    /// Sees that it opens again, since the old host is about to rely on that.
    pub(super) async fn finish(self, files: Files) -> Result<()> {
        let Self { folder, store, .. } = self;
        store.close().await?;
        blocking(move || {
            drop(Embedded::open(&folder)?);
            files::write(&folder, &files)?;
            versioned::replace(&folder.join(WHOLE), b"")?;
            folder.ancestors().take(3).try_for_each(sync_path).map_err(Error::io("cannot sync the copy"))
        })
        .await
    }
}

pub(super) fn discard(home: &Home, id: &str) -> Result<()> {
    remove(&folder(home, id)?).map_err(Error::io("cannot delete the copy"))?;
    _ = fs::remove_dir(home.path.join(FOLDER));
    Ok(())
}

pub(super) fn require_whole(home: &Home, id: &str) -> Result<()> {
    if folder(home, id)?.join(WHOLE).exists() {
        return Ok(());
    }
    Err(Error::new(Code::StoreFailed, format!("{} was made the host, but its copy of the record is gone", home.name))
        .next("The last host still has the record: stop it, and delete hosting.json and hosting.json.copy in its home"))
}

/// Makes a whole copy the home's store. After a kill, a repeat goes on where this left off.
pub(crate) fn install(home: &Home, id: &str) -> Result<()> {
    let from = folder(home, id)?;
    if !from.join(WHOLE).exists() {
        return Ok(());
    }
    files::install(home, &files::read(&from)?)?;
    let moved = || {
        for name in Embedded::FILES.into_iter().filter(|name| from.join(name).exists()) {
            remove(&home.path.join(name))?;
            fs::rename(from.join(name), home.path.join(name))?;
        }
        sync_path(&home.path)?;
        fs::remove_file(from.join(WHOLE))?;
        sync_path(&from)?;
        remove(&home.path.join(FOLDER))
    };
    moved().map_err(Error::io(format_args!("cannot move the store out of {}", from.display())))
}

/// Deletes a store that another has replaced, once that one has served. Its mark stays, so that no empty store is ever
/// made in its place.
pub(crate) fn remove_replaced(home: &Home) -> Result<()> {
    let [store, recovery, _mark] = Embedded::FILES;
    [store, recovery]
        .iter()
        .try_for_each(|name| remove(&home.path.join(name)))
        .map_err(Error::io("cannot delete the old store"))
}
