//! Making a damaged store anew from its recovery copy.

use std::fs;
use std::io;
use std::time::SystemTime;

use towline_proto::Time;
use towline_proto::store::Batch;
use towline_relay::{damage, sync_path as sync};

use super::folder::Folder;
use super::packs::{Packs, open_sled, sled_batch};
use super::{journal, recovery};

const BATCH_BYTES: usize = 4 << 20;

/// Replaces the store, which nobody has open. False, with the store untouched, unless the copy and what is
/// left of the journal reach the commit `known`.
pub(super) fn rebuild(folder: &Folder, known: u64, cause: &str) -> io::Result<bool> {
    let draft = folder.home.join("store.rebuilt");
    let _ = fs::remove_dir_all(&draft);
    let filled = fill(folder, &draft, known);
    if !matches!(filled, Ok(true)) {
        let _ = fs::remove_dir_all(&draft);
        return filled;
    }
    let aside = damage::place(&folder.home, &format!("store-{}", Time::from(SystemTime::now()).millis()))?;
    let kept = match folder.path.exists() {
        true => fs::rename(&folder.path, &aside)
            .map(|()| format!(" The damaged one is kept as {}.", aside.display()))?,
        false => String::new(),
    };
    fs::rename(&draft, &folder.path).and_then(|()| sync(&folder.home))?;
    let text = format!(
        "The host's store was damaged, and has been rebuilt\nThe cause: {cause}.\n\
         Nothing is lost: the recovery copy had every change.{kept} Check the host's disk."
    );
    damage::tell(&folder.home, &text, None);
    Ok(true)
}

fn fill(folder: &Folder, draft: &std::path::Path, known: u64) -> io::Result<bool> {
    let db = open_sled(draft)?;
    let write = |batch: &Batch, commits| -> io::Result<()> {
        db.apply_batch(sled_batch(&Packs::of(&db), batch, commits)?)?;
        Ok(db.flush().map(drop)?)
    };
    let (mut waiting, mut bytes) = (Batch::new(), 0);
    let reached = recovery::replay(&folder.home, |batch| {
        bytes +=
            batch.iter().map(|(key, record)| key.len() + record.as_ref().map_or(0, Vec::len)).sum::<usize>();
        waiting.extend(batch);
        if bytes > BATCH_BYTES {
            bytes = 0;
            write(&std::mem::take(&mut waiting), 0)?;
        }
        Ok(())
    })?;
    let Some(logged) = reached else { return Ok(false) };
    let (reached, mut rest) = recovery::replay_tail(&folder.home, logged)?;
    // After a power cut, the last commits may be in the journal alone.
    let (reached, last) = journal::replay(&folder.path.join(journal::FILE), reached)?;
    if reached < known {
        return Ok(false);
    }
    rest.extend(last);
    recovery::log_rest(&folder.home, logged, reached, &rest)?;
    waiting.extend(rest);
    write(&waiting, reached)?;
    Folder::write_format(draft)?;
    ["db", "conf", ""].iter().try_for_each(|name| sync(&draft.join(name)))?;
    Ok(true)
}
