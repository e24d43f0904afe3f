//! The files around sled's own, and what is checked before sled may touch any.
//!
//! sled takes a damaged log for one that ends early, erases the rest and reports nothing. So a mark
//! outside its folder counts the commits, and a spare copy undoes an opening that falls short of it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use towline_proto::{Code, Error, Result, Time};
use towline_relay::{damage, sync_path as sync};

use crate::mark::Mark;

/// The folder of the recovery copy, in the home.
pub(super) const RECOVERY: &str = "recovery";
/// Version 1 has no compressed entries, and so is read as it is.
const VERSION: u32 = 2;
const FORMAT_LEAD: &str = "towline-store ";
/// A larger store is opened without a spare copy, which would hold up every start.
const LARGEST_SPARE: u64 = 512 << 20;
/// The same, for one that can be rebuilt from its recovery copy.
const LARGEST_SPARE_BESIDE_A_COPY: u64 = 64 << 20;
/// The free space that opening takes, and that a full disk must regain.
pub(super) const ROOM_TO_OPEN: u64 = 16 << 20;

pub(super) struct Folder {
    pub(super) home: PathBuf,
    pub(super) path: PathBuf,
    mark: PathBuf,
}

impl Folder {
    pub(super) fn of(home: &Path) -> Self {
        Self { home: home.to_owned(), path: home.join("store"), mark: home.join("store.mark") }
    }

    /// How many commits the store is known to have had. None if it has no mark, as a new one has none.
    pub(super) fn known(&self) -> Result<Option<u64>> {
        let Some(text) = self.text_of(&self.mark)? else { return Ok(None) };
        let commits = Mark::parse(&text);
        if commits.is_none() {
            damage::set_aside(&self.home, "store.mark", text.as_bytes());
        }
        Ok(Some(commits.unwrap_or(0)))
    }

    /// What is wrong with the store's files, as far as can be told without sled. Changes nothing unless
    /// the store is new.
    pub(super) fn inspect(&self, is_marked: bool) -> Result<Option<String>> {
        let format = self.path.join("format");
        match self.text_of(&format)?.map(|text| number_after(FORMAT_LEAD, &text)) {
            Some(Some(version)) if version > VERSION.into() => {
                let message = format!(
                    "the store in {} has format {version}, and this Towline reads up to {VERSION}; it is untouched",
                    self.path.display()
                );
                return Err(Error::new(Code::VersionMismatch, message).next("Upgrade Towline").next(
                    format!(
                        "If no newer Towline has used it, that number is damaged: delete {}",
                        format.display()
                    ),
                ));
            }
            Some(None) => return Ok(Some(format!("{} is garbled", format.display()))),
            None if !is_marked => {
                let made = fs::create_dir_all(&self.path).and_then(|()| Self::write_format(&self.path));
                made.map_err(|cause| self.failed("make", cause))?;
            }
            _ => {}
        }
        let missing =
            ["db", "conf", "format"].into_iter().find(|name| is_marked && !self.path.join(name).exists());
        Ok(missing.map(|name| format!("its file `{name}` is missing")))
    }

    pub(super) fn write_format(store: &Path) -> io::Result<()> {
        place(&store.join("format"), format!("{FORMAT_LEAD}{VERSION}\n"))
    }

    /// Due before the first write to a store of an earlier version.
    pub(super) fn renew_format(&self) -> io::Result<()> {
        let version = number_after(FORMAT_LEAD, &fs::read_to_string(self.path.join("format"))?);
        if version == Some(VERSION.into()) { Ok(()) } else { Self::write_format(&self.path) }
    }

