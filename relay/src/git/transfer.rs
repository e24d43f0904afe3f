//! This machine's end of a transfer: the answers to each [`TransferQuery`].

mod branches;
mod bundles;
mod merging;

use towline_proto::transfer::{
    CHECKOUTS_FOLDER, Commit, MOST_ANCESTORS, RepoFolder, TransferAnswer, TransferQuery, plain_name,
};

use super::session::Session;
use super::{locating, transfer_files};
use crate::blocking;
use crate::prelude::*;

impl Session<'_> {
    pub(crate) async fn answer_transfer(&self, query: TransferQuery) -> Result<TransferAnswer> {
        use {TransferAnswer as A, TransferQuery as Q};
        if !matches!(query, Q::Read { .. } | Q::Write { .. } | Q::Discard { .. }) {
            self.require_git().await?;
        }
        Ok(match query {
            Q::Examine { depot, task } => A::Work { work: self.work(&depot, task.as_ref()).await? },
            Q::Found { kin, name, like } => A::Founded { path: self.found(&kin, &name, &like).await? },
            Q::Holds { depot, commit } => A::Holds { holds: self.holds(&depot, &commit).await? },
            Q::Ancestors { depot, commit } => A::Commits { commits: self.ancestors(&depot, &commit).await? },
            Q::Known { depot, commits } => A::Commits { commits: self.known(&depot, &commits).await? },
            Q::Pack { depot, key, commit, known } => self.pack(&depot, &key, &commit, &known).await?,
            Q::Read { key, offset } => A::Chunk { bytes: self.read_chunk(&key, offset).await? },
            Q::Write { key, offset, bytes, .. } => {
                A::Written { length: self.write_chunk(&key, offset, bytes).await? }
            }
            Q::Unpack { depot, key, commit } => self.unpack(&depot, &key, &commit).await.map(|()| A::Done)?,
            Q::Gather { depot, patterns } => A::Files { files: self.gather(&depot, &patterns).await? },
            Q::Stash { key, files } => self.stash(&key, files).await.map(|()| A::Done)?,
            Q::Discard { key } => self.discard(&key).await.map(|()| A::Done)?,
            Q::Merge { depot, parts, furnish, keeps_conflicts } => {
                self.merge(&depot, &parts, furnish, keeps_conflicts).await?
            }
            Q::Branch { depot, dispatch, name, commit } => {
                self.branch(&depot, &dispatch, &name, &commit).await?
            }
        })
    }

    async fn found(&self, kin: &str, name: &str, like: &Commit) -> Result<String> {
        let inner = Path::new(CHECKOUTS_FOLDER)
            .join(format!("{:.8}", transfer_files::checked(kin)?))
            .join(plain_name(name));
        let path = blocking(move || {
            let path = Path::new(&locating::resolved("~")?).join(inner);
            std::fs::create_dir_all(&path).map_err(Error::io(format!("cannot make {}", path.display())))?;
            locating::resolved(&path.to_string_lossy())
        })
        .await?;
        let _changing = self.worktrees.changing.lock().await;
        self.git(&path).run(&["init", "--quiet", like.object_format()]).await?;
        Ok(path)
    }

    /// An unpacking that failed may have left the commit without its files or its history.
    async fn holds(&self, depot: &RepoFolder, commit: &Commit) -> Result<bool> {
        let git = self.git(&depot.folder).slow();
        if git.is_ancestor(commit.as_str(), "HEAD").await.unwrap_or(false) {
            return Ok(true);
        }
        let whole = [
            "rev-list",
            "--single-worktree",
            "--objects",
            "--quiet",
            commit.as_str(),
            "--not",
            "--all",
            "--",
        ];
        Ok(git.commit(commit.as_str()).await?.is_some() && git.run(&whole).await.is_ok())
    }

    /// All of the latest, which is where two histories usually part, and then ever fewer.
    async fn ancestors(&self, depot: &RepoFolder, commit: &Commit) -> Result<Vec<Commit>> {
        let list = ["rev-list", "--max-count=100000", commit.as_str(), "--"];
        let listed = self.git(&depot.folder).slow().run(&list).await?;
        let all: Vec<_> = listed.lines().collect();
        let places = std::iter::successors(Some(1), |place| Some(place + 1 + place / 50));
        let mut sample = Vec::from_iter(places.map_while(|place| all.get(place)).take(MOST_ANCESTORS - 1));
        // Two repositories of one project have at least that in common.
        sample.extend(all[1..].last().filter(|first| sample.last() != Some(first)));
        sample.into_iter().map(|id| id.to_string().try_into()).collect()
    }

    async fn known(&self, depot: &RepoFolder, commits: &[Commit]) -> Result<Vec<Commit>> {
        let Some(like) = commits.first() else { return Ok(Vec::new()) };
        // Apart, since a partial clone would try to fetch each one that it lacks.
        let apart = self.apart(&self.git(&depot.folder), like).await?;
        let mut list = vec!["rev-list", "--no-walk", "--ignore-missing"];
        list.extend(commits.iter().map(Commit::as_str));
        apart.run(&list).await?.lines().map(|id| id.to_owned().try_into()).collect()
    }
}
