use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

const UNFOLLOWED: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
/// More names than this in one folder are not looked at.
const MOST_NAMES: usize = 100_000;

/// A folder that a less trusted process writes to. Nothing that it puts there leads out of it.
pub(crate) struct Folder(OwnedFd);

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, UNFOLLOWED | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let entries = Dir::read_from(&self.0).into_iter().flatten().map_while(Result::ok);
        entries.take(MOST_NAMES).filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned))
    }

    /// Opens a plain file that has no other name. A pipe does not block it.
    pub(crate) fn read(&self, name: &str) -> io::Result<File> {
        let file =
            File::from(rustix::fs::openat(&self.0, name, UNFOLLOWED | OFlags::NONBLOCK, Mode::empty())?);
        let facts = file.metadata()?;
        if !facts.is_file() || facts.nlink() > 1 {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok(file)
    }

    /// Makes a new file, which appears whole under `name`.
    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("{name}.draft");
        let _ = self.remove(&draft);
        let flags = UNFOLLOWED | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        File::from(rustix::fs::openat(&self.0, &draft, flags, Mode::RUSR | Mode::WUSR)?).write_all(bytes)?;
        self.rename(&draft, name)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out_of_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let (inside, outside) = (root.path().join("spool"), root.path().join("outside"));
        fs::create_dir(&inside).unwrap();
        fs::write(&outside, "private").unwrap();
        for name in ["soft", "reply", "reply.draft"] {
            symlink(&outside, inside.join(name)).unwrap();
        }
        symlink(&inside, root.path().join("alias")).unwrap();
        assert!(Folder::open(&root.path().join("alias")).is_err());

        let folder = Folder::open(&inside).unwrap();
        assert!(folder.read("soft").is_err());
        fs::hard_link(&outside, inside.join("hard")).unwrap();
        assert!(folder.read("hard").is_err());
        folder.write("reply", b"answer").unwrap();
        assert_eq!(io::read_to_string(folder.read("reply").unwrap()).unwrap(), "answer");
        assert_eq!(fs::read_to_string(outside).unwrap(), "private");
    }
}