    fn text_of(&self, file: &Path) -> Result<Option<String>> {
        match fs::read(file) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            read => {
                Ok(Some(String::from_utf8_lossy(&read.map_err(|cause| self.failed("read", cause))?).into()))
            }
        }
    }

    /// A store with no mark may be another than the one that the recovery copy follows.
    pub(super) fn set_recovery_aside(&self) -> io::Result<()> {
        let copy = self.home.join(RECOVERY);
        let name = format!("recovery-{}", Time::from(SystemTime::now()).millis());
        if copy.exists() { fs::rename(copy, damage::place(&self.home, &name)?) } else { Ok(()) }
    }

    pub(super) fn check_room(&self, needed: u64) -> Result<()> {
        // A file system that cannot say is left to fail the write itself.
        let free = fs2::available_space(&self.home).unwrap_or(u64::MAX);
        if free >= needed {
            return Ok(());
        }
        let message =
            format!("the disk that holds {} is full: {} KiB are free", self.path.display(), free >> 10);
        let wanted = needed.max(ROOM_TO_OPEN).div_ceil(1 << 20);
        Err(Error::new(Code::StoreFailed, message)
            .next(format!("Free at least {wanted} MiB on the host's disk")))
    }

    /// Copies the store's files, if they are small enough and fit.
    pub(super) fn make_spare(&self, has_recovery_copy: bool) -> Option<Spare> {
        let spare = Spare { path: self.home.join("store.spare"), of: self.path.clone() };
        _ = fs::remove_dir_all(&spare.path);
        let size = fs::metadata(self.path.join("db")).ok()?.len();
        let largest = if has_recovery_copy { LARGEST_SPARE_BESIDE_A_COPY } else { LARGEST_SPARE };
        if size > largest || self.check_room(size + ROOM_TO_OPEN).is_err() {
            return None;
        }
        fs::create_dir(&spare.path).ok()?;
        for name in files_in(&self.path).ok()? {
            fs::copy(self.path.join(&name), spare.path.join(&name)).ok()?;
        }
        Some(spare)
    }

    /// sled would take a snapshot that a crash left half written for its newest, and never open again.
    pub(super) fn clear_unfinished_snapshots(&self) -> io::Result<()> {
        let names = files_in(&self.path)?;
        let mut unfinished =
            names.iter().filter(|name| name.extension().is_some_and(|end| end == "generating"));
        unfinished.try_for_each(|name| fs::remove_file(self.path.join(name)))
    }

    /// Puts on disk what opening made or found, which after a kill may be in the page cache alone.
    pub(super) fn settle(&self, commits: u64) -> io::Result<Mark> {
        for path in [self.path.join("db"), self.path.join("conf"), self.path.clone(), self.home.clone()] {
            sync(&path)?;
        }
        if !self.mark.exists() {
            place(&self.mark, Mark::text(commits))?;
        }
        let mut mark = File::options().write(true).open(&self.mark).map(Mark)?;
        mark.set(commits).and_then(|()| mark.0.set_len(Mark::text(commits).len() as u64)).map(|()| mark)
    }

    pub(super) fn failed(&self, verb: &str, cause: impl std::fmt::Display) -> Error {
        Error::new(Code::StoreFailed, format!("cannot {verb} the store in {}: {cause}", self.path.display()))
    }

    pub(super) fn damaged(&self, cause: impl std::fmt::Display, untouched: bool) -> Error {
        let (home, mark) = (self.home.display(), self.mark.display());
        self.failed("open", format_args!("{cause}{}", if untouched { "; it is untouched" } else { "" }))
            .next(format!("Move {home} away, then restore a backup, such as one in its backups folder: towline host restore FILE"))
            .next(format!(
                "Or delete {mark} to go on with what can be read; to start empty, also move the store away"
            ))
    }
}

fn number_after(lead: &str, text: &str) -> Option<u64> {
    text.strip_prefix(lead)?.lines().next()?.parse().ok()
}

/// The store's files as they were before sled saw them. Deleted when dropped.
pub(super) struct Spare {
    path: PathBuf,
    of: PathBuf,
}

impl Spare {
    pub(super) fn put_back(self) -> io::Result<()> {
        let kept = files_in(&self.path)?;
        for name in &kept {
            sync(&self.path.join(name))?;
            fs::rename(self.path.join(name), self.of.join(name))?;
        }
        for name in files_in(&self.of)?.iter().filter(|name| !kept.contains(name)) {
            fs::remove_file(self.of.join(name))?;
        }
        sync(&self.of)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.path);
    }
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().filter(|entry| entry.path().is_file()).map(|entry| entry.file_name().into()).collect())
}

/// Makes a file that is either whole or absent after a power cut.
pub(super) fn place(file: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let draft = file.with_extension("new");
    fs::write(&draft, contents)?;
    sync(&draft)?;
    fs::rename(&draft, file)?;
    file.parent().map_or(Ok(()), sync)
}
