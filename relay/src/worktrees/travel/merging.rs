//! One commit to start from, out of several. No worktree is used, and no conflict is left in a file.

use towline_proto::travel::{Commit, Depot, Part, TravelAnswer};
use towline_proto::{Error, Result};

use crate::worktrees::Workshop;
use crate::worktrees::apart::Apart;

impl Workshop<'_> {
    pub(super) async fn merge(&self, depot: &Depot, parts: &[Part], furnish: bool) -> Result<TravelAnswer> {
        let first = parts.first().ok_or_else(|| Error::invalid("there is nothing to start from"))?;
        let (real, mut commit, mut left) = (self.depot(depot).await?, first.commit.clone(), Vec::new());
        if parts.len() > 1 {
            let apart = self.apart(&real, &commit).await?;
            for (place, part) in parts.iter().enumerate().skip(1) {
                match merged(&apart, &commit, part).await? {
                    Ok(merged) => commit = merged,
                    Err(why) => left.push((place, why)),
                }
            }
        }
        if furnish {
            let _changing = self.worktrees.changing.lock().await;
            if real.commit("HEAD").await?.is_none() {
                self.check_out(&depot.folder, &commit, depot.guarded).await?;
                real.run(&["update-ref", "--no-deref", "HEAD", commit.as_str()]).await?;
            }
        }
        Ok(TravelAnswer::Merged { commit, left })
    }
}

/// The inner error says why they do not merge.
async fn merged(apart: &Apart, ours: &Commit, part: &Part) -> Result<Result<Commit, String>> {
    let theirs = &part.commit;
    match apart.find(&["merge-base", ours.as_str(), theirs.as_str()]).await? {
        None => return Ok(Err("they have no commit in common".into())),
        Some(base) if base == theirs.as_str() => return Ok(Ok(ours.clone())),
        Some(base) if base == ours.as_str() => return Ok(Ok(theirs.clone())),
        Some(_) => {}
    }
    match apart.verdict(&["merge-tree", "--write-tree", ours.as_str(), theirs.as_str()]).await {
        Ok((true, tree)) => {
            apart.commit_tree(&tree, &[ours, theirs], &format!("Merge {}", part.label)).await.map(Ok)
        }
        Ok((false, said)) => {
            let conflicts = said.lines().filter(|line| line.starts_with("CONFLICT")).take(20);
            Ok(Err(conflicts.collect::<Vec<_>>().join("; ")))
        }
        Err(error) => Ok(Err(format!("merging takes git 2.38 or newer, and {error}"))),
    }
}
