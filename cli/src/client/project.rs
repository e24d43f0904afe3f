//! Which repository this process is in. Every call says so, and so git is not run to find out.

use std::fs;
use std::path::{Path, PathBuf};

/// The main checkout of the repository that holds `folder`, or its records if it is bare.
pub(crate) fn of(folder: &Path) -> Option<PathBuf> {
    let top = folder.ancestors().find(|above| towline_relay::is_checkout(above))?;
    Some(shared_records(top).map_or_else(|| top.to_owned(), without_git))
}

/// A linked worktree's `.git` is a file that leads to its own records, and those name the shared ones.
fn shared_records(top: &Path) -> Option<PathBuf> {
    let line = |file: PathBuf| Some(fs::read_to_string(file).ok()?.trim_end().to_owned());
    let own = top.join(line(top.join(".git"))?.strip_prefix("gitdir: ")?);
    towline_relay::real_path(&own.join(line(own.join("commondir"))?)).ok()
}

fn without_git(mut records: PathBuf) -> PathBuf {
    if records.ends_with(".git") {
        records.pop();
    }
    records
}
