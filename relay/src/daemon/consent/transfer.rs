//! Which commits may leave this machine, and which repositories may take some in.
//!
//! A transfer is many questions and may outlast the relay, so what a call here allows is written
//! down and holds for a time, rather than for one use.

use std::sync::Mutex;
use std::time::SystemTime;

use towline_proto::calls::*;
use towline_proto::files::{FileQuery, Span};
use towline_proto::forge::{BRANCH_PREFIX, ForgeQuery};
use towline_proto::git::{Checkout, default_base};
use towline_proto::landing::{LandingAnswer, LandingQuery};
use towline_proto::link::{Context, Envelope};
use towline_proto::records::Evidence;
use towline_proto::transfer::{Commit, TransferQuery, base_tasks};
use towline_proto::{LaunchId, TaskId, Time, secret_hash};

use crate::prelude::*;
use crate::{locked, versioned};

const FILE: &str = "travel.json";
const VERSION: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Grant {
    /// `worktree fetch` was run in this folder.
    Fetch { cwd: String },
    /// A start here, from this folder, is to have other tasks' results.
    Receive { cwd: String },
    /// A call here named this commit as the base of work elsewhere.
    Send { commit: Commit },
    /// A call here named this task's result as that.
    SendResult { task: TaskId },
    /// Allows nothing alone: it ties a commit to the task whose worker reported it here.
    Reported { task: TaskId, commit: Commit },
    /// A call in this folder asked for a landing.
    Land { cwd: String, push: bool },
    /// A call in this folder asked for a pull request, or with `is_read_only` to follow one.
    Pull { cwd: String, is_read_only: bool },
    /// This commit was made here of work that was done here, so a check may run it.
    Merged { commit: Commit },
    /// `do` was run in this folder, or named it.
    Work { cwd: String },
    /// A call here gave a task's worker the program, setting or variable with this hash.
    Given { hash: String },
    /// The same, for a check or a repository's default.
    Lasting { hash: String },
    /// `repo set --copy` was run in this folder.
    Copy { cwd: String, patterns: Vec<String> },
    /// `diff` was run here.
    Diff,
    /// `clean` was run here.
    Clean,
    /// `move` was run here, and the host has named this launch, which works in this folder.
    Leave { launch: LaunchId, cwd: String },
}

#[derive(Serialize, Deserialize)]
struct Granted {
    version: u32,
    /// Each with the time at which it lapses.
    grants: Vec<(Grant, Time)>,
}

pub(crate) struct Grants {
    folder: PathBuf,
    changing: Mutex<()>,
}

impl Grant {
    /// `is_here` judges the value of `--on`.
    pub(super) fn of(call: &Envelope, is_here: impl Fn(&Option<String>) -> bool) -> Option<Vec<Self>> {
        let cwd = || call.context.parse().ok().and_then(|context: Context| context.cwd);
        match call.verb.as_str() {
            WorktreeFetch::VERB => Some(vec![Self::Fetch { cwd: cwd()? }]),
            WorkerStart::VERB | WorktreeCreate::VERB => {
                let (on, base) = on_and_base(call)?;
                let tasks = base_tasks(&base)?;
                Some(match is_here(&on) {
                    true => vec![Self::Receive { cwd: cwd()? }],
                    false => tasks.into_iter().map(|task| Self::SendResult { task }).collect(),
                })
            }
            _ => None,
        }
    }

