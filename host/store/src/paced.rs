//! Writing a large file beside the store's commits.

use std::fs::File;
use std::io::{self, BufWriter, Write};

const STEP: usize = 512 << 10;

/// Syncs as it goes, since a commit's sync waits for all that the disk was given before it.
pub struct Paced<'a>(&'a File);

impl<'a> Paced<'a> {
    pub fn writer(file: &'a File) -> BufWriter<Self> {
        BufWriter::with_capacity(STEP, Self(file))
    }
}

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).and_then(|count| self.0.sync_data().map(|()| count))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
