//! `land --keep-commits`: the worker's own commits on a branch's tip, without Towline's snapshots and merges.

use towline_proto::landing::Merge;
use towline_proto::transfer::Commit;

use crate::git::command::Git;
use crate::git::isolated::Isolated;
use crate::git::merges;
use crate::prelude::*;

/// Gives the last of them. `outcome` is the tree that the whole task comes to.
pub(super) async fn replay(
    git: &Git,
    apart: &Isolated,
    tip: &Commit,
    merge: &Merge,
    bases: &[Commit],
    outcome: &str,
) -> Result<Commit> {
    let format = "--format=%H%n%P%n%an%n%ae%n%ad%n%B";
    let mut log =
        vec!["log", "-z", "--reverse", "--topo-order", "--no-merges", "--no-show-signature", "--date=raw"];
    log.extend([format, "--ignore-missing", merge.result.as_str(), "--not", tip.as_str()]);
    log.extend(bases.iter().chain(&merge.base).map(Commit::as_str).chain(["--"]));
    let mut latest = tip.clone();
    for entry in apart.run(&log).await?.split_terminator('\0') {
        let [id, parent, name, email, date, message] = Vec::from_iter(entry.splitn(6, '\n'))[..] else {
            continue;
        };
        if email == "towline" || parent.is_empty() {
            continue;
        }
        let (own, parent): (Commit, Commit) = (id.to_owned().try_into()?, parent.to_owned().try_into()?);
        if parent == latest && !git.signs() {
            latest = own;
            continue;
        }
        let merged = merges::trees(apart, &merges::after(apart, &latest, Some(&parent)).await?, &own).await?;
        let tree = resolved(apart, merged, outcome).await?;
        if tree != apart.tree_of(&latest).await? {
            let author = [("NAME", name), ("EMAIL", email), ("DATE", date)];
            let git = author
                .iter()
                .fold(git.clone(), |git, (field, value)| git.with(&format!("GIT_AUTHOR_{field}"), value));
            latest = git.commit_as_user(&tree, &[&latest], message.as_bytes()).await?;
        }
    }
    Ok(latest)
}

/// A file that conflicts in one commit is given there as the task leaves it, since its worker has resolved that.
async fn resolved(apart: &Isolated, merged: merges::TreeMerge, outcome: &str) -> Result<String> {
    if merged.files.is_empty() {
        return Ok(merged.tree);
    }
    let git = Git::clone(apart)
        .with("GIT_INDEX_FILE", apart.path("replay.index"))
        .with("GIT_WORK_TREE", apart.path(""));
    git.run(&["read-tree", &merged.tree]).await?;
    let listed = String::from_iter(merged.files.iter().map(|file| format!(":(top,literal){file}\0")));
    let reset = ["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", outcome];
    git.feed(&reset, listed.as_bytes()).await?;
    git.run(&["write-tree"]).await
}
