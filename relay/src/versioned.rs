//! Small JSON files that start with their format's version.

use std::io::{self, Write};

use serde::de::DeserializeOwned;

use crate::os;
use crate::prelude::*;

pub(crate) fn parse<T: DeserializeOwned>(file: &Path, bytes: &[u8], ours: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }

    let damaged = |cause| Error::new(Code::InvalidHome, format!("{} is damaged: {cause}", file.display()));
    let Head { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    check(file, version, ours)?;
    serde_json::from_slice(bytes).map_err(damaged)
}

pub(crate) fn check(file: &Path, version: u32, ours: u32) -> Result<()> {
    if version <= ours {
        return Ok(());
    }
    let message = format!("{} has format {version}, and this Towline reads up to {ours}", file.display());
    Err(Error::new(Code::VersionMismatch, message).next("Upgrade Towline"))
}

/// None if there is no such file.
pub fn bytes(file: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::io(format_args!("cannot read {}", file.display()))),
    }
}

/// None if there is no such file.
pub fn read<T: DeserializeOwned>(file: &Path, ours: u32) -> Result<Option<T>> {
    bytes(file)?.map(|bytes| parse(file, &bytes, ours)).transpose()
}

/// Replaces the file whole, and returns once it is on disk.
pub fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    replace(file, &serde_json::to_vec(value).map_err(Error::io("cannot write JSON"))?)
}

pub fn replace(file: &Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        os::persist(draft, file)?;
        os::sync_folder(folder)
    };
    replace().map_err(Error::io(format_args!("cannot write {}", file.display())))
}