    /// Those for the commands that take a task by its name.
    pub(super) fn for_tasks(call: &Envelope) -> Option<Vec<Self>> {
        let verbs = [Do::VERB, Land::VERB, PlanApply::VERB, RepoSet::VERB, WorkerStart::VERB, RunLink::VERB];
        match call.verb.as_str() {
            Diff::VERB => return Some(vec![Self::Diff]),
            Clean::VERB => return Some(vec![Self::Clean]),
            verb if !verbs.contains(&verb) => return None,
            _ => {}
        }
        // The caller may be in a worktree that lies outside its main checkout.
        let (body, cwd): (Value, _) = (call.body.parse().ok()?, call.context.parse().ok()?.project?);
        let has =
            |flag: &str| body[flag] == true || body["plan"].as_str().is_some_and(|plan| plan_has(plan, flag));
        let (lands, is_read_only) =
            (call.verb == Land::VERB && !has("pr") || has("land"), call.verb == RunLink::VERB);
        let grants = [
            (has("pr") || is_read_only).then(|| Self::Pull { cwd: cwd.clone(), is_read_only }),
            lands.then(|| Self::Land { cwd: cwd.clone(), push: body["push"] == true }),
            body["verify"].as_str().map(|line| Self::Lasting { hash: secret_hash(line) }),
            serde_json::from_value(body["copy"].clone()).ok().map(|patterns| Self::Copy { cwd, patterns }),
        ];
        Some(grants.into_iter().flatten().collect())
    }

    fn lasts(&self) -> Duration {
        match self {
            Self::Diff | Self::Clean => DAY / 24,
            Self::Fetch { .. } | Self::Leave { .. } => DAY,
            Self::Land { .. } | Self::Merged { .. } => 7 * DAY,
            Self::Lasting { .. } | Self::Copy { .. } => 365 * DAY,
            Self::Receive { .. } | Self::Send { .. } | Self::SendResult { .. } => 7 * DAY,
            Self::Reported { .. } | Self::Work { .. } | Self::Given { .. } | Self::Pull { .. } => 30 * DAY,
        }
    }
}

fn plan_has(plan: &str, flag: &str) -> bool {
    let Ok(plan) = plan.parse::<toml::Table>() else { return false };
    let tasks = plan.get("tasks").and_then(|it| it.as_table()).into_iter().flat_map(|it| it.values());
    tasks.chain(plan.get("defaults")).any(|entry| entry.get(flag) == Some(&true.into()))
}

/// The value of `--on`, and what a new worktree there starts from.
pub(crate) fn on_and_base(call: &Envelope) -> Option<(Option<String>, String)> {
    let body: Value = call.body.parse().ok()?;
    let is_child = match body["worktree"].as_str() {
        _ if call.verb == WorktreeCreate::VERB => body["noParent"] != true,
        Some("new-child") => true,
        Some("new-top-level") => false,
        _ => return None,
    };
    let base = body["baseBranch"].as_str().unwrap_or(default_base(is_child));
    Some((body["on"].as_str().map(String::from), base.to_owned()))
}

