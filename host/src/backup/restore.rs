//! From a backup to a new home.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use serde_json::Value;
use towline_core::{FENCE_KEY, Loss, Tx};
use towline_proto::calls::RestoreReply;
use towline_proto::config::Config;
use towline_proto::store::Batch;
use towline_proto::{Code, Error, Name, Result};
use towline_relay::{Home, checked};
use towline_store::{Embedded, Fault, Fence, Store};

use super::archive::{self, FILE_LEAD, FILES, Header};
use crate::engine::setup;

const BATCH_BYTES: usize = 4 << 20;

/// Makes a host's home in `folder`, which must be missing or empty. `by` is the name there that is
/// told of what the backup did not know.
pub fn restore(file: &Path, folder: &Path, by: Name) -> Result<RestoreReply> {
    let header = archive::read(file, |_, _| Ok(()))?;
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let message = format!("{} is not empty, and a restore never replaces anything", folder.display());
        return Err(Error::new(Code::InvalidHome, message)
            .next("Stop its host and move it away, or set TOWLINE_HOME to a new folder"));
    }
    let failed = || Error::io(format!("cannot make {}", folder.display()));
    let parent = folder.parent().unwrap_or(folder);
    fs::create_dir_all(parent).map_err(failed())?;
    // Made beside its place, so that no command finds half a home.
    let draft = tempfile::Builder::new().prefix(".towline-restore").tempdir_in(parent).map_err(failed())?;
    Home::make_private(draft.path()).and_then(|()| write_files(&header, draft.path())).map_err(failed())?;
    let reply = fill_store(file, Home::open(draft.path())?, by)?;
    _ = fs::remove_dir(folder);
    fs::rename(draft.path(), folder).and_then(|()| towline_relay::sync_path(parent)).map_err(failed())?;
    Ok(RestoreReply { home: folder.display().to_string(), backup_made_at: Some(header.created_at), ..reply })
}

fn write_files(header: &Header, folder: &Path) -> io::Result<()> {
    for (name, bytes) in FILES.into_iter().filter_map(|name| Some((name, header.file(name)?))) {
        let mut private = tempfile::NamedTempFile::new_in(folder)?;
        private.write_all(&bytes)?;
        private.persist(folder.join(name))?.sync_all()?;
    }
    Ok(())
}

fn write_worktree_file(home: &Home, name: &str, json: &[u8]) -> Result<()> {
    let json = serde_json::from_slice::<Value>(json)
        .ok()
        .filter(|it| it.is_object() && Home::is_worktree_file(name));
    let json = json
        .ok_or_else(|| Error::new(Code::InvalidBackup, format!("the backup's file {name:?} is damaged")))?;
    let file = home.path.join(name);
    file.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .map_err(Error::io(format!("cannot make {}", file.display())))?;
    checked::write(&file, &json)
}

fn fill_store(file: &Path, home: Home, by: Name) -> Result<RestoreReply> {
    let mut store = Embedded::open(&home.path)?;
    // Nobody else knows of this store yet.
    let commit = |store: &mut Embedded, batch| {
        store.commit(&Fence::read(store, FENCE_KEY)?, batch).map_err(Fault::into_error)
    };
    let (mut batch, mut bytes, mut records) = (Batch::new(), 0, 0);
    archive::read(file, |key, record| {
        if let Some(name) = key.strip_prefix(FILE_LEAD) {
            return write_worktree_file(&home, name, &record);
        }
        (bytes, records) = (bytes + key.len() + record.len(), records + 1);
        batch.insert(key, Some(record));
        if bytes > BATCH_BYTES {
            bytes = 0;
            commit(&mut store, std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    commit(&mut store, batch)?;

    let setup = setup(&home, &Config::default())?;
    let mut tx = Tx::new(&store);
    let reply = towline_core::begin_epoch(&mut tx, SystemTime::now().into(), setup, by, Loss::Backup)?;
    let batch = tx.finish()?;
    commit(&mut store, batch)?;
    if !home.is_first_host() {
        home.save_hosting(&home.as_host(reply.epoch))?;
    }
    Ok(RestoreReply { records, ..reply })
}
