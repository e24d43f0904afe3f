//! The remotes of the user's checkout: which is pushed to, which has the pull requests, and where their branches are.

use towline_proto::landing::Branch;
use towline_proto::transfer::Commit;

use crate::forge::Address;
use crate::git::command::Git;
use crate::git::filters::LFS;
use crate::git::session::Session;
use crate::prelude::*;

pub(crate) struct Remote {
    pub(crate) name: String,
    pub(crate) address: Address,
}

/// Where a pull request's branches are.
pub(crate) struct Remotes {
    pub(crate) head: Remote,
    /// None if no other remote is for pull requests.
    pub(crate) base: Option<Remote>,
    /// In place of that, the URL of the repository that `head` is a fork of.
    pub(crate) parent: Option<String>,
}

impl Session<'_> {
    /// Git for the network, with the user's own credentials.
    pub(super) async fn online(&self, repo: &str) -> Result<Git> {
        let git = self.git(repo).slow().fetching();
        self.require_trusted_programs(&git, |key| !key.starts_with("gpg.")).await.map(|()| git)
    }

    pub(crate) async fn remotes(&self, Branch { repo, name, .. }: &Branch) -> Result<Remotes> {
        let git = self.git(repo);
        let all = git.run(&["remote"]).await?;
        let existing = |name: &'static str| all.lines().any(|it| it == name).then_some(name);
        let head = for_push(&git, name, existing("origin")).await?;
        // `gh repo set-default` writes this.
        let chosen = git.find(&["config", "--get-regexp", r"^remote\..*\.gh-resolved$", "^base$"]).await?;
        let chosen =
            chosen.as_deref().and_then(|it| Some(it.strip_prefix("remote.")?.split_once(".gh-resolved")?.0));
        let base = match chosen.or(existing("upstream")) {
            Some(name) => Some(remote(&git, name).await?),
            None => None,
        };
        Ok(Remotes { head: remote(&git, &head).await?, base, parent: None })
    }
}

async fn remote(git: &Git, name: &str) -> Result<Remote> {
    let Some(written) = git
        .find(&["config", "--get", &format!("remote.{name}.url")])
        .await?
        .filter(|_| !name.starts_with('-'))
    else {
        return Err(Error::new(
            Code::GitFailed,
            format!("the repository has no remote {name}, and a pull request needs one"),
        ));
    };
    // An `insteadOf` may lead from a short name to the server, or from the server to a mirror.
    let address = match Address::parse(&written) {
        Some(address) if address.api_url.is_some() => Some(address),
        written => Address::parse(&git.run(&["remote", "get-url", name]).await?).or(written),
    };
    let unfit = || {
        Error::new(
            Code::GitFailed,
            format!("the URL of the remote {name} does not end in OWNER/NAME, as GitHub's do"),
        )
    };
    Ok(Remote { name: name.to_owned(), address: address.ok_or_else(unfit)? })
}

/// As git chooses it, but with `usual` before the remote that the branch is pulled from.
pub(super) async fn for_push(git: &Git, branch: &str, usual: Option<&str>) -> Result<String> {
    let tracked = usual.is_none().then(|| format!("branch.{branch}.remote"));
    for key in [format!("branch.{branch}.pushRemote"), "remote.pushDefault".into()].into_iter().chain(tracked)
    {
        if let Some(remote) =
            git.find(&["config", "--get", &key]).await?.filter(|it| it != "." && !it.starts_with('-'))
        {
            return Ok(remote);
        }
    }
    Ok(usual.unwrap_or("origin").into())
}

/// It never forces.
pub(super) async fn push(git: &Git, remote: &str, commit: &Commit, branch: &str) -> Result<()> {
    // No hook runs, so that of LFS does not either.
    if git.records().await?.join(LFS).join("objects").read_dir().is_ok_and(|mut all| all.next().is_some()) {
        git.run(&[LFS, "push", remote, commit.as_str()]).await?;
    }
    git.run(&["push", "--quiet", "--no-follow-tags", remote, &format!("{commit}:refs/heads/{branch}")])
        .await
        .map(drop)
}

/// Where a branch is on the remote. Its commits are fetched, and no ref changes.
pub(super) async fn tip(git: &Git, remote: &str, branch: &str) -> Result<Option<Commit>> {
    let full = format!("refs/heads/{branch}");
    let listed = git.run(&["ls-remote", remote, &full]).await?;
    let Some(id) = listed.lines().find_map(|line| line.strip_suffix(&full)?.strip_suffix('\t')) else {
        return Ok(None);
    };
    if git.commit(id).await?.is_none() {
        let quietly = [
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--no-auto-gc",
            "--refmap=",
        ];
        git.run(&[&["fetch"], &quietly[..], &[remote, &full]].concat()).await?;
    }
    id.to_owned().try_into().map(Some)
}

impl Remotes {
    pub(super) async fn base_tip(&self, git: &Git, branch: &str) -> Result<Commit> {
        const PARENT: &str = "towline-parent";
        let found = match &self.parent {
            Some(url) => {
                tip(&git.clone().setting(&format!("remote.{PARENT}.url"), url), PARENT, branch).await?
            }
            None => tip(git, &self.base.as_ref().unwrap_or(&self.head).name, branch).await?,
        };
        let missing = format!(
            "the remote has no branch {branch} to open a pull request for; push it, or name one with --into"
        );
        found.ok_or_else(|| Error::new(Code::GitFailed, missing))
    }
}
