//! Each chat's folder for temporary files, and the sweep that removes those no longer needed.

mod records;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use towline_proto::{Actor, Error, Result, SessionId};

use self::records::{Chat, Chats, DIGITS};
use crate::{blocking, locked, os};

const ROOT: &str = "chat-scratch";
const PERIOD: Duration = Duration::from_secs(6 * 60 * 60);
const IDLE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MOST_REMOVALS: usize = 200;

/// Keeps a folder from being removed just as its chat comes back to it.
static IN_HAND: Mutex<()> = Mutex::new(());

pub(super) fn folder(home: &Path, chat: &SessionId) -> PathBuf {
    home.join(ROOT).join(records::name(chat))
}

/// If the actor is a chat, sees that its folder exists and marks it as in use.
pub(super) async fn provide(home: &Path, actor: &Actor) -> Result<()> {
    let Actor::Chat(chat) = actor else { return Ok(()) };
    let path = folder(home, chat);
    blocking(move || make(&path).map_err(Error::io(format!("cannot make {}", path.display())))).await
}

fn make(path: &Path) -> io::Result<()> {
    let _in_hand = locked(&IN_HAND);
    // A link here would lead the sandbox's right to write somewhere else.
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    os::make_private_folder(path)?;
    os::open_path(path)?.set_modified(SystemTime::now())
}

/// Sweeps now, and then for as long as the relay runs.
pub(super) async fn keep_swept(home: PathBuf) {
    loop {
        let home = home.clone();
        let swept = blocking(move || {
            sweep(
                &home.join(ROOT),
                SystemTime::now(),
                || records::read(&home),
                |path| fs::remove_dir_all(path),
            )
        });
        match swept.await {
            Ok(removed) => tracing::info!(removed, "swept the scratch folders"),
            Err(error) => tracing::warn!("no scratch folder was removed: {error}"),
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Gives the number of folders removed.
fn sweep(
    root: &Path,
    now: SystemTime,
    records: impl FnOnce() -> Result<Chats>,
    mut remove: impl FnMut(&Path) -> io::Result<()>,
) -> Result<usize> {
    // A chat's record is written before its folder, so in this order no new chat looks gone.
    let folders = list(root).map_err(Error::io(format!("cannot list {}", root.display())))?;
    if folders.is_empty() {
        return Ok(0);
    }
    let chats = records()?;
    let mut removed = 0;
    for (name, as_listed) in folders {
        let path = root.join(&name);
        let mut settle = || {
            if !is_spent(&path, chats.get(&name), now)? {
                return Ok(false);
            }
            let _in_hand = locked(&IN_HAND);
            if path.symlink_metadata()?.modified()? != as_listed {
                return Ok(false);
            }
            remove(&path).map(|()| true)
        };
        match settle() {
            Ok(is_removed) => removed += usize::from(is_removed),
            Err(cause) => tracing::warn!("cannot sweep {}: {cause}", path.display()),
        }
        if removed == MOST_REMOVALS {
            break;
        }
    }
    Ok(removed)
}

/// The real folders with names of ours, and when each last changed.
fn list(root: &Path) -> io::Result<Vec<(String, SystemTime)>> {
    if root.is_symlink() || !root.try_exists()? {
        return Ok(Vec::new());
    }
    let is_ours =
        |name: &String| name.len() == DIGITS && name.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
    let folders = fs::read_dir(root)?.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok().filter(is_ours)?;
        Some((name, entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?))
    });
    Ok(folders.collect())
}

fn is_spent(folder: &Path, chat: Option<&Chat>, now: SystemTime) -> io::Result<bool> {
    let Some(chat) = chat else { return Ok(true) };
    let is_old = |time| now.duration_since(time).is_ok_and(|age| age >= IDLE);
    Ok(chat.workspace.as_deref().is_some_and(is_proven_removed)
        || (is_old(chat.active) && is_old(records::last_change(folder)?)))
}

/// A parent that is missing or unreadable may be a disk that is not mounted, which proves nothing.
fn is_proven_removed(workspace: &Path) -> bool {
    workspace.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
        && workspace.parent().is_some_and(|parent| parent.read_dir().is_ok())
}
