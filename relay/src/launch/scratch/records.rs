//! The chats of this machine, as its ledger has them. Any file that cannot be read fails the whole.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use towline_proto::{Actor, Error, LaunchId, Result, SessionId, secret_hash};

use crate::launch::ledger::{self, Record, Standing};
use crate::process::{Folder, folder};

pub(crate) fn read(home: &Path) -> Result<Chats> {
    let root = ledger::root(home);
    // Without this folder every chat would look gone.
    entries(&root.join("actors"))?;
    // A record moves from the first place to the second, so this order misses none.
    let running = entries(&root.join("running"))?.into_iter();
    let running = running.filter(|path| path.extension().is_some_and(|ending| ending == "json"));
    let is_launch = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(LaunchId::PREFIX))
    };
    let ended = entries(&root)?.into_iter().filter(is_launch).map(|path| Folder(path).ended_record());

    let mut chats = Chats::new();
    for path in running.chain(ended) {
        let Some(Record { launch: Some(launch), .. }) = folder::load(&path)? else { continue };
        let Actor::Chat(id) = &launch.actor else { continue };
        let standing = folder::load(&ledger::standing_file(&root, &launch.actor))?;
        let Some(Standing { launch: Some((latest, _)), .. }) = standing else { continue };
        if latest != launch.id && chats.contains_key(&name(id)) {
            continue;
        }
        let folder = Folder(root.join(launch.id.as_str()));
        let used = folder.state()?.and_then(|state| Some(state.process()?.cwd.clone()));
        let workspace = used.or(launch.cwd).map(PathBuf::from).filter(|path| path.is_absolute());
        let active =
            last_change(&folder.0).map_err(Error::io(format!("cannot read {}", folder.0.display())))?;
        chats.insert(name(id), Chat { workspace, active });
    }
    Ok(chats)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(Error::io(format!("cannot list {}", folder.display())))
}

/// What the records say of a chat that still exists.
pub(crate) struct Chat {
    pub(super) workspace: Option<PathBuf>,
    pub(super) active: SystemTime,
}

/// By the name of the chat's folder.
pub(crate) type Chats = HashMap<String, Chat>;

pub(crate) fn name(chat: &SessionId) -> String {
    secret_hash(chat.as_str())[..DIGITS].to_owned()
}

/// Of the folder or anything in it. Links count as themselves.
pub(crate) fn last_change(folder: &Path) -> io::Result<SystemTime> {
    let (mut latest, mut unseen) = (SystemTime::UNIX_EPOCH, vec![folder.to_owned()]);
    while let Some(path) = unseen.pop() {
        let facts = match path.symlink_metadata() {
            // Its removal changed the folder that held it.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && path != folder => continue,
            facts => facts?,
        };
        latest = latest.max(facts.modified()?);
        if facts.is_dir() {
            for entry in path.read_dir()? {
                unseen.push(entry?.path());
            }
        }
    }
    Ok(latest)
}
pub(crate) const DIGITS: usize = 32;
