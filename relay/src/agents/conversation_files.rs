//! Where Claude Code and Codex keep a conversation, which is one file that works on another machine too.

use std::fs;
use std::time::SystemTime;

use towline_proto::Time;
use towline_proto::agents::Protocol;

use crate::environments::Variables;
use crate::prelude::*;
use crate::{os, versioned};

/// The conversations of one agent that runs in `cwd`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConversationFiles {
    protocol: Protocol,
    root: PathBuf,
    cwd: PathBuf,
}

/// An id comes from another machine, and becomes part of a file's name.
fn checked(id: &str) -> Result<&str> {
    let is_uuid = id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.chars().all(|it| it == '-' || it.is_ascii_hexdigit());
    if is_uuid { Ok(id) } else { Err(Error::invalid("that is not the id of a conversation")) }
}

/// The plain files that lie `depth` folders below `folder`. No link is followed.
fn files_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let found = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if depth == 0 && kind.is_file() => vec![entry.path()],
        Ok(kind) if depth > 0 && kind.is_dir() => files_below(&entry.path(), depth - 1),
        _ => Vec::new(),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(found).collect()
}

impl ConversationFiles {
    /// None for any other agent.
    pub(crate) fn of(protocol: Protocol, environment: &Variables, cwd: &Path) -> Option<Self> {
        let (variable, usual, inner) = match protocol {
            Protocol::Claude => ("CLAUDE_CONFIG_DIR", ".claude", "projects"),
            Protocol::Codex => ("CODEX_HOME", ".codex", "sessions"),
            Protocol::Pi | Protocol::Acp | Protocol::Lines => return None,
        };
        let folder =
            |name: &str| environment.get(OsStr::new(name)).filter(|it| !it.is_empty()).map(PathBuf::from);
        let home = || folder(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).or_else(std::env::home_dir);
        let settings = folder(variable).or_else(|| Some(home()?.join(usual)))?;
        Some(Self { protocol, root: cwd.join(settings).join(inner), cwd: cwd.to_owned() })
    }

    /// Where the agent looks for a conversation that it has not had here.
    fn place(&self, id: &str) -> PathBuf {
        if self.protocol == Protocol::Codex {
            let now = Time::from(SystemTime::now()).to_string();
            let (day, second) = (now[..10].replace('-', "/"), now[..19].replace(':', "-"));
            return self.root.join(day).join(format!("rollout-{second}-{id}.jsonl"));
        }
        let plain = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
        let project = String::from_iter(self.cwd.to_string_lossy().encode_utf16().map(plain));
        self.root.join(project).join(format!("{id}.jsonl"))
    }

    fn existing(&self, id: &str) -> Option<PathBuf> {
        let depth = if self.protocol == Protocol::Codex { 3 } else { 1 };
        let ending = format!("{id}.jsonl");
        let is_its =
            |file: &PathBuf| file.file_name().is_some_and(|it| it.to_string_lossy().ends_with(&ending));
        // Claude has a copy for each folder that the conversation has been in.
        let (place, all) = (self.place(id), files_below(&self.root, depth).into_iter().filter(is_its));
        all.max_by_key(|file| (*file == place, file.metadata().and_then(|it| it.modified()).ok()))
    }

    pub(crate) fn find(&self, id: &str) -> Result<PathBuf> {
        self.existing(checked(id)?).ok_or_else(|| {
            Error::new(
                Code::IoFailed,
                format!("the file of its conversation is not in {}", self.root.display()),
            )
        })
    }

    /// Puts a conversation where the agent finds it. A file that is there may only grow, so that no other machine can
    /// replace a conversation that it has never had.
    pub(crate) fn install(&self, id: &str, bytes: &[u8]) -> Result<()> {
        let earlier = self.existing(checked(id)?);
        if let Some(earlier) = &earlier
            && !bytes.starts_with(&versioned::bytes(earlier)?.unwrap_or_default())
        {
            return Err(Error::forbidden(format!(
                "{} holds another conversation of the same id",
                earlier.display()
            )));
        }
        let file = earlier.filter(|_| self.protocol == Protocol::Codex).unwrap_or_else(|| self.place(id));
        let folder = file.parent().unwrap_or(&self.root);
        let is_inside = fs::create_dir_all(folder)
            .and_then(|()| Ok(os::real_path(folder)?.starts_with(os::real_path(&self.root)?)))
            .map_err(Error::io(format!("cannot make {}", folder.display())))?;
        if !is_inside {
            return Err(Error::forbidden(format!(
                "{} leads out of {}",
                folder.display(),
                self.root.display()
            )));
        }
        versioned::replace(&file, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000";

    fn both(home: &Path) -> [ConversationFiles; 2] {
        let environment =
            Variables::from_iter(["HOME", "USERPROFILE"].map(|name| (name.into(), home.into())));
        [Protocol::Claude, Protocol::Codex]
            .map(|it| ConversationFiles::of(it, &environment, &home.join("é app")).unwrap())
    }

    #[test]
    fn an_id_that_is_a_path_or_a_part_of_another_names_no_file() {
        let home = tempfile::tempdir().unwrap();
        for files in both(home.path()) {
            files.install(ID, b"one\n").unwrap();
            for id in ["", "0000", "../../../escaped", "../../..-bbbb-7ccc-8ddd-eeeeffff0000"] {
                assert!(files.find(id).is_err() && files.install(id, b"one\n").is_err(), "{id}");
            }
        }
    }

    #[test]
    fn a_conversation_that_is_there_only_grows() {
        let home = tempfile::tempdir().unwrap();
        for files in both(home.path()) {
            files.install(ID, b"one\n").unwrap();
            files.install(ID, b"one\ntwo\n").unwrap();
            assert_eq!(files.install(ID, b"other\n").unwrap_err().code, Code::Forbidden);
            assert_eq!(fs::read(files.find(ID).unwrap()).unwrap(), b"one\ntwo\n");
        }
    }

    #[test]
    #[cfg(unix)]
    fn no_link_leads_out_of_the_agents_folder() {
        use std::os::unix::fs::symlink;
        let home = tempfile::tempdir().unwrap();
        let outside = home.path().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("secret"), "secret").unwrap();
        for files in both(home.path()) {
            files.install(ID, b"one\n").unwrap();
            let file = files.find(ID).unwrap();
            fs::remove_file(&file).and_then(|()| symlink(outside.join("secret"), &file)).unwrap();
            assert!(files.find(ID).is_err());

            let folder = file.parent().unwrap();
            fs::remove_dir_all(folder).and_then(|()| symlink(&outside, folder)).unwrap();
            assert!(files.install(ID, b"one\n").is_err());
        }
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    }
}
