use std::fs::{self, File};
use std::io::{self, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_READ,
    FILE_SHARE_WRITE, GetFileInformationByHandle,
};

use super::api::checked;

/// More names than this in one folder are not looked at.
const MOST_NAMES: usize = 100_000;

/// A folder that a less trusted process writes to. Links in it are not followed.
pub(crate) struct Folder {
    path: PathBuf,
    /// While this is open the folder cannot be renamed or deleted, and so not replaced.
    pin: File,
}

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
        let pin =
            options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT).open(path)?;
        let folder = Self { path: path.to_owned(), pin };
        folder.at("").map(|_| folder)
    }

    /// An empty folder can be turned into a junction where it is, so it is looked at each time.
    fn at(&self, name: &str) -> io::Result<PathBuf> {
        if !self.pin.metadata()?.is_dir() {
            return Err(io::Error::other("it is not a plain folder"));
        }
        Ok(self.path.join(name))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let entries = self.at("").and_then(fs::read_dir).into_iter().flatten().map_while(Result::ok);
        entries.take(MOST_NAMES).filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Opens a plain file that has no other name.
    pub(crate) fn read(&self, name: &str) -> io::Result<File> {
        let file =
            File::options().read(true).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(self.at(name)?)?;
        let mut facts = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the file is open, and `facts` is of the type that the call fills.
        checked(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut facts) })?;
        if !file.metadata()?.is_file() || facts.nNumberOfLinks > 1 {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok(file)
    }

    /// Makes a new file, which appears whole under `name`.
    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("{name}.draft");
        let _ = self.remove(&draft);
        File::create_new(self.at(&draft)?)?.write_all(bytes)?;
        self.rename(&draft, name)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.at(from)?, self.at(to)?)
    }

    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.at(name)?)
    }
}
