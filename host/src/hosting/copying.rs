//! Copying the record while it is in use. The host pauses only for the last few changes.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use tokio::sync::mpsc;
use towline_core::FENCE_KEY;
use towline_proto::store::{Batch, Direction};
use towline_proto::{Error, Result};
use towline_store::{Fault, Fence, Snapshot, Store};

use crate::engine::{Engine, Pause, blocking};

const BATCH_BYTES: usize = 4 << 20;
/// Changes are sent without a pause until there are no more than this, or they have been sent so often.
const FEW_BYTES: usize = 256 << 10;
const MOST_ROUNDS: usize = 8;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

fn size((key, record): (&String, &Option<Vec<u8>>)) -> usize {
    key.len() + record.as_ref().map_or(0, Vec::len)
}

/// Gives `put` every record, and then every change. The engine commits nothing more while the result lives.
pub(super) async fn copy<F: Future<Output = Result<()>>>(
    engine: &Engine,
    progress: impl Fn(usize),
    put: impl Fn(Batch) -> F,
) -> Result<(Pause, Batch)> {
    let (tracking, snapshot) = engine.track().await?;
    let (sender, mut batches) = mpsc::channel(2);
    let (reading, mut copied) = (tokio::task::spawn_blocking(move || read(&snapshot, &sender)), 0);
    let mut told_at = Instant::now();
    while let Some(batch) = batches.recv().await {
        copied += batch.len();
        put(batch).await?;
        if told_at.elapsed() >= PROGRESS_EVERY {
            told_at = Instant::now();
            progress(copied);
        }
    }
    reading.await.map_err(Error::io("cannot read the store"))??;
    for _ in 0..MOST_ROUNDS {
        let (mut batch, mut bytes, mut all) = (Batch::new(), 0, 0);
        for (key, record) in tracking.changes().await? {
            bytes += size((&key, &record));
            batch.insert(key, record);
            if bytes > BATCH_BYTES {
                all += std::mem::take(&mut bytes);
                put(std::mem::take(&mut batch)).await?;
            }
        }
        put(batch).await?;
        if all + bytes <= FEW_BYTES {
            break;
        }
    }
    tracking.pause().await
}

fn read(snapshot: &Snapshot, batches: &mpsc::Sender<Batch>) -> Result<()> {
    let (mut after, mut batch, mut bytes) = (String::new(), Batch::new(), 0);
    loop {
        // Short reads, since commits wait for each.
        let some = snapshot.range(&after, char::MAX.encode_utf8(&mut [0; 4]), Direction::Ascending, 256);
        let some = some.map_err(Error::io("cannot read the store"))?;
        let last = some.last().map(|(key, _)| key.clone());
        bytes += some.iter().map(|(key, record)| key.len() + record.len()).sum::<usize>();
        batch.extend(some.into_iter().map(|(key, record)| (key, Some(record))));
        if last.is_none() || bytes > BATCH_BYTES {
            bytes = 0;
            batches.blocking_send(std::mem::take(&mut batch)).map_err(Error::io("the copy was given up"))?;
        }
        let Some(last) = last else { return Ok(()) };
        after = last;
    }
}

/// For a link. The format has a checksum.
pub(super) fn pack(batch: Batch) -> Result<Vec<u8>> {
    let mut texts = BTreeMap::new();
    for (key, record) in batch {
        let text = record.map(String::from_utf8).transpose();
        let damaged =
            |cause| Error::io(format!("the record {key} is damaged"))(cause).next("towline host verify");
        texts.insert(key.clone(), text.map_err(damaged)?);
    }
    let (json, mut packed) = (serde_json::to_vec(&texts).expect("keys are strings"), Vec::new());
    GzEncoder::new(&*json, Compression::fast())
        .read_to_end(&mut packed)
        .map_err(Error::io("cannot pack records"))?;
    Ok(packed)
}

pub(super) fn unpack(packed: &[u8]) -> Result<Batch> {
    let mut json = Vec::new();
    GzDecoder::new(packed)
        .read_to_end(&mut json)
        .map_err(Error::io("the records were damaged on the way"))?;
    let texts: BTreeMap<String, Option<String>> =
        serde_json::from_slice(&json).map_err(Error::io("cannot read the records"))?;
    Ok(texts.into_iter().map(|(key, text)| (key, text.map(String::into_bytes))).collect())
}

/// A store that nobody else knows of yet.
pub(super) struct Filling<S>(Arc<Mutex<S>>);

impl<S: Store + Send + 'static> Filling<S> {
    pub(super) fn new(store: S) -> Self {
        Self(Arc::new(Mutex::new(store)))
    }

    pub(super) async fn put(&self, batch: Batch) -> Result<()> {
        let store = self.0.clone();
        blocking(move || {
            let mut store = store.lock().unwrap_or_else(PoisonError::into_inner);
            let fence = Fence::read(&*store, FENCE_KEY)?;
            store.commit(&fence, batch).map_err(Fault::into_error)
        })
        .await
    }

    pub(super) async fn close(self) -> Result<()> {
        blocking(move || {
            drop(self);
            Ok(())
        })
        .await
    }
}
