//! The outbox on disk. Its logic is [`towline_proto::link::Uplink`].

mod journal;
mod marks;

use std::path::PathBuf;

use towline_proto::link::Record;
use towline_proto::{Error, Result};

use crate::{Home, sys};
pub(crate) use journal::Journal;
pub(crate) use marks::Marks;

pub(crate) const FOLDER: &str = "outbox";
const ENTRIES: &str = "entries";

/// The records of an outbox that is in use.
pub(crate) fn read(home: &Home) -> Result<Vec<Record>> {
    let path = home.path.join(FOLDER).join(ENTRIES);
    journal::read(&path).map_err(Error::io(format!("cannot read {}", path.display())))
}

/// Opens the home's outbox as a new incarnation.
pub(crate) fn open(home: &Home) -> Result<(Marks, Journal, Vec<Record>)> {
    let folder: PathBuf = home.path.join(FOLDER);
    sys::make_private_folder(&folder)
        .and_then(|()| sys::sync_folder(&home.path))
        .map_err(Error::io(format_args!("cannot make {}", folder.display())))?;
    let marks = Marks::open(&folder.join("marks.json"))?;
    let (journal, records) = Journal::open(&folder.join(ENTRIES))?;
    marks.update(|marks| marks.incarnation = marks.incarnation.saturating_add(1))?;
    Ok((marks, journal, records))
}
