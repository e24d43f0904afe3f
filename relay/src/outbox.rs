//! The outbox on disk. Its logic is [`towline_proto::link::Uplink`].

mod frames;
mod journal;
mod marks;

use std::path::PathBuf;

use towline_proto::link::Record;
use towline_proto::{Error, Result, Time};

use crate::{Home, damage, os};
pub(crate) use journal::Journal;
pub(crate) use marks::Marks;

pub(crate) const FOLDER: &str = "outbox";
const ENTRIES: &str = "entries";

/// The records of an outbox that is in use.
pub(crate) fn read(home: &Home) -> Result<Vec<Record>> {
    let path = home.path.join(FOLDER).join(ENTRIES);
    journal::read(&path).map_err(Error::io(format!("cannot read {}", path.display())))
}

/// An outbox as a new incarnation finds it.
pub(crate) struct Opened {
    pub(crate) marks: Marks,
    pub(crate) journal: Journal,
    pub(crate) records: Vec<Record>,
    /// Set if the host may lack something that was recorded at this time or later.
    pub(crate) lost_since: Option<Time>,
}

pub(crate) fn open(home: &Home) -> Result<Opened> {
    let folder: PathBuf = home.path.join(FOLDER);
    os::make_private_folder(&folder)
        .and_then(|()| os::sync_folder(&home.path))
        .map_err(Error::io(format_args!("cannot make {}", folder.display())))?;
    let (marks, entries) = (Marks::open(&folder.join("marks.json"))?, folder.join(ENTRIES));
    let is_new = marks.get().incarnation == 0;
    // A new outbox may stand in for one that was lost.
    let mut lost_since = is_new.then(Time::default);
    if !is_new && !entries.exists() {
        let text = "The outbox's file was missing\nAny mail or report that was still queued there is lost.";
        damage::tell(&home.path, text, None);
        lost_since = Some(Time::default());
    }
    let (journal, records) = Journal::open(&entries, |gap| {
        let aside = damage::set_aside(&home.path, "outbox/entries", gap.bytes);
        if let Some(since) = gap.lost_since {
            lost_since = lost_since.or(Some(since));
            aside.inspect(|aside| damage::tell(&home.path, &gap.account(aside), None));
        }
    })?;
    marks.update(|marks| marks.incarnation = marks.incarnation.saturating_add(1))?;
    Ok(Opened { marks, journal, records, lost_since })
}
