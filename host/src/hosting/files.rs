//! The files beside the store that a host needs. They go wherever the role may, and never into the store.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_proto::{Error, Result, Secret};
use towline_relay::team::KEY_FILE;
use towline_relay::{Home, checked, versioned};

use super::protocol::Files;
use crate::alerts::SECRET_FILE;
use crate::engine::PLAN_VALUES_FILE;

pub(super) const DATABASE_URL: &str = "database-url";
const CONFIG: &str = "config.toml";
/// The config that a machine had before it got the host's.
const OWN_CONFIG: &str = "config.toml.own";
const NAMES: [&str; 5] = [CONFIG, KEY_FILE, SECRET_FILE, PLAN_VALUES_FILE, DATABASE_URL];

pub(super) fn read(folder: &Path) -> Result<Files> {
    let mut files = Files::new();
    for name in NAMES {
        files.extend(
            versioned::bytes(&folder.join(name))?
                .map(|bytes| (name.into(), Secret(BASE64_STANDARD.encode(bytes)))),
        );
    }
    Ok(files)
}

pub(super) fn with_url(mut files: Files, url: Option<&Secret>) -> Files {
    files.remove(DATABASE_URL);
    files.extend(url.map(|url| (DATABASE_URL.into(), Secret(BASE64_STANDARD.encode(&url.0)))));
    files
}

pub(super) fn contents(files: &Files, name: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(&files.get(name)?.0).ok()
}

pub(super) fn config(files: &Files) -> Vec<u8> {
    contents(files, CONFIG).unwrap_or_default()
}

pub(super) fn write(folder: &Path, files: &Files) -> Result<()> {
    for name in NAMES {
        let (file, wanted) = (folder.join(name), contents(files, name));
        if versioned::bytes(&file)? == wanted {
            continue;
        }
        let failed = || Error::io(format!("cannot replace {}", file.display()));
        match wanted {
            Some(wanted) => checked::remove_copy(&file)
                .map_err(failed())
                .and_then(|()| versioned::replace(&file, &wanted))?,
            None => checked::remove(&file).map_err(failed())?,
        }
    }
    Ok(())
}

/// Gives a home the host's files, and keeps the config that it had.
pub(super) fn install(home: &Home, files: &Files) -> Result<()> {
    let (own, earlier) =
        (home.path.join(OWN_CONFIG), versioned::bytes(&home.config_file())?.unwrap_or_default());
    if if home.is_first_host() { earlier != config(files) } else { !own.exists() } {
        versioned::replace(&own, &earlier)?;
    }
    write(&home.path, files)
}

pub(super) fn remove_url(home: &Home) -> Result<()> {
    let file = home.path.join(DATABASE_URL);
    checked::remove(&file).map_err(Error::io(format_args!("cannot delete {}", file.display())))
}

/// Takes them from a machine that has no more part in the role.
pub(super) fn uninstall(home: &Home) -> Result<()> {
    let own = home.path.join(OWN_CONFIG);
    let Some(config) = versioned::bytes(&own)? else { return Ok(()) };
    let kept = (!config.is_empty()).then(|| (CONFIG.into(), Secret(BASE64_STANDARD.encode(config))));
    write(&home.path, &Files::from_iter(kept))?;
    fs::remove_file(&own).map_err(Error::io(format_args!("cannot delete {}", own.display())))
}
