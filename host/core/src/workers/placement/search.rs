//! From the flags of a call to a place.

use towline_proto::git::{
    Checkout, GitQuery, NewWorktree, Tree, Uncommitted, as_git_spells, default_base, is_within, validate_base,
};
use towline_proto::transfer::base_tasks;
use towline_proto::work::{Answer, Query};

use crate::auth::{Caller, access, agents};
use crate::calls::{Step, Wakeup};
use crate::prelude::*;
use crate::records::{launches, links};
use crate::transfer::{repos, worktrees, wsl_paths};

#[derive(Clone, Copy, Default)]
pub(crate) struct Flags<'a> {
    pub(crate) on: Option<&'a str>,
    pub(crate) cwd: Option<&'a str>,
    pub(crate) worktree: Option<&'a str>,
    pub(crate) repo: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
    pub(crate) base: Option<&'a str>,
    pub(crate) setup: Option<SetupChoice>,
    pub(crate) display_name: Option<&'a str>,
    pub(crate) comment: Option<&'a str>,
}

pub(crate) struct Place {
    pub(crate) machine: MachineRecord,
    /// The user's home if none.
    pub(crate) cwd: Option<String>,
    /// What git said of the worktree that a selector chose, which is its `current`.
    pub(crate) chosen: Option<Checkout>,
    /// A worktree to make first.
    pub(crate) new: Option<WorktreeRequest>,
}

impl Place {
    /// Whether a process runs in the worktree that was chosen, and not in another that lies inside that one.
    pub(crate) fn holds(&self, launch: &LaunchRecord) -> bool {
        let (Some(cwd), Some(top)) = (&launch.cwd, self.top()) else { return false };
        let mut others =
            self.chosen.iter().flat_map(|it| &it.worktrees).filter(|it| it.path.len() > top.len());
        launch.machine == self.machine.id && is_within(cwd, top) && !others.any(|it| is_within(cwd, &it.path))
    }

