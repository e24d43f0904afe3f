//! Conflicts that are laid out in a commit's files. A worker resolves them by editing those, which
//! even an agent that cannot write to `.git` can do.

use std::collections::BTreeSet;

use towline_proto::Result;
use towline_proto::travel::Commit;

use super::apart::Apart;
use super::fingerprints::GitPath;
use super::git::Git;
use super::staging::Entries;

/// The files of a commit or tree that have a marker whose label matches `label`.
async fn marked(apart: &Apart, tree: &str, label: &str) -> Result<BTreeSet<String>> {
    let pattern = format!("^(<{{7,}}|>{{7,}}) ({label})");
    let listed =
        apart.find(&["grep", "--files-with-matches", "-z", "-I", "-E", &pattern, tree, "--"]).await?;
    let listed = listed.unwrap_or_default();
    Ok(listed.split('\0').filter_map(|line| Some(line.split_once(':')?.1.to_owned())).collect())
}

/// Gives each conflict of a merged tree a file with markers, and returns that tree and those files.
/// Git leaves none for a file that is binary, renamed or deleted, so there a note stands beside it.
pub(super) async fn lay_out(
    apart: &Apart,
    tree: &str,
    [ours, theirs]: [&Commit; 2],
    files: &[&str],
    account: &str,
) -> Result<(String, Vec<String>)> {
    let mut all = marked(apart, tree, theirs.as_str()).await?;
    let unmarked = files.iter().filter(|file| !all.contains(**file)).map(|file| format!("{file}.conflict"));
    let notes: Vec<_> = unmarked.chain(files.is_empty().then(|| "merge.conflict".into())).collect();
    if notes.is_empty() {
        return Ok((tree.to_owned(), all.into_iter().collect()));
    }
    let text = format!(
        "<<<<<<< {ours}\n{account}\n=======\nEach side's version is in the commit that its marker names: \
         git show COMMIT:PATH\nKeep what both sides meant, and then delete this file.\n>>>>>>> {theirs}\n"
    );
    let git = Git::clone(apart).with("GIT_INDEX_FILE", apart.path("merge.index"));
    let blob = git.feed(&["hash-object", "-w", "--stdin"], text.as_bytes()).await?.stdout;
    let blob = String::from_utf8_lossy(blob.trim_ascii());
    git.run(&["read-tree", tree]).await?;
    let lines = String::from_iter(notes.iter().map(|note| format!("100644 {blob}\t{note}\0")));
    git.feed(&["update-index", "-z", "--index-info"], lines.as_bytes()).await?;
    all.extend(notes);
    Ok((git.run(&["write-tree"]).await?, all.into_iter().collect()))
}

/// What is still open in `result`, of the conflicts between `sides` and of a merge that the worker
/// began itself.
pub(super) async fn open(
    apart: &Apart,
    result: &Commit,
    sides: &[Commit],
    index: &Entries,
) -> Result<Vec<String>> {
    let mut files = BTreeSet::new();
    if !sides.is_empty() {
        let labels = Vec::from_iter(sides.iter().map(Commit::as_str)).join("|");
        files = marked(apart, result.as_str(), &labels).await?;
    }
    if index.values().any(|entry| entry.is_unmerged) {
        let is_unmerged =
            |file: &String| index.get(&GitPath(file.clone().into_bytes())).is_some_and(|it| it.is_unmerged);
        files.extend(marked(apart, result.as_str(), ".").await?.into_iter().filter(is_unmerged));
    }
    for side in sides {
        if !apart.verdict(&["merge-base", "--is-ancestor", side.as_str(), result.as_str()]).await?.0 {
            files.insert(format!("the history, which has lost {side:.12}: merge that again"));
        }
    }
    Ok(files.into_iter().collect())
}
