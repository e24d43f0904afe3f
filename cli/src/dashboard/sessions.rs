//! Who may use the dashboard: one-time links, and the browsers that have traded one in.
//!
//! A browser holds two secrets. It sends its cookie to every port of this address, and so to any
//! server that an agent starts there. Its key is kept where only this port's pages can read it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use towline_proto::{Error, Result, Time, secret_hash};
use towline_relay::versioned;

const FILE: &str = "dashboard.json";
const VERSION: u32 = 1;
const LINK_LIFE: Duration = Duration::from_secs(10 * 60);
pub(crate) const BROWSER_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Of each kind; the oldest give way.
const MOST: usize = 64;

/// What is on disk. It holds hashes only.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sessions {
    version: u32,
    pub(super) address: SocketAddr,
    links: Vec<Session>,
    browsers: Vec<Session>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    /// Of the link's secret, or of the cookie.
    hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// Whom its calls act as.
    name: String,
    /// Where its link was asked for, which is offered for new tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folder: Option<String>,
    expires: Time,
}

pub(crate) struct Secrets {
    pub(super) cookie: String,
    pub(super) key: String,
}

fn secret() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(Error::io("cannot get random bytes"))?;
    Ok(hex::encode(bytes))
}

fn find<'a>(passes: &'a [Session], secret: &str, now: Time) -> Option<&'a Session> {
    let hash = secret_hash(secret);
    passes.iter().find(|pass| pass.hash == hash && now < pass.expires)
}

fn add(passes: &mut Vec<Session>, pass: Session, now: Time) {
    passes.retain(|pass| now < pass.expires);
    passes.push(pass);
    passes.drain(..passes.len().saturating_sub(MOST));
}

impl Sessions {
    pub(super) fn new(home: &Path, address: SocketAddr) -> Self {
        Self { version: VERSION, address, links: Vec::new(), browsers: Vec::new(), file: home.join(FILE) }
    }

    pub(super) fn read(home: &Path) -> Result<Option<Self>> {
        let file = home.join(FILE);
        Ok(versioned::read::<Self>(&file, VERSION)?.map(|passes| Self { file, ..passes }))
    }

    pub(super) fn delete(home: &Path) -> Result<()> {
        let file = home.join(FILE);
        match std::fs::remove_file(&file).and_then(|()| towline_relay::sync_path(home)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::io(format!("cannot remove {}", file.display()))),
        }
    }

    pub(super) fn any_is_good(&self, now: Time) -> bool {
        self.links.iter().chain(&self.browsers).any(|pass| now < pass.expires)
    }

    /// A change counts only once it is on disk, so no restart brings a spent link back.
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut changed = self.clone();
        change(&mut changed);
        versioned::write(&self.file, &changed)?;
        *self = changed;
        Ok(())
    }

    /// Gives a new link's secret.
    pub(super) fn invite(&mut self, name: String, folder: Option<String>, now: Time) -> Result<String> {
        let link = secret()?;
        let pass = Session { hash: secret_hash(&link), key: None, name, folder, expires: now + LINK_LIFE };
        self.change(|passes| add(&mut passes.links, pass, now)).map(|()| link)
    }

    /// Spends a link. None if it is unknown, used or too old.
    pub(super) fn trade(&mut self, link: &str, now: Time) -> Result<Option<Secrets>> {
        let Some(Session { hash: spent, name, folder, .. }) = find(&self.links, link, now).cloned() else {
            return Ok(None);
        };
        let Secrets { cookie, key } = Secrets { cookie: secret()?, key: secret()? };
        let hash = secret_hash(&cookie);
        let pass = Session { hash, key: Some(secret_hash(&key)), name, folder, expires: now + BROWSER_LIFE };
        self.change(|passes| {
            passes.links.retain(|link| link.hash != spent);
            add(&mut passes.browsers, pass, now);
        })?;
        Ok(Some(Secrets { cookie, key }))
    }

    /// The cookie alone is enough for the page, which holds nothing of the fleet.
    pub(super) fn knows(&self, cookie: &str, now: Time) -> bool {
        find(&self.browsers, cookie, now).is_some()
    }

    pub(super) fn name_of(&self, cookie: &str, key: &str, now: Time) -> Option<String> {
        let pass = find(&self.browsers, cookie, now)?;
        (pass.key == Some(secret_hash(key))).then(|| pass.name.clone())
    }

    pub(super) fn folder_of(&self, cookie: &str, now: Time) -> Option<String> {
        find(&self.browsers, cookie, now)?.folder.clone()
    }

    pub(super) fn sign_out(&mut self, cookie: &str) -> Result<()> {
        self.change(|passes| passes.browsers.retain(|pass| pass.hash != secret_hash(cookie)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_file_opens() {
        let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/dashboard/v1");
        let (passes, now) = (Sessions::read(&home).unwrap().unwrap(), Time::default());
        assert_eq!(passes.address.to_string(), "127.0.0.1:7420");
        assert_eq!(passes.name_of("cookie", "key", now).as_deref(), Some("lead@host"));
        assert!(find(&passes.links, "link", now).is_some());
    }

    #[test]
    fn links_and_browsers_run_out() {
        let (home, start) = (tempfile::tempdir().unwrap(), Time::default());
        let mut passes = Sessions::new(home.path(), "127.0.0.1:1".parse().unwrap());
        let link = passes.invite("lead".into(), None, start).unwrap();
        assert!(passes.trade(&link, start + LINK_LIFE).unwrap().is_none());
        let Secrets { cookie, key } = passes.trade(&link, start).unwrap().unwrap();
        assert!(passes.name_of(&cookie, &key, start + LINK_LIFE).is_some());
        assert!(passes.name_of(&cookie, &key, start + BROWSER_LIFE).is_none());
        assert!(!passes.any_is_good(start + BROWSER_LIFE));
    }
}
