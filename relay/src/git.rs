//! This machine's repositories and worktrees. Git knows which there are; the [`Register`] knows
//! which of them Towline made.

mod baseline;
mod bounds;
mod checking_out;
mod cleanup;
mod command;
mod conflicts;
mod copies;
mod diff;
mod filters;
mod fingerprints;
mod isolated;
pub(crate) mod landing;
mod lfs;
mod locating;
mod making;
mod merges;
mod notes;
mod origin;
mod patch;
mod patch_files;
mod progress;
mod register;
mod removal;
mod scripts;
mod selecting;
pub(super) mod session;
mod setup;
mod snapshot;
mod staging;
mod submodules;
mod transfer;
mod transfer_files;
mod uncommitted;

use towline_proto::git::{Checkout, GitQuery};

use self::baseline::Baseline;
pub(crate) use self::bounds::Bounds;
pub use self::fingerprints::sha256;
pub use self::locating::is_checkout;
use self::notes::{Note, WorktreeNote};
use self::register::Register;
pub(crate) use self::removal::Occupant;
use self::session::Session;
use crate::Home;
use crate::environments::Environment;
use crate::prelude::*;

impl Session<'_> {
    /// `occupants` gives the processes that run on this machine, and `setup` what a setup command runs in.
    pub(crate) async fn answer(
        &self,
        query: GitQuery,
        occupants: impl FnOnce() -> Vec<Occupant>,
        setup: &Environment,
    ) -> Vec<Result<Checkout>> {
        match query {
            GitQuery::Locate { folders, guarded, with_rules, approval, is_brief } => {
                let mut found = Vec::new();
                for folder in folders {
                    let answer = async {
                        let checkout = match is_brief {
                            true => self.locate(&folder, guarded).await?,
                            false => self.locate_with_list(&folder, guarded).await?,
                        };
                        if let Some(approval) = approval {
                            self.approve(&checkout, approval).await?;
                        }
                        if with_rules { self.with_rules(checkout, guarded).await } else { Ok(checkout) }
                    };
                    found.push(answer.await);
                }
                found
            }
            GitQuery::Resolve { folder, revision, guarded, uncommitted } => {
                let answer = async {
                    let checkout = self.resolve(&folder, &revision, guarded).await?;
                    match uncommitted {
                        Some(wish) => self.with_uncommitted(checkout, wish, guarded).await,
                        None => Ok(checkout),
                    }
                };
                vec![answer.await]
            }
            GitQuery::Make { key, worktree } => {
                let made = async {
                    let (path, warnings) = self.make(&key, &worktree).await?;
                    self.set_up(&key, &worktree, None, setup).await?;
                    Ok(Checkout { warnings, ..self.locate(&path, false).await? })
                };
                vec![made.await]
            }
            GitQuery::Remove { repo, path, force } => vec![self.remove(&repo, &path, force, occupants).await],
        }
    }
}

const WORKTREE_FOLDERS: [&str; 2] = [Baseline::FOLDER, WorktreeNote::FOLDER];

impl Home {
    /// The folders of the worktrees that were made through this home and still exist.
    pub fn worktrees(&self) -> Result<Vec<String>> {
        made_through(&self.path)
    }

    /// The files that say which those are and what their results may hold, by their paths from the home.
    pub fn worktree_files(&self) -> Vec<String> {
        let names_in = |folder: &'static str| {
            let entries = std::fs::read_dir(self.path.join(folder)).into_iter().flatten().flatten();
            entries.map(move |entry| format!("{folder}/{}", entry.file_name().display()))
        };
        let all = WORKTREE_FOLDERS.into_iter().flat_map(names_in).chain([register::FILE.to_owned()]);
        all.filter(|name| Self::is_worktree_file(name)).collect()
    }

    pub fn is_worktree_file(name: &str) -> bool {
        let note = name.strip_suffix(".json").and_then(|name| name.split_once('/'));
        name == register::FILE
            || note.is_some_and(|(folder, key)| {
                WORKTREE_FOLDERS.contains(&folder) && key.bytes().all(|byte| byte.is_ascii_hexdigit())
            })
    }
}

pub(crate) fn made_through(home: &Path) -> Result<Vec<String>> {
    let paths = Register::read(home)?.made.into_iter().map(|made| made.path);
    Ok(paths.filter(|path| Path::new(path).exists()).collect())
}
