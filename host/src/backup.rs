//! Looking after a host: backups, restores and checks, all away from the engine's thread.

mod archive;
mod restore;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use towline_core::{Input, SnapshotJob, Ticket, Tx};
use towline_proto::store::Source;
use towline_proto::{Error, Result, Time};
use towline_relay::Home;
use towline_store::Snapshot;

pub use self::restore::restore;
use crate::engine::Engine;

pub(crate) const OWN_BACKUPS: &str = "backups";
const EXTENSION: &str = "towline-backup";

/// Starts the core's upkeep now and then, for as long as the host runs.
pub(crate) async fn keep_up(home: &Home, engine: &Engine) {
    /// Even the first one waits, so that a host that is started for one call does nothing else.
    const PERIOD: Duration = Duration::from_secs(60);
    loop {
        tokio::time::sleep(PERIOD.min(home.config().unwrap_or_default().backups.every())).await;
        engine.submit(Input::Upkeep);
    }
}

pub(crate) fn begin(home: Home, engine: Engine, ticket: Option<Ticket>, job: SnapshotJob, store: Snapshot) {
    tokio::task::spawn_blocking(move || {
        let result = carry_out(&home, job, &*store);
        match (ticket, result) {
            (Some(ticket), result) => engine.submit(Input::JobDone { ticket, result }),
            (None, Err(error)) => tracing::error!("the host's own backup failed: {error}"),
            (None, Ok(_)) => {}
        }
    });
}

fn carry_out(home: &Home, job: SnapshotJob, store: &dyn Source) -> Result<Value> {
    match job {
        SnapshotJob::Backup { file } => {
            archive::write(home, store, Path::new(&file)).map(|written| json!(written))
        }
        SnapshotJob::Verify => towline_core::verify(&Tx::new(store)).map(|findings| json!(findings)),
        SnapshotJob::Rotate { keep, every } => rotate(home, store, keep, every).map(|()| Value::Null),
    }
}

/// Writes a backup if the newest is older than `every`, and only then removes the oldest.
fn rotate(home: &Home, store: &dyn Source, keep: usize, every: Duration) -> Result<()> {
    let folder = home.path.join(OWN_BACKUPS);
    let failed = || Error::io(format!("cannot use {}", folder.display()));
    fs::create_dir_all(&folder).map_err(failed())?;
    let files = fs::read_dir(&folder).map_err(failed())?.flatten().map(|entry| entry.path());
    let mut kept: Vec<PathBuf> =
        files.filter(|file| file.extension().is_some_and(|end| end == EXTENSION)).collect();
    kept.sort();
    let age = |file: &PathBuf| fs::metadata(file).and_then(|file| file.modified()).ok()?.elapsed().ok();
    if kept.last().and_then(age).is_some_and(|age| age < every) {
        return Ok(());
    }
    let name = Time::from(SystemTime::now()).to_string().replace(':', "-");
    archive::write(home, store, &folder.join(format!("{name}.{EXTENSION}")))?;
    kept.iter().take((kept.len() + 1).saturating_sub(keep)).try_for_each(fs::remove_file).map_err(failed())
}
