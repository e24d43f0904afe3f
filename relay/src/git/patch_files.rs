//! A patch in a file, from which its parts are read.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Mutex;

use tokio::time::{Instant, sleep_until};
use towline_proto::TaskId;
use towline_proto::calls::Diff;
use towline_proto::files::Span;
use towline_proto::transfer::{Commit, RepoFolder};

use crate::locked;
use crate::prelude::*;

/// How long a patch waits for its next part to be read.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub(super) type Subject = (RepoFolder, TaskId, Span);

pub(super) struct Patch {
    pub(super) base: Commit,
    pub(super) commit: Commit,
    /// It has no name, so it goes when it is closed.
    pub(super) file: File,
}

/// The patches that have been read in part, each with when it goes. Git would otherwise make the whole of one again for
/// each part.
#[derive(Clone, Default)]
pub(super) struct Unfinished(Arc<Mutex<Vec<(Subject, Patch, Instant)>>>);

impl Unfinished {
    pub(super) fn take(&self, subject: &Subject) -> Option<Patch> {
        locked(&self.0).extract_if(.., |(its, ..)| its == subject).last().map(|(_, patch, _)| patch)
    }

    pub(super) fn keep(&self, subject: Subject, patch: Patch) {
        let (all, end) = (self.clone(), Instant::now() + KEPT_FOR);
        locked(&self.0).push((subject, patch, end));
        tokio::spawn(async move {
            sleep_until(end).await;
            locked(&all.0).retain(|(.., its)| *its > end);
        });
    }
}

impl Patch {
    /// Whole lines where it can. True if more follows.
    pub(super) fn read(&mut self, offset: u64, most: u64) -> std::io::Result<(Vec<u8>, bool)> {
        let mut part = Vec::new();
        self.file.seek(SeekFrom::Start(offset))?;
        (&self.file).take(most.min(Diff::MOST_BYTES)).read_to_end(&mut part)?;
        let has_more = self.file.stream_position()? < self.file.metadata()?.len();
        if let Some(end) = part.iter().rposition(|byte| *byte == b'\n').filter(|_| has_more) {
            part.truncate(end + 1);
        }
        Ok((part, has_more))
    }
}
