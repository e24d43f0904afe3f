//! Git LFS, whose files are not in a commit. They travel in its bundle, as a commit of their own.

use std::fs::File;

use towline_proto::calls::Warning;
use towline_proto::transfer::{Commit, is_hex};

use super::command::Git;
use super::filters::LFS;
use super::fingerprints::{GitPath, sha256};
use super::isolated::Isolated;
use crate::prelude::*;
use crate::{blocking, os};

/// The ref of that commit in a bundle.
const CARRIER: &str = "refs/heads/lfs";
const POINTER: &str = "version https://git-lfs";
const LONGEST_POINTER: u64 = 1024;

fn object(records: &Path, id: &str) -> PathBuf {
    records.join(LFS).join("objects").join(&id[..2]).join(&id[2..4]).join(id)
}

async fn pointed_at(apart: &Isolated, commit: &Commit) -> Result<BTreeSet<String>> {
    let lines =
        apart.find(&["grep", "-h", "-I", "-E", "^oid sha256:[0-9a-f]{64}$", commit.as_str(), "--"]).await?;
    Ok(lines
        .unwrap_or_default()
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.1.to_owned()))
        .collect())
}

pub(crate) async fn is_pointer_at(git: &Git, commit: &Commit, path: &str) -> bool {
    let file = format!("{commit}:{path}");
    let size = git.run(&["cat-file", "-s", &file]).await.ok().and_then(|size| size.parse::<u64>().ok());
    size.is_some_and(|size| size < LONGEST_POINTER)
        && git.run(&["cat-file", "blob", &file]).await.is_ok_and(|text| text.starts_with(POINTER))
}

/// Those of the commits in between too, without which the history could not be pushed.
async fn added_since(apart: &Isolated, commit: &Commit, known: &[Commit]) -> Result<BTreeSet<String>> {
    let mut log =
        vec!["log", "--format=", "--patch", "--unified=0", "--no-ext-diff", "--no-textconv", "--no-color"];
    log.extend(
        ["-G^oid sha256:", commit.as_str(), "--not"].into_iter().chain(known.iter().map(Commit::as_str)),
    );
    let patches = apart.run(&[&log[..], &["--"]].concat()).await?;
    let ids = patches.lines().filter_map(|line| line.strip_prefix("+oid sha256:"));
    Ok(ids.filter(|id| id.len() == 64 && is_hex(id)).map(String::from).collect())
}

/// Gives git as it is to make the bundle, and the ref that it must add to it, if any. That has the
/// files which `commit` has and `known` has not, as far as they are on this machine.
pub(crate) async fn gather(
    apart: &Isolated,
    commit: &Commit,
    known: &[Commit],
) -> Result<(Git, Option<&'static str>)> {
    let Ok(records) = os::real_path(&apart.records.join(LFS)).and_then(|_| os::real_path(&apart.records))
    else {
        return Ok((Git::clone(apart), None));
    };
    let mut ids = pointed_at(apart, commit).await?;
    if let Some(latest) = known.first() {
        ids = &(&ids | &added_since(apart, commit, known).await?) - &pointed_at(apart, latest).await?;
    }
    // A link could lead to any file.
    ids.retain(|id| os::real_path(&object(&records, id)).is_ok_and(|real| real == object(&records, id)));
    if ids.is_empty() {
        return Ok((Git::clone(apart), None));
    }
    // The copies go with the bundle, rather than into the repository.
    apart
        .write("objects/info/alternates", records.join("objects").to_string_lossy().into_owned().into())
        .await?;
    let git = Git::clone(apart).without("GIT_OBJECT_DIRECTORY");
    let files = String::from_iter(ids.iter().map(|id| format!("{}\n", object(&records, id).display())));
    let blobs =
        git.feed(&["hash-object", "-w", "--no-filters", "--stdin-paths"], files.as_bytes()).await?.stdout;
    let blobs = String::from_utf8_lossy(&blobs);
    let lines =
        String::from_iter(blobs.lines().zip(&ids).map(|(blob, id)| format!("100644 blob {blob}\t{id}\n")));
    let tree = git.feed(&["mktree"], lines.as_bytes()).await?.stdout;
    let carrier =
        git.commit_tree(&String::from_utf8_lossy(tree.trim_ascii()), &[], "Carry LFS files").await?;
    git.run(&["update-ref", CARRIER, carrier.as_str()]).await?;
    Ok((git, Some(CARRIER)))
}

/// Stores the files that came in a bundle. `refs` is what git printed as it unpacked that.
pub(crate) async fn store(apart: &Isolated, refs: &str) -> Result<()> {
    let Some(carrier) = refs.lines().find_map(|line| line.strip_suffix(CARRIER)).map(str::trim) else {
        return Ok(());
    };
    for id in apart.run(&["ls-tree", "--name-only", carrier]).await?.lines() {
        if id.len() != 64 || !is_hex(id) || object(&apart.records, id).exists() {
            continue;
        }
        let (file, id) = (object(&apart.records, id), id.to_owned());
        let cannot = || Error::io(format!("cannot store the LFS file {id}"));
        let folder = file.parent().unwrap_or(&file);
        let draft = std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
        let draft = draft.map_err(cannot())?;
        apart
            .print_into(&["cat-file", "blob", &format!("{carrier}:{id}")], draft.reopen().map_err(cannot())?)
            .await?;
        let (cannot, id) = (cannot(), id.clone());
        let keep = move || match sha256(File::open(draft.path())?)? == id {
            true => os::persist(draft, &file),
            false => Err(std::io::Error::other("it came damaged")),
        };
        blocking(move || keep().map_err(cannot)).await?;
    }
    Ok(())
}

/// Names the files of a new worktree that are still pointers.
pub(crate) async fn missing(git: &Git, top: &Path) -> Result<Option<Warning>> {
    let listed = git.feed(&["ls-files", "-z", "--", ":(attr:filter=lfs)"], &[]).await?.stdout;
    let is_pointer = |path: &GitPath| {
        let file = path.under(top);
        file.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() < LONGEST_POINTER)
            && std::fs::read(file).is_ok_and(|bytes| bytes.starts_with(POINTER.as_bytes()))
    };
    let pointers = Vec::from_iter(GitPath::list(&listed).filter(is_pointer));
    let Some(first) = pointers.first() else { return Ok(None) };
    let others = if pointers.len() > 1 { format!(" and {} more", pointers.len() - 1) } else { String::new() };
    let message = format!(
        "the new worktree has Git LFS pointers in place of {first}{others}: LFS is not set up there, or \
         could not get the files. Run `git lfs install && git lfs pull` in {}",
        top.display()
    );
    Ok(Some(Warning { code: "lfs_missing".into(), message }))
}