    fn top(&self) -> Option<&str> {
        self.chosen.as_ref().and_then(|it| Some(it.current.as_ref()?.path.as_str())).or(self.cwd.as_deref())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Selector<'a> {
    Current,
    Path { path: &'a str, repo_id: Option<&'a str> },
    Branch(&'a str),
    Name(&'a str),
    Issue(u64),
    New { is_child: bool },
}

impl<'a> Selector<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let id = text.strip_prefix("id:").unwrap_or(text).split_once("::");
        Ok(match (text, text.split_once(':'), id) {
            ("current" | "active", ..) => Self::Current,
            ("new-child", ..) => Self::New { is_child: true },
            ("new-top-level", ..) => Self::New { is_child: false },
            (_, Some(("path", path)), _) if !path.is_empty() => Self::Path { path, repo_id: None },
            (_, Some(("branch", name)), _) => Self::Branch(name.strip_prefix("refs/heads/").unwrap_or(name)),
            (_, Some(("name", name)), _) => Self::Name(name),
            (_, Some(("issue", number)), _) => Self::Issue(issue_number(number)?),
            (_, _, Some((repo_id, path))) => Self::Path { path, repo_id: Some(repo_id) },
            _ => {
                return Err(Error::invalid(
                    "--worktree takes current, id:REPO::PATH, path:DIR, branch:NAME, name:NAME, issue:N, new-child or new-top-level",
                ));
            }
        })
    }

    /// For a verb that makes no worktree.
    pub(crate) fn require_existing(text: Option<&str>) -> Result<()> {
        match text.map(Selector::parse).transpose()? {
            Some(Selector::New { .. }) => {
                Err(Error::invalid("--worktree must name one that exists").next("towline worktree create"))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn issue_number(text: &str) -> Result<u64> {
    let unfit = |_| Error::invalid(format!("{:?} is not the number of an issue", clipped(text, 40)));
    text.trim_start_matches('#').parse().map_err(unfit)
}

/// What a new worktree is to start from. Its machine has the default too, if it is the caller's own.
pub(crate) fn base_of(flags: Flags<'_>) -> Option<&str> {
    match flags.worktree.map(Selector::parse) {
        Some(Ok(Selector::New { is_child })) => flags.base.or(Some(default_base(is_child))),
        _ => None,
    }
}

/// Asks the caller's machine for the checkout that the caller is in. With `base`, also for the commit
/// that it means there, and for what that checkout keeps out of a commit.
pub(crate) fn ask_own<R>(cx: &Cx, caller: &Caller, base: Option<&str>) -> Result<Step<R>> {
    ask_own_with(cx, caller, base, None)
}

pub(crate) fn ask_own_with<R>(
    cx: &Cx,
    caller: &Caller,
    base: Option<&str>,
    uncommitted: Option<Uncommitted>,
) -> Result<Step<R>> {
    let folder = own_folder(cx, caller)?
        .ok_or_else(|| Error::new(Code::RepoNotFound, "the caller is in no folder").next("Give --repo"))?;
    let guarded = agents::restriction(cx, caller)?.is_some();
    let query = match base.filter(|base| base_tasks(base).is_none()) {
        Some(revision) => GitQuery::Resolve { folder, revision: revision.to_owned(), guarded, uncommitted },
        None => GitQuery::Locate {
            folders: vec![folder],
            guarded,
            with_rules: base.is_some(),
            approval: None,
            is_brief: true,
        },
    };
    Ok(ask(&caller.machine.id, query))
}

pub(crate) fn ask<R>(machine: &MachineId, query: GitQuery) -> Step<R> {
    Step::ask(machine.clone(), Query::Git { query })
}

pub(crate) fn checkouts(wakeup: Wakeup) -> Result<Vec<Result<Checkout>>> {
    wakeup.answer(|answer| if let Answer::Checkouts { checkouts } = answer { Some(checkouts) } else { None })
}

/// The answer to a question about one folder.
pub(crate) fn only(answers: Vec<Result<Checkout>>) -> Result<Checkout> {
    let unfit = || Err(Error::new(Code::VersionMismatch, "the relay's answer does not fit"));
    let checkout = answers.into_iter().next().unwrap_or_else(unfit)?;
    limits::check("the folder", &checkout.repo, 4 * limits::SUBJECT)?;
    limits::check("the origin", checkout.origin.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    Ok(checkout)
}

/// The caller's folder. An agent's is what its sandbox lets it write, so its word for it is not taken.
pub(crate) fn own_folder(cx: &Cx, caller: &Caller) -> Result<Option<String>> {
    Ok(match agents::restriction(cx, caller)? {
        Some(_) => launches::of(cx, &caller.record(cx)?)?.and_then(|launch| launch.cwd),
        None => caller.context.cwd.clone(),
    })
}

/// A path as the caller means it on `machine`.
pub(crate) fn from_caller(cx: &Cx, caller: &Caller, machine: &MachineRecord, path: &str) -> Result<String> {
    let path = wsl_paths::path_on(cx, machine, path)?;
    // The path is another machine's, so this one's idea of "absolute" does not apply.
    let is_rooted = path.starts_with(['/', '\\', '~']) || path.get(1..2) == Some(":");
    Ok(match &caller.context.cwd {
        Some(base) if !is_rooted && machine.id == caller.machine.id => format!("{base}/{path}"),
        _ => path,
    })
}

pub(crate) struct Search<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) flags: Flags<'a>,
    pub(crate) selector: Option<Selector<'a>>,
    pub(crate) machine: MachineRecord,
    pub(crate) is_here: bool,
    pub(crate) own: Option<String>,
    pub(crate) guarded: bool,
    /// What `--repo` names.
    pub(crate) repo: Option<RepoRecord>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(cx: &Cx, caller: &'a Caller, flags: Flags<'a>) -> Result<Self> {
        for text in [flags.cwd, flags.worktree, flags.repo].into_iter().flatten() {
            limits::check("the folder", text, 4 * limits::SUBJECT)?;
        }
        let selector = flags.worktree.map(Selector::parse).transpose()?;
        if flags.cwd.is_some() && (selector.is_some() || flags.repo.is_some()) {
            return Err(Error::invalid("give --cwd, or --worktree and --repo, not both"));
        }
        let about_new = flags.name.or(flags.base).or(flags.display_name).or(flags.comment).is_some()
            || flags.setup.is_some();
        if about_new && !matches!(selector, Some(Selector::New { .. })) {
            return Err(Error::invalid(
                "--name, --display-name, --comment, --base-branch and --setup go with --worktree new-child or new-top-level",
            ));
        }
        limits::check("the name", flags.name.unwrap_or_default(), limits::SUBJECT)?;
        flags.base.map(validate_base).transpose()?;
        if flags.repo.is_some() && matches!(selector, Some(Selector::Current)) {
            return Err(Error::invalid(
                "the current worktree is of the repository that you are in, so leave out --repo",
            ));
        }
        let by_id = match selector {
            Some(Selector::Path { repo_id, .. }) => repo_id.or(flags.repo),
            _ => flags.repo,
        };
        let by_id = by_id.filter(|_| flags.on.is_none()).map(|id| repos::machine_of(cx, caller, id));
        let by_id = by_id.transpose()?.flatten();
        let machine = access::target(cx, caller, flags.on.or(by_id.as_ref().map(|it| it.name.as_str())))?;
        let (is_here, own) = (machine.id == caller.machine.id, own_folder(cx, caller)?);

        let stays = matches!(selector, None | Some(Selector::Current | Selector::New { is_child: true }))
            && flags.repo.is_none()
            && flags.cwd.is_none_or(|cwd| is_here && Some(cwd) == own.as_deref());
        if !stays {
            let doing = "choose another folder than its own or a new-child worktree";
            agents::require_unrestricted(cx, caller, doing)?;
        }
        let repo = flags.repo.map(|text| repos::named(cx, caller, &machine, text)).transpose()?;
        let guarded = agents::restriction(cx, caller)?.is_some();
        Ok(Self { caller, flags, selector, machine, is_here, own, guarded, repo })
    }

    pub(crate) fn at(&self, cwd: Option<String>) -> Place {
        Place { machine: self.machine.clone(), cwd, chosen: None, new: None }
    }

    pub(crate) fn run(&self, cx: &mut Cx, answers: Option<Vec<Result<Checkout>>>) -> Result<Step<Place>> {
        let known = || -> Result<Vec<String>> {
            let repos =
                self.repo.clone().map_or_else(|| repos::on(cx, &self.machine.id), |it| Ok(vec![it]))?;
            Ok(repos.into_iter().map(|repo| repo.path).collect())
        };
        let locate = |machine, folders| Ok(ask(machine, GitQuery::locate(folders, self.guarded)));
        let base = base_of(self.flags).filter(|_| !self.is_here);
        let place = match (self.selector, answers) {
            (None, _) if self.flags.cwd.is_some() => self.at(self
                .flags
                .cwd
                .map(|cwd| from_caller(cx, self.caller, &self.machine, cwd))
                .transpose()?),
            (None, _) if self.repo.is_some() => self.at(self.repo.clone().map(|repo| repo.path)),
            (None, _) if self.is_here => self.at(self.own.clone()),
            (None, _) if self.own.is_none() || known()?.is_empty() => self.at(None),

            // Its repository may list a worktree whose folder is gone.
            (Some(Selector::Path { path, .. }), None) => {
                let path = from_caller(cx, self.caller, &self.machine, path)?;
                return locate(&self.machine.id, [vec![path], known()?].concat());
            }
            (Some(Selector::Branch(_) | Selector::Name(_) | Selector::Issue(_)), None) => {
                let own = self.own.clone().filter(|_| self.is_here && self.repo.is_none());
                return locate(&self.machine.id, own.into_iter().chain(known()?).collect());
            }
            (
                Some(Selector::Path { .. } | Selector::Branch(_) | Selector::Name(_) | Selector::Issue(_)),
                Some(answers),
            ) => self.selected(cx, answers)?,

            (Some(Selector::New { is_child }), None)
                if self.repo.is_some()
                    && !(self.own.is_some() && (is_child && self.is_here || base.is_some())) =>
            {
                self.new_worktree(cx, None, is_child)?
            }
            // Other worktrees may lie inside this one.
            (Some(Selector::Current), None) if let Some(own) = self.own.clone().filter(|_| self.is_here) => {
                return locate(&self.machine.id, vec![own]);
            }
            (_, None) => {
                links::require(cx, &self.machine.id)?;
                return ask_own(cx, self.caller, base);
            }
            (None, Some(answers)) => {
                let own = only(answers).map_err(|error| error.next("Name the folder with --cwd"))?;
                self.at(self.counterpart(cx, &own)?.map(|repo| repo.path))
            }
            (Some(Selector::Current), Some(answers)) => self.current(cx, only(answers)?)?,
            (Some(Selector::New { is_child }), Some(answers)) => {
                self.new_worktree(cx, Some(only(answers)?), is_child)?
            }
        };
        Ok(Step::Done(place))
    }

    /// The machine's checkout of the caller's repository.
    pub(crate) fn counterpart(&self, cx: &Cx, own: &Checkout) -> Result<Option<RepoRecord>> {
        let record = self.own_record(cx, own)?;
        if self.is_here {
            return Ok(Some(record));
        }
        if self.guarded && !record.added {
            return Ok(None);
        }
        match repos::matching(cx, &self.machine.id, record.origin.as_deref())? {
            None => repos::related(cx, &self.machine.id, &record),
            found => Ok(found),
        }
    }

    pub(crate) fn own_record(&self, cx: &Cx, own: &Checkout) -> Result<RepoRecord> {
        let mut record = RepoRecord::of(cx, &self.caller.machine.id, own)?;
        // An agent can write any origin into its repository's config; a person's `repo add` it cannot.
        if !(self.guarded || self.is_here || record.given.is_some()) {
            record.origin.clone_from(&own.origin);
        }
        Ok(record)
    }

    pub(crate) fn no_counterpart(&self, own: &Checkout) -> Error {
        let error = repos::missing(&self.machine, &format!("checkout of {}", own.repo));
        let error = match &own.origin {
            None => error.next("It has no origin to be matched by, so name it with --repo"),
            Some(_) if self.guarded => error.next("A person must also run repo add in this repository"),
            Some(_) => error,
        };
        match own.is_git && !self.guarded {
            true => error.next("Or send yours: --worktree new-child"),
            false => error,
        }
    }

    fn current(&self, cx: &Cx, mut own: Checkout) -> Result<Place> {
        if !self.is_here {
            let repo = self.counterpart(cx, &own)?.ok_or_else(|| self.no_counterpart(&own))?;
            return Ok(self.at(Some(repo.path)));
        }
        let plain = repos::on(cx, &self.machine.id)?.into_iter().filter(|repo| !repo.is_git && !own.is_git);
        let around = plain.filter(|repo| is_within(&own.folder, &repo.path));
        if let Some(RepoRecord { path, .. }) = around.max_by_key(|repo| repo.path.len()) {
            (own.current, own.repo) = (Some(Tree { path: path.clone(), ..Tree::default() }), path);
        }
        let tree = own.current.as_ref().ok_or_else(|| self.not_found())?;
        // The top of the worktree may be above what the sandbox allows.
        let cwd = if self.guarded { self.own.clone() } else { Some(tree.path.clone()) };
        Ok(Place { chosen: Some(own), ..self.at(cwd) })
    }

    fn selected(&self, cx: &Cx, answers: Vec<Result<Checkout>>) -> Result<Place> {
        let resolved = answers.first().and_then(|first| Some(first.as_ref().ok()?.folder.clone()));
        let is_meant = |checkout: &Checkout, tree: &Tree| {
            let view = || worktrees::view(cx, &self.machine, checkout, tree);
            Ok::<_, Error>(match self.selector {
                _ if self.repo.as_ref().is_some_and(|repo| repo.path != checkout.repo) => false,
                Some(Selector::Path { path, repo_id }) => {
                    as_git_spells(resolved.as_deref().unwrap_or(path)) == tree.path
                        && repo_id.is_none_or(|id| id == repos::id(&self.machine.id, &checkout.repo))
                }
                Some(Selector::Branch(name)) => tree.branch.as_deref() == Some(name),
                Some(Selector::Name(name)) => view()?.display_name == name,
                Some(Selector::Issue(number)) => view()?.linked_issue == Some(number),
                _ => false,
            })
        };
        let mut meant = std::collections::BTreeMap::new();
        for checkout in answers.iter().flatten() {
            for tree in &checkout.worktrees {
                if !is_meant(checkout, tree)? {
                    continue;
                }
                meant.insert(tree.path.clone(), Checkout { current: Some(tree.clone()), ..checkout.clone() });
            }
        }
        if meant.len() > 1 {
            let paths = Vec::from_iter(meant.into_keys()).join(" and ");
            return Err(Error::invalid(format!("--worktree fits {paths}; add --repo, or give path:DIR")));
        }
        let failure = answers.into_iter().filter_map(Result::err).find(|it| it.code != Code::RepoNotFound);
        let (path, chosen) = meant.pop_first().ok_or_else(|| failure.unwrap_or_else(|| self.not_found()))?;
        Ok(Place { chosen: Some(chosen), ..self.at(Some(path)) })
    }

    fn not_found(&self) -> Error {
        let (name, text) = (&self.machine.name, clipped(self.flags.worktree.unwrap_or_default(), 200));
        Error::new(Code::WorktreeNotFound, format!("{name} has no worktree {text:?}"))
            .next(format!("towline worktree list --on {name}"))
    }
}

pub(crate) struct WorktreeRequest {
    pub(crate) worktree: NewWorktree,
    pub(crate) new_worktree: LaunchWorktree,
    /// For its base, unless its machine is to look that up. It may have no item that can be brought.
    pub(crate) transfer: Option<TransferPlan>,
    pub(crate) origin: Option<TaskOrigin>,
}
