//! Following a file of JSON lines that an agent keeps of its conversation.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use crate::prelude::*;

/// No agent promises the form of its files, so what cannot be read is no error.
pub(crate) struct Tail {
    path: PathBuf,
    read: u64,
}

impl Tail {
    pub(crate) fn from_start(path: PathBuf) -> Self {
        Self { path, read: 0 }
    }

    pub(crate) fn from_end(path: PathBuf) -> Self {
        Self { read: path.metadata().map_or(0, |file| file.len()), path }
    }

    /// Gives `each` the whole lines that are new.
    pub(crate) fn read_on(&mut self, mut each: impl FnMut(&Value)) {
        // Opening a pipe would wait for ever.
        let file = Some(&self.path).filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
        let Some(mut file) = file.map(BufReader::new) else { return };
        let mut line = Vec::new();
        let is_there = file.seek(SeekFrom::Start(self.read)).is_ok();
        while is_there && file.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.read += line.len() as u64;
            each(&serde_json::from_slice(&line).unwrap_or_default());
            line.clear();
        }
    }
}
