//! Bundles as files in the home: `transfers/<key>.out` to be sent, and `<key>.in` as it arrives.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};

use towline_proto::secret_hash;
use towline_proto::transfer::{CHUNK, Commit, RepoFolder, TransferAnswer, is_hex};

use crate::blocking;
use crate::git::lfs;
use crate::git::session::Session;
use crate::prelude::*;

const FOLDER: &str = "transfers";
/// How long the files of a transfer that was given up wait for another try.
const KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A bundle ends with its pack's hash, which is at least this long.
const TRAILER: i64 = 20;

async fn on_disk<T: Send + 'static>(
    doing: &'static str,
    file: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    blocking(move || work(&file).map_err(Error::io(format!("cannot {doing} {}", file.display())))).await
}

/// Makes the folder of `file`, and clears it of old ones.
fn make_room(file: &Path) -> io::Result<()> {
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        if crate::support::is_older(&entry, KEPT) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

impl Session<'_> {
    fn file(&self, key: &str, ending: &str) -> Result<PathBuf> {
        Ok(self.worktrees.home.join(FOLDER).join(checked(key)?).with_extension(ending))
    }

    pub(super) async fn pack(
        &self,
        depot: &RepoFolder,
        key: &str,
        commit: &Commit,
        known: &[Commit],
    ) -> Result<TransferAnswer> {
        let (file, turn) = (self.file(key, "out")?, self.worktrees.turn(key));
        let _packing = turn.lock().await;
        if !on_disk("make", file.clone(), |file| make_room(file).map(|()| file.exists())).await? {
            let apart = self.apart(&self.git(&depot.folder).slow(), commit).await?;
            let (draft, name) = (apart.path("bundle"), "refs/heads/sent");
            apart.run(&["update-ref", name, commit.as_str()]).await?;
            let draft_name = draft.to_string_lossy();
            let (git, carrier) = lfs::gather(&apart, commit, known).await?;
            let mut create = vec!["bundle", "create", "--quiet", &draft_name, name];
            create.extend(carrier.into_iter().chain(["--not"]).chain(known.iter().map(Commit::as_str)));
            git.run(&create).await?;
            on_disk("make", file.clone(), move |file| fs::rename(draft, file)).await?;
        }
        on_disk("read", file, |file| {
            let (mut file, mut trailer) = (File::open(file)?, Vec::new());
            file.seek(SeekFrom::End(-TRAILER))?;
            file.read_to_end(&mut trailer)?;
            let checksum = secret_hash(&trailer.escape_ascii().to_string());
            Ok(TransferAnswer::Packed { size: file.stream_position()?, checksum })
        })
        .await
    }

    pub(super) async fn read_chunk(&self, key: &str, offset: u64) -> Result<Vec<u8>> {
        on_disk("read", self.file(key, "out")?, move |file| {
            let (mut file, mut bytes) = (File::open(file)?, Vec::with_capacity(CHUNK));
            file.seek(SeekFrom::Start(offset))?;
            file.take(CHUNK as u64).read_to_end(&mut bytes).map(|_| bytes)
        })
        .await
    }

    /// Gives the file's length. Nothing is synced: git finds any damage as it unpacks.
    pub(super) async fn write_chunk(&self, key: &str, offset: u64, bytes: Vec<u8>) -> Result<u64> {
        let turn = self.worktrees.turn(key);
        let _writing = turn.lock().await;
        on_disk("write", self.file(key, "in")?, move |file| {
            if offset == 0 {
                make_room(file)?;
            }
            let mut file = File::options().create(true).append(true).open(file)?;
            if file.metadata()?.len() == offset {
                file.write_all(&bytes)?;
            }
            Ok(file.metadata()?.len())
        })
        .await
    }

    pub(super) async fn unpack(&self, depot: &RepoFolder, key: &str, commit: &Commit) -> Result<()> {
        let (file, turn) = (self.file(key, "in")?, self.worktrees.turn(key));
        let _unpacking = turn.lock().await;
        let unpacked = async {
            let real = self.depot(depot).await?;
            let apart = self.apart(&real, commit).await?;
            // Git checks what a bundle builds on as far back as a ref, and with none it reads all history.
            if let Some(head) = real.commit("HEAD").await? {
                apart.run(&["update-ref", "refs/heads/known", &head]).await?;
            }
            let refs = apart.run(&["bundle", "unbundle", &file.to_string_lossy()]).await?;
            Ok((apart, refs))
        };
        let unpacked: Result<_> = unpacked.await;
        let _ = tokio::fs::remove_file(&file).await;
        if let Ok((apart, refs)) = &unpacked {
            lfs::store(apart, refs).await?;
        }
        // An earlier try, whose answer was lost, may have used the file up.
        if self.holds(depot, commit).await? {
            return Ok(());
        }
        unpacked?;
        Err(Error::new(
            Code::GitFailed,
            format!(
                "{commit:.12} came without all of its history, as it does from a shallow clone: \
                 run `git fetch --unshallow` there"
            ),
        ))
    }

    pub(super) async fn discard(&self, key: &str) -> Result<()> {
        on_disk("remove", self.file(key, "out")?, |file| fs::remove_file(file)).await
    }
}

/// A key comes over the link and becomes a file's name.
pub(crate) fn checked(key: &str) -> Result<&str> {
    if key.len() == 32 && is_hex(key) { Ok(key) } else { Err(Error::invalid("that is not a transfer's key")) }
}