impl Grants {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, changing: Mutex::default() }
    }

    fn standing(&self) -> Result<Vec<(Grant, Time)>> {
        let (now, stored) =
            (Time::from(SystemTime::now()), versioned::read(&self.folder.join(FILE), VERSION)?);
        let grants = stored.map(|stored: Granted| stored.grants).unwrap_or_default();
        Ok(grants.into_iter().filter(|(_, until)| *until > now).collect())
    }

    /// The host has been told which commit a call here named.
    pub(in crate::daemon) fn resolved(&self, checkouts: &[Result<Checkout>]) {
        let commits = checkouts.iter().flatten().filter_map(|checkout| checkout.resolved.clone());
        self.add(commits.map(|commit| Grant::Send { commit }).collect());
    }

    pub(in crate::daemon) fn reported(&self, task: TaskId, evidence: &Evidence) {
        let commit = evidence.result().and_then(|commit| commit.to_owned().try_into().ok());
        self.add(Vec::from_iter(commit.map(|commit| Grant::Reported { task, commit })));
    }

    pub(in crate::daemon) fn leaving(&self, launch: LaunchId, cwd: String) {
        self.add(vec![Grant::Leave { launch, cwd }]);
    }

    /// The host has been told what a worker's folder holds. That may be sent if the worker is being moved.
    pub(in crate::daemon) fn examined(&self, folder: &str, commit: &Commit) {
        if self.lets_leave(|_, cwd| cwd == folder).unwrap_or(false) {
            self.add(vec![Grant::Send { commit: commit.clone() }]);
        }
    }

    pub(super) fn lets_leave(&self, fits: impl Fn(&LaunchId, &str) -> bool) -> Result<bool> {
        Ok(self.current()?.iter().any(|it| matches!(it, Grant::Leave { launch, cwd } if fits(launch, cwd))))
    }

    pub(super) fn add(&self, new: Vec<Grant>) {
        if new.is_empty() {
            return;
        }
        let _changing = locked(&self.changing);
        let added = self.standing().and_then(|mut grants| {
            grants.retain(|(grant, _)| !new.contains(grant));
            grants.extend(new.into_iter().map(|it| (it.clone(), Time::from(SystemTime::now()) + it.lasts())));
            let _ = std::fs::create_dir_all(&self.folder);
            versioned::write(&self.folder.join(FILE), &Granted { version: VERSION, grants })
        });
        if let Err(error) = added {
            tracing::error!("a transfer will be refused: {error}");
        }
    }

    /// Whether a worktree made from the one at `from` may start from commits that the host names.
    pub(super) fn receives(&self, from: &str) -> Result<bool> {
        Ok(self.standing()?.iter().any(|(grant, _)| is_receiver(grant, from)))
    }

    pub(super) fn allow(&self, query: &TransferQuery) -> Result<bool> {
        use TransferQuery as Q;
        let grants = self.current()?;
        let fetches = |folder: &str| {
            grants.iter().any(|grant| matches!(grant, Grant::Fetch { cwd } if is_inside(cwd, folder)))
        };
        let receives = |folder: &str| grants.iter().any(|grant| is_receiver(grant, folder));
        Ok(match query {
            Q::Ancestors { commit, .. } | Q::Pack { commit, .. } => grants.iter().any(|grant| match grant {
                Grant::Send { commit: named } => named == commit,
                Grant::Reported { task, commit: reported } => {
                    reported == commit && grants.contains(&Grant::SendResult { task: task.clone() })
                }
                _ => false,
            }),
            Q::Holds { depot, .. }
            | Q::Known { depot, .. }
            | Q::Write { depot, .. }
            | Q::Unpack { depot, .. } => {
                let folder = &depot.folder;
                fetches(folder) || receives(folder) || lands(&grants, folder, false) || pulls(&grants, folder, true)
            }
            Q::Merge { depot, furnish, .. } => !furnish && receives(&depot.folder),
            Q::Branch { depot, .. } => fetches(&depot.folder),
            // It tells only a commit's id, which `worktree list` does too, and changes no branch.
            Q::Examine { depot, .. } => {
                grants.iter().any(|grant| matches!(grant, Grant::Fetch { .. }))
                    || self.lets_leave(|_, cwd| cwd == depot.folder)?
            }
            // There is a file only if its packing was allowed.
            Q::Read { .. } | Q::Discard { .. } => true,
            Q::Gather { depot, patterns } => grants.iter().any(|grant| {
                matches!(grant, Grant::Copy { cwd, patterns: named } if named == patterns && is_inside(cwd, &depot.folder))
            }),
            Q::Stash { .. } => false,
            // Whoever calls from here has a checkout.
            Q::Found { .. } => false,
        })
    }
}

impl Grants {
    /// The host has been given the outcome of merging `result`, which may have to be checked or repaired elsewhere.
    pub(in crate::daemon) fn merged(&self, result: Option<&Commit>, answer: &LandingAnswer) {
        let (tip, commit) = match answer {
            LandingAnswer::Merged { tip, commit } => (tip, commit),
            LandingAnswer::Conflict { tip, .. } | LandingAnswer::Diverged { tip, .. } => (tip, tip),
            LandingAnswer::Proposed { proposal } => (&proposal.base, &proposal.commit),
            _ => return,
        };
        let is_own = self.current().is_ok_and(|grants| result.is_some_and(|it| was_reported(&grants, it)));
        let own = is_own.then(|| Grant::Merged { commit: commit.clone() });
        self.add([tip, commit].map(|it| Grant::Send { commit: it.clone() }).into_iter().chain(own).collect());
    }

