//! Where a home finds its database.

use std::fs;
use std::future::pending;
use std::io::ErrorKind;
use std::time::Duration;

use towline_proto::calls::StoreKind;
use towline_proto::config::Config;
use towline_proto::{Code, Error, Result, Secret};
use towline_relay::{Home, variables, versioned};
use towline_store::{Candidate, Database, Lease};

use super::files::DATABASE_URL;
use crate::engine::blocking;

fn text(bytes: &[u8]) -> Secret {
    Secret(encoding_rs::UTF_8.decode(bytes).0.trim().into())
}

/// That of the config's file if this machine has it, and otherwise the `saved` one.
pub(super) fn url_among(home: &Home, config: &Config, saved: Option<Vec<u8>>) -> Result<Secret> {
    let Some(file) = config.store.url_file.as_ref().map(|file| home.path.join(file)) else {
        return saved.as_deref().map(text).ok_or_else(|| {
            Error::new(Code::InvalidConfig, "no database has been named")
                .next(format!("Set {} and run: towline host store postgres", variables::DATABASE_URL))
                .next("Or name a file that holds its URL, as `url_file` under [store] in config.toml")
        });
    };
    match (fs::read(&file), saved) {
        (Err(cause), Some(saved)) if cause.kind() == ErrorKind::NotFound => Ok(text(&saved)),
        (read, _) => {
            read.map(|bytes| text(&bytes)).map_err(Error::io(format_args!("cannot read {}", file.display())))
        }
    }
}

pub(super) fn url(home: &Home) -> Result<Secret> {
    url_among(home, &home.config()?, fs::read(home.path.join(DATABASE_URL)).ok())
}

/// It blocks.
pub(super) fn connect(home: &Home, url: &Secret) -> Result<Candidate> {
    Candidate::connect(Database::parse(&url.0)?, &home.path, home.host.clone(), home.machine.clone())
}

/// Has a running host use the URL as it is now.
pub(super) async fn reload(home: &Home, lease: Lease) -> Result<()> {
    let url = url(home)?;
    blocking(move || lease.redirect(Database::parse(&url.0)?)).await
}

/// Follows a URL that changes, such as for a new password. It never ends.
pub(crate) async fn keep_current(home: &Home, lease: Option<Lease>) {
    let Some(lease) = lease else { return pending().await };
    let (mut in_use, mut last_error) = (None, None);
    loop {
        let now = url(home).ok();
        if now != in_use {
            let error = reload(home, lease.clone()).await.err();
            match &error {
                None => in_use = now,
                Some(cause) if error != last_error => {
                    tracing::warn!("the database's earlier URL stays in use: {cause}")
                }
                Some(_) => {}
            }
            last_error = error;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Keeps a URL in the home, for a host that is started with another environment. One that would not serve is refused.
pub fn save_database_url(home: &Home, given: Secret) -> Result<()> {
    let given = text(given.0.as_bytes());
    if url_among(home, &home.config()?, Some(given.0.clone().into()))? != given {
        let message =
            format!("{} and the config's url_file name different databases", variables::DATABASE_URL);
        return Err(Error::new(Code::InvalidConfig, message).next("Use only one of them"));
    }
    let mut candidate = connect(home, &given)?;
    match home.hosting()?.map(|hosting| hosting.store) {
        Some(StoreKind::Postgres) => drop(candidate.look()?),
        _ => candidate.require_free()?,
    }
    versioned::replace(&home.path.join(DATABASE_URL), given.0.as_bytes())
}
