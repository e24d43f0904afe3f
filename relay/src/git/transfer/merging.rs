//! One commit to start from, out of several. No worktree is used.

use towline_proto::transfer::{Commit, Conflicts, Part, RepoFolder, TransferAnswer};
use towline_proto::{Error, Result};

use crate::git::conflicts;
use crate::git::isolated::Isolated;
use crate::git::session::Session;

impl Session<'_> {
    pub(super) async fn merge(
        &self,
        depot: &RepoFolder,
        parts: &[Part],
        furnish: bool,
        keeps_conflicts: bool,
    ) -> Result<TransferAnswer> {
        let mut conflicts = Conflicts::default();
        let first = parts.first().ok_or_else(|| Error::invalid("there is nothing to start from"))?;
        let (real, mut commit, mut left) = (self.depot(depot).await?, first.commit.clone(), Vec::new());
        if parts.len() > 1 {
            let apart = self.apart(&real, &commit).await?;
            for (place, part) in parts.iter().enumerate().skip(1) {
                match merged(&apart, &commit, part, keeps_conflicts.then_some(&mut conflicts)).await? {
                    Ok(merged) => commit = merged,
                    Err(why) => left.push((place, why)),
                }
            }
        }
        if furnish {
            let _changing = self.worktrees.changing.lock().await;
            if real.commit("HEAD").await?.is_none() {
                self.check_out(&real, &commit, depot.guarded).await?;
                real.run(&["update-ref", "--no-deref", "HEAD", commit.as_str()]).await?;
            }
        }
        Ok(TransferAnswer::Merged { commit, left, conflicts })
    }
}

/// The inner error says why they do not merge. With `kept`, a conflict is laid out and added to that.
async fn merged(
    apart: &Isolated,
    ours: &Commit,
    part: &Part,
    kept: Option<&mut Conflicts>,
) -> Result<Result<Commit, String>> {
    let theirs = &part.commit;
    match apart.find(&["merge-base", ours.as_str(), theirs.as_str()]).await? {
        None => return Ok(Err("they have no commit in common".into())),
        Some(base) if base == theirs.as_str() => return Ok(Ok(ours.clone())),
        Some(base) if base == ours.as_str() => return Ok(Ok(theirs.clone())),
        Some(_) => {}
    }
    let merge = ["merge-tree", "--write-tree", "--name-only", "-z", ours.as_str(), theirs.as_str()];
    let (is_clean, said) = match apart.verdict(&merge).await {
        Ok(outcome) => outcome,
        Err(error) => return Ok(Err(format!("merging takes git 2.38 or newer, and {error}"))),
    };
    // The tree, the files that conflict, an empty field, and then git's messages among their paths.
    let mut fields = said.split('\0');
    let mut tree = fields.next().unwrap_or_default().to_owned();
    if !is_clean {
        let files = Vec::from_iter(fields.by_ref().take_while(|file| !file.is_empty()));
        let messages = fields.filter(|it| it.starts_with("CONFLICT") && it.contains("): ")).map(str::trim);
        let messages = Vec::from_iter(messages.take(20));
        let Some(kept) = kept else { return Ok(Err(messages.join("; "))) };
        let marked;
        (tree, marked) = conflicts::lay_out(apart, &tree, [ours, theirs], &files, &messages).await?;
        let new = Vec::from_iter(marked.into_iter().filter(|file| !kept.files.contains(file)));
        kept.files.extend(new);
        kept.sides.extend([ours.clone(), theirs.clone()]);
    }
    apart.commit_tree(&tree, &[ours, theirs], &format!("Merge {}", part.label)).await.map(Ok)
}
