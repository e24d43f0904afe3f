//! A count of commits that is kept apart from its store, and so shows when that has lost some.

use std::fs::File;
use std::io::{self, Seek, Write};

const LEAD: &str = "towline-store-mark 1 ";

/// It is written after each commit and never synced, so it can lag but not lead.
pub(crate) struct Mark(pub(crate) File);

impl Mark {
    pub(crate) fn set(&mut self, commits: u64) -> io::Result<()> {
        self.0.rewind()?;
        self.0.write_all(Self::text(commits).as_bytes())
    }

    pub(crate) fn text(commits: u64) -> String {
        format!("{LEAD}{commits:020}\n{:08x}\n", crc32fast::hash(&commits.to_be_bytes()))
    }

    /// None if it is damaged. Version 1 wrote no checksum.
    pub(crate) fn parse(text: &str) -> Option<u64> {
        let commits = text.strip_prefix(LEAD)?.lines().next()?.parse().ok()?;
        (text == Self::text(commits) || text.lines().count() == 1).then_some(commits)
    }
}
