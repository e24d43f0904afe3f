//! Filling a new worktree's submodules, and finding the work that is left in them.

use towline_proto::calls::Warning;

use super::command::Git;
use super::filters::Filters;
use super::fingerprints::GitPath;
use super::selecting::{EARLIER, Selection, Survey};
use super::session::Session;
use crate::git;
use crate::prelude::*;

impl Session<'_> {
    /// Each comes from its twin in the checkout at `from` if that has one, which needs no network,
    /// and else from its URL. `git` runs in the worktree at `top`.
    pub(super) async fn fill_submodules(
        &self,
        git: &Git,
        top: &Path,
        from: &Path,
        guarded: bool,
    ) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut waiting = vec![(top.to_owned(), from.to_owned())];
        while let Some((parent, from)) = waiting.pop() {
            let git = git.clone().at(&parent);
            for (name, path) in declared(&git, &parent).await {
                let (folder, twin) = (parent.join(&path), from.join(&path));
                let why = match guarded {
                    true => {
                        Some("a restricted agent asked for the worktree, so nothing is cloned".to_owned())
                    }
                    false => fill(&git, &name, &path, &folder, &twin).await.err().map(|error| error.message),
                };
                let Some(why) = why else {
                    waiting.push((folder, twin));
                    continue;
                };
                let path = folder.strip_prefix(top).unwrap_or(&folder).display();
                let message = format!("the submodule {path} is empty in the new worktree: {why}");
                warnings.push(Warning { code: "submodule_missing".into(), message });
            }
        }
        warnings
    }

    /// A result holds only a submodule's commit, and that only if others can get it.
    pub(super) async fn stage_submodules(
        &self,
        survey: &Survey<'_>,
        selection: &mut Selection,
    ) -> Result<()> {
        let Survey { staging, changes, committed, .. } = *survey;
        for (path, _) in survey.entries.iter().filter(|(_, entry)| entry.is_submodule()) {
            let folder = path.under(&staging.top);
            let is_uncommitted = changes.modified.contains(path) || changes.staged.contains(path);
            let is_earlier = survey.baseline.is_some_and(|it| it.earlier.matches(&staging.top, path));
            if !git::is_checkout(&folder) {
                if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
                    selection.leave_out(path, "is a submodule that is not checked out");
                } else if changes.modified.contains(path) {
                    staging.add([path]).await?;
                }
                continue;
            }
            if is_uncommitted && is_earlier {
                selection.leave_out(path, EARLIER);
            } else if is_uncommitted || committed.contains(path) {
                match self
                    .git(&folder)
                    .run(&["rev-list", "--max-count=1", "HEAD", "--not", "--remotes", "--"])
                    .await
                {
                    Ok(unpushed) if unpushed.is_empty() => staging.add([path]).await?,
                    _ => selection.leave_out(path, "is a submodule with commits that were not pushed"),
                }
            }
            for file in self.changes_in_submodule(&folder).await? {
                selection.leave_out(&GitPath([&path.0, &b"/"[..], &file.0].concat()), "is in a submodule");
            }
        }
        Ok(())
    }

    /// The uncommitted files of a submodule, and of those inside it.
    pub(super) async fn changes_in_submodule(&self, folder: &Path) -> Result<Vec<GitPath>> {
        let staging = self.staging(folder, Filters::default(), None, None).await?;
        let mut files = Vec::from_iter(staging.changes().await?.all());
        for (path, entry) in staging.entries().await? {
            let inner = path.under(folder);
            if entry.is_submodule() && !inner.is_symlink() && git::is_checkout(&inner) {
                let found = Box::pin(self.changes_in_submodule(&inner)).await?;
                files.extend(found.iter().map(|file| GitPath([&path.0, &b"/"[..], &file.0].concat())));
            }
        }
        Ok(files)
    }
}

/// The name and path of each submodule that `.gitmodules` declares and the commit has.
pub(crate) async fn declared(git: &Git, top: &Path) -> Vec<(String, String)> {
    if !top.join(".gitmodules").is_file() {
        return Vec::new();
    }
    let list = ["config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
    let listed = git.find(&list).await.inspect_err(|error| tracing::warn!("no submodule is seen: {error}"));
    let listed = listed.ok().flatten().unwrap_or_default();
    let entry = |entry: &str| {
        let (key, path) = entry.split_once('\n')?;
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        let is_inside = Path::new(path).components().all(|it| matches!(it, std::path::Component::Normal(_)));
        let is_folder = top.join(path).symlink_metadata().is_ok_and(|it| it.is_dir());
        (is_inside && is_folder && !path.is_empty()).then(|| (name.to_owned(), path.to_owned()))
    };
    listed.split('\0').filter_map(entry).collect()
}

async fn fill(git: &Git, name: &str, path: &str, folder: &Path, twin: &Path) -> Result<()> {
    let git = git.clone().with("GIT_LITERAL_PATHSPECS", "1");
    // With `--checkout`, no config can name a command to run in its place.
    let update = |init: &'static [&str]| {
        [&["submodule", "--quiet", "update", "--checkout"], init, &["--", path]].concat()
    };
    if git::is_checkout(twin) {
        let setting = |part| format!("submodule.{name}.{part}");
        let local = git.clone().with("GIT_ALLOW_PROTOCOL", "file").setting(&setting("active"), "true");
        let cloned = local.setting(&setting("url"), &twin.to_string_lossy()).run(&update(&[])).await;
        if let Ok(Some(url)) = git.clone().at(twin).find(&["config", "remote.origin.url"]).await
            && git::is_checkout(folder)
        {
            git.clone().at(folder).run(&["config", "--", "remote.origin.url", &url]).await?;
        }
        if cloned.is_ok() {
            return Ok(());
        }
    }
    git.without("GIT_ALLOW_PROTOCOL").run(&update(&["--init"])).await.map(drop)
}
