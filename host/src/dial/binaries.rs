//! Which binaries the host can offer to a machine.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use std::{env, fmt};

use sha2::{Digest, Sha256};
use towline_proto::{Code, Error, Result};

use super::os::own_binary;

/// An operating system and CPU, spelled as Rust spells them. Either is empty if it is not known.
#[derive(Debug, PartialEq)]
pub(super) struct Target {
    os: String,
    cpu: String,
}

impl Target {
    /// The words come from the other machine and end up in a path, so little of them is kept.
    pub(super) fn from_uname(os: &str, cpu: &str) -> Self {
        let word = |text: &str| {
            let word: String =
                text.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(32).collect();
            match word.to_ascii_lowercase().as_str() {
                "darwin" => "macos".to_owned(),
                "amd64" => "x86_64".to_owned(),
                "arm64" => "aarch64".to_owned(),
                other => other.to_owned(),
            }
        };
        Self { os: word(os), cpu: word(cpu) }
    }

    pub(super) fn ours() -> Self {
        Self { os: env::consts::OS.to_owned(), cpu: env::consts::ARCH.to_owned() }
    }

    fn may_be_ours(&self) -> bool {
        *self == Self::ours() || self.os.is_empty()
    }

    /// What a release may hold for this target beside the host's binary.
    fn shipped(&self) -> Vec<PathBuf> {
        let plain = (!env::consts::EXE_SUFFIX.is_empty() && self.os == "linux").then(|| "towline".to_owned());
        let names = [format!("towline-{self}")].into_iter().chain(plain);
        env::current_exe().map(|own| names.map(|name| own.with_file_name(name)).collect()).unwrap_or_default()
    }

    /// Where the user keeps a binary for this target.
    pub(super) fn binary_in(&self, home: &Path) -> PathBuf {
        home.join("binaries").join(self.to_string()).join("towline")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.os.is_empty() { f.write_str("unknown") } else { write!(f, "{}-{}", self.os, self.cpu) }
    }
}

pub(super) struct Binary {
    /// What to call it in a message.
    pub(super) label: String,
    pub(super) file: File,
    pub(super) size: u64,
    pub(super) sha256: String,
}

impl Binary {
    fn open(path: &Path, label: String) -> Result<Self> {
        /// Saves reading the whole file at every redial.
        static KNOWN: Mutex<BTreeMap<(PathBuf, u64, SystemTime), String>> = Mutex::new(BTreeMap::new());

        let read = || -> io::Result<Self> {
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a file"));
            }
            let mut file = File::open(path)?;
            let facts = file.metadata()?;
            let version = (path.to_owned(), facts.len(), facts.modified()?);
            let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
            if !known.contains_key(&version) {
                let mut hash = Sha256::new();
                io::copy(&mut file, &mut hash)?;
                file.rewind()?;
                known.insert(version.clone(), hex::encode(hash.finalize()));
            }
            Ok(Self { label: label.clone(), file, size: facts.len(), sha256: known[&version].clone() })
        };
        read().map_err(|cause| Error::new(Code::InstallFailed, format!("cannot read {label}: {cause}")))
    }
}

/// The binaries to try on a machine, best first.
pub(super) struct Offer(pub(super) Vec<Binary>);

impl Offer {
    pub(super) fn gather(home: &Path, target: &Target, chosen: Option<&str>) -> Result<Self> {
        if let Some(path) = chosen {
            return Ok(Self(vec![Binary::open(Path::new(path), path.to_owned())?]));
        }
        let mut binaries = Vec::new();
        if target.may_be_ours() {
            let path = own_binary().map_err(Error::io("cannot find the host's binary"))?;
            binaries.push(Binary::open(&path, "the host's binary".to_owned())?);
        }
        for kept in target.shipped().into_iter().chain([target.binary_in(home)]).filter(|path| path.is_file())
        {
            binaries.push(Binary::open(&kept, kept.display().to_string())?);
        }
        Ok(Self(binaries))
    }

    /// Noted beside an installed binary. It stands for the whole offer, so that one which does not
    /// run there is not uploaded again at every redial. Any other text means "install afresh".
    pub(super) fn id(&self) -> String {
        let hash = self.0.iter().fold(Sha256::new(), |hash, binary| hash.chain_update(&binary.sha256));
        format!("v1-{}", hex::encode(hash.finalize()))
    }
}
