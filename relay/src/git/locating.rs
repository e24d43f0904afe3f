//! From a folder to its repository.

use towline_proto::git::{AddRules, Checkout, Tree};

use super::command::Git;
use super::filters::Occasion;
use super::origin;
use super::session::Session;
use crate::prelude::*;
use crate::{blocking, os};

/// Whether `folder` is the top of a checkout. An empty `.git` is none: Codex's sandbox leaves one in folders
/// that it lets a command write to, such as `/tmp`.
pub fn is_checkout(folder: &Path) -> bool {
    let records = folder.join(".git");
    records.read_dir().map_or_else(|_| records.exists(), |mut entries| entries.next().is_some())
}

impl Session<'_> {
    /// Its `worktrees` may have only the main one and `current`, since git reads every worktree to list them.
    pub(super) async fn locate(&self, folder: &str, guarded: bool) -> Result<Checkout> {
        match self.locate_usual(folder).await {
            Some((mut checkout, is_linked)) => {
                if let Some(tree) = checkout.current.as_mut().filter(|_| is_linked) {
                    tree.managed = self.register().await?.at(&tree.path).is_some();
                    checkout.worktrees.push(tree.clone());
                }
                Ok(checkout)
            }
            None => self.locate_with_list(folder, guarded).await,
        }
    }

    /// For a folder in a main worktree that has its own `.git`, or in one that such a repository has on record. It says
    /// whether it is the second, and then leaves that out of `worktrees`.
    async fn locate_usual(&self, folder: &str) -> Option<(Checkout, bool)> {
        const FACTS: &str = "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir \
            HEAD main-worktree/HEAD --symbolic-full-name HEAD main-worktree/HEAD";
        let asked = folder.to_owned();
        let folder = blocking(move || resolved(&asked)).await.ok()?;
        Path::new(&folder).ancestors().find(|above| is_checkout(above))?;
        self.require_git().await.ok()?;
        let (git, question) = (self.git(&folder), Vec::from_iter(FACTS.split_whitespace()));
        let settings = ["config", "--get-regexp", r"^(remote\.origin\.url|core\.bare)$"];
        let (facts, settings) = tokio::try_join!(git.run(&question), git.find(&settings)).ok()?;
        let [top, own, common, head, main_head, name, main_name] = Vec::from_iter(facts.lines())[..] else {
            return None;
        };
        let setting = |key: &str| settings.as_deref()?.lines().rev().find_map(|line| line.strip_prefix(key));
        let repo = common.strip_suffix("/.git").filter(|_| setting("core.bare") == Some(" false"))?;
        let is_linked = own != common;
        let belongs = match is_linked {
            false => top == repo,
            true => {
                let back = tokio::fs::read_to_string(format!("{own}/gitdir")).await.ok()?;
                own.rsplit_once('/')?.0 == format!("{common}/worktrees")
                    && back.trim_end() == format!("{top}/.git")
            }
        };
        let tree = |path: &str, head: &str, name: &str| Tree {
            path: path.to_owned(),
            branch: name.strip_prefix("refs/heads/").map(String::from),
            head: Some(head.to_owned()),
            managed: false,
        };
        let checkout = Checkout {
            repo: repo.to_owned(),
            is_git: true,
            origin: setting("remote.origin.url ").and_then(origin::normalised),
            worktrees: vec![tree(repo, main_head, main_name)],
            current: Some(tree(top, head, name)),
            folder,
            ..Checkout::default()
        };
        belongs.then_some((checkout, is_linked))
    }

    /// As [`Session::locate`], with all the repository's worktrees.
    pub(super) async fn locate_with_list(&self, folder: &str, guarded: bool) -> Result<Checkout> {
        let asked = folder.to_owned();
        let (folder, is_git) = blocking(move || {
            let folder = resolved(&asked)?;
            let path = Path::new(&folder);
            let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
            let is_git = is_bare || path.ancestors().any(is_checkout);
            Ok((folder, is_git))
        })
        .await?;
        let git = self.git(&folder);
        if is_git {
            self.require_git().await?;
        }
        let questions = async {
            let (listing, top) = (["worktree", "list", "--porcelain"], ["rev-parse", "--show-toplevel"]);
            tokio::join!(
                git.run(&listing),
                git.run(&top),
                git.find(&["config", "--get", "remote.origin.url"])
            )
        };
        let answers = if is_git { Some(questions.await) } else { None };
        let answers = answers.filter(|(listing, ..)| {
            !listing.as_ref().is_err_and(|error| error.message.contains("not a git repository (or any"))
        });
        let Some((listing, top, url)) = answers else {
            let itself = Tree { path: folder.clone(), ..Tree::default() };
            let (repo, worktrees) = (folder.clone(), vec![itself.clone()]);
            return Ok(Checkout { folder, repo, worktrees, current: Some(itself), ..Checkout::default() });
        };

        let register = self.register().await?;
        let mut entries: Vec<_> = listing?.split("\n\n").map(entry).collect();
        let top = top.ok();
        if !entries.iter().any(|(tree, _)| Some(&tree.path) == top.as_ref()) {
            // A `.git` file can point anywhere; only the repository's own list shows that it belongs.
            if guarded {
                return Err(Error::forbidden(format!(
                    "{folder} is no worktree of the repository that it names"
                )));
            }
            // Git lists a submodule under the folder of its records.
            if let Some(top) = &top {
                entries[0].0.path.clone_from(top);
            }
        }
        let repo = entries[0].0.path.clone();
        let made = BTreeSet::from_iter(register.made.iter().map(|made| &made.path));
        let managed = |(tree, _): (Tree, bool)| Tree { managed: made.contains(&tree.path), ..tree };
        let worktrees: Vec<_> = entries.into_iter().filter(|(_, is_bare)| !is_bare).map(managed).collect();
        let current = worktrees.iter().find(|tree| Some(&tree.path) == top.as_ref()).cloned();
        let origin = url?.as_deref().and_then(origin::normalised);
        Ok(Checkout { folder, repo, is_git: true, origin, worktrees, current, ..Checkout::default() })
    }

    pub(super) async fn resolve(&self, folder: &str, revision: &str, guarded: bool) -> Result<Checkout> {
        let mut checkout = self.locate(folder, guarded).await?;
        if checkout.is_git {
            checkout.resolved = self.git(&checkout.folder).base(revision).await?;
        }
        self.with_rules(checkout, guarded).await
    }

    pub(super) async fn with_rules(&self, mut checkout: Checkout, guarded: bool) -> Result<Checkout> {
        if checkout.is_git {
            let git = self.git(checkout.current.as_ref().map_or(&checkout.folder, |tree| &tree.path));
            // A restricted agent could name any file as the one to be read.
            checkout.rules = Some(self.add_rules(&git, !guarded).await?);
        }
        Ok(checkout)
    }

    async fn add_rules(&self, git: &Git, trusts_config: bool) -> Result<AddRules> {
        let scope = if trusts_config { "--includes" } else { "--global" };
        let (excludes, occasion) =
            (["config", scope, "--type=path", "core.excludesFile"], Occasion::new(!trusts_config));
        let (named, records, filters) =
            tokio::try_join!(git.find(&excludes), git.records(), self.filters(git, occasion))?;
        let variable = |name: &str| self.environment.variables.get(OsStr::new(name)).map(PathBuf::from);
        let settings = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        let users = named.map(|file| git.folder().join(file)).or(settings.map(|it| it.join("git/ignore")));
        let own = Some(records.join("info/exclude")).filter(|it| trusts_config || !it.is_symlink());
        let mut ignored = String::new();
        for file in users.into_iter().chain(own).filter(|file| file.is_file()) {
            let bytes =
                tokio::fs::read(&file).await.map_err(Error::io(format!("cannot read {}", file.display())))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let patterns = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            ignored.extend(patterns.flat_map(|line| [line, "\n"]));
        }
        if ignored.len() > AddRules::LARGEST {
            return Err(Error::invalid(
                "core.excludesFile and .git/info/exclude hold more than 256 KiB of patterns",
            ));
        }
        let filters = filters.0.into_iter();
        Ok(AddRules {
            ignored,
            filters: filters.filter(|(_, it)| it.cleans()).map(|(name, _)| name).collect(),
        })
    }
}

/// One entry of git's list, and whether it is a bare repository.
fn entry(text: &str) -> (Tree, bool) {
    let field = |prefix| text.lines().find_map(|line| line.strip_prefix(prefix)).map(String::from);
    let tree = Tree {
        path: field("worktree ").unwrap_or_default(),
        branch: field("branch refs/heads/"),
        head: field("HEAD ").filter(|commit| commit.bytes().any(|digit| digit != b'0')),
        managed: false,
    };
    (tree, text.lines().any(|line| line == "bare"))
}

/// A folder that exists, as git spells it. A relative one starts at the user's home.
pub(crate) fn resolved(folder: &str) -> Result<String> {
    let path = Path::new(folder);
    let path = std::env::home_dir().unwrap_or_default().join(path.strip_prefix("~").unwrap_or(path));
    let found = os::real_path(&path.join(".")).map(PathBuf::into_os_string);
    let text =
        found.and_then(|path| path.into_string().map_err(|_| std::io::Error::other("it is not UTF-8")));
    text.map_err(|cause| {
        Error::new(Code::RepoNotFound, format!("cannot use the folder {}: {cause}", path.display()))
    })
}