    pub(super) fn allow_landing(&self, query: &LandingQuery) -> Result<bool> {
        use LandingQuery as Q;
        let grants = self.current()?;
        Ok(match query {
            Q::Merge(merge) if merge.pull.is_some() => pulls(&grants, &merge.branch.repo, true),
            Q::Forge { branch, query: ForgeQuery::Read(_) } => pulls(&grants, &branch.repo, false),
            Q::Publish { branch, head, .. } | Q::Forge { branch, query: ForgeQuery::Open { head, .. } } => {
                head.starts_with(BRANCH_PREFIX) && pulls(&grants, &branch.repo, true)
            }
            Q::Fetch { branch, .. } => pulls(&grants, &branch.repo, true),
            Q::Merge(merge) => lands(&grants, &merge.branch.repo, false),
            Q::Advance { branch, .. } => lands(&grants, &branch.repo, false),
            Q::Push { branch, .. } => lands(&grants, &branch.repo, true),
            Q::Check(check) => grants.contains(&Grant::Merged { commit: check.commit.clone() }),
            Q::Clean(_) => grants.contains(&Grant::Clean),
            Q::Cancel { .. } => true,
            // It changes only a worktree that Towline made.
            Q::Update { .. } => grants
                .iter()
                .any(|grant| matches!(grant, Grant::Land { .. } | Grant::Pull { is_read_only: false, .. })),
        })
    }

    /// `made` has the worktrees that Towline made here.
    pub(super) fn allow_diff(&self, query: &FileQuery, made: &[String]) -> Result<bool> {
        let (FileQuery::Diff { depot, span, .. }, grants) = (query, self.current()?) else {
            return Ok(false);
        };
        let is_work = match span {
            Span::Commits { commit, .. } => {
                was_reported(&grants, commit) || grants.contains(&Grant::Send { commit: commit.clone() })
            }
            Span::Folder { .. } => {
                !depot.folder.contains("..") && made.iter().any(|top| is_inside(&depot.folder, top))
            }
        };
        Ok(is_work && grants.contains(&Grant::Diff))
    }

    pub(super) fn current(&self) -> Result<Vec<Grant>> {
        Ok(self.standing()?.into_iter().map(|(grant, _)| grant).collect())
    }
}

fn was_reported(grants: &[Grant], result: &Commit) -> bool {
    grants.iter().any(|grant| matches!(grant, Grant::Reported { commit, .. } if commit == result))
}

fn lands(grants: &[Grant], repo: &str, pushes: bool) -> bool {
    grants
        .iter()
        .any(|grant| matches!(grant, Grant::Land { cwd, push } if is_inside(cwd, repo) && (*push || !pushes)))
}

fn pulls(grants: &[Grant], repo: &str, writes: bool) -> bool {
    grants.iter().any(|it| matches!(it, Grant::Pull { cwd, is_read_only } if is_inside(cwd, repo) && !(writes && *is_read_only)))
}

fn is_receiver(grant: &Grant, folder: &str) -> bool {
    matches!(grant, Grant::Receive { cwd } if is_inside(cwd, folder))
}

fn is_inside(cwd: &str, folder: &str) -> bool {
    !folder.is_empty() && Path::new(cwd).starts_with(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_grants_open_and_those_that_have_lapsed_allow_nothing() {
        let grants = Grants::new(crate::fixture("travel/v1"));
        assert!(grants.receives("/srv/app").unwrap());
        assert!(!grants.receives("/srv/old").unwrap());
        assert_eq!(grants.standing().unwrap().len(), 5);
    }
}
