//! The workers of a `do` that was asked for here.
//!
//! The host starts those when a slot is free, and again for each round, so no single call stands for one start. What
//! the calls gave is written down instead, and a worker may have only that.

use towline_proto::agents::REVIEW_PROFILE;
use towline_proto::calls::*;
use towline_proto::git::is_within;
use towline_proto::link::{Context, Envelope};
use towline_proto::secret_hash;
use towline_proto::work::{Launch, Program, Variable};

use super::transfer::Grant;
use crate::prelude::*;

/// Stands for a setting that a call left to the host.
const ANY_AGENT: &str = "*";

fn hash(kind: &str, value: impl Into<Value>) -> String {
    secret_hash(&serde_json::json!([kind, value.into()]).to_string())
}

/// `is_here` judges the value of `--on`, which may be a list.
pub(super) fn grants(call: &Envelope, is_here: impl Fn(&Option<String>) -> bool) -> Option<Vec<Grant>> {
    let verb = call.verb.as_str();
    if ![Do::VERB, Revise::VERB, Retry::VERB, Land::VERB, RepoSet::VERB, Review::VERB, GiveVerdict::VERB]
        .contains(&verb)
    {
        return None;
    }
    let (body, context): (Value, Context) = (call.body.parse().ok()?, call.context.parse().ok()?);
    if verb == RepoSet::VERB {
        let hashes = body["permissions"].as_str().map(|it| hash("permissions", it)).into_iter();
        let hashes = hashes.chain(body["reviewer"].as_str().map(|agent| hash("reviewer", agent)));
        return Some(hashes.map(|hash| Grant::Lasting { hash }).collect());
    }
    if body["on"].as_str().is_some_and(|list| !list.split(',').any(|on| is_here(&Some(on.trim().to_owned()))))
    {
        return None;
    }
    let mut given =
        Vec::from_iter(body["env"].as_array().into_iter().flatten().map(|pair| hash("env", pair.clone())));
    given.extend(context.environment.map(|id| hash("environment", id.as_str())));
    let has_command = body["command"].as_array().is_some_and(|words| !words.is_empty());
    if verb == Review::VERB {
        given.push(hash("reviewer", body["agent"].as_str().unwrap_or(ANY_AGENT)));
    } else if has_command {
        given.push(hash("command", body["command"].clone()));
    } else if verb == Do::VERB || body["agent"].is_string() {
        given.push(hash("agent", body["agent"].as_str().unwrap_or(ANY_AGENT)));
        given.extend(["model", "effort", "permissions"].map(|setting| hash(setting, body[setting].clone())));
        given.extend(body["permissions"].is_null().then(|| hash("permissions", "edit")));
        for agent in body["fallback"].as_array().into_iter().flatten() {
            given.extend([hash("agent", agent.clone()), hash("permissions", "ask")]);
            given.extend(["model", "effort"].map(|setting| hash(setting, Value::Null)));
        }
    }
    let mut grants = Vec::from_iter(given.into_iter().map(|hash| Grant::Given { hash }));
    let cwd = context.cwd?;
    if verb == Do::VERB {
        let folder = body["cwd"].as_str().map(|folder| Path::new(&cwd).join(folder).display().to_string());
        grants.extend([Grant::Work { cwd: folder.unwrap_or_else(|| cwd.clone()) }, Grant::Receive { cwd }]);
    } else if [Retry::VERB, Review::VERB, Land::VERB].contains(&verb) {
        grants.push(Grant::Receive { cwd });
    }
    Some(grants)
}

/// What the calls made here have allowed, and the worktrees that Towline has made here.
pub(super) struct Allowance {
    pub(super) grants: Vec<Grant>,
    pub(super) made: Vec<String>,
}

impl Allowance {
    fn has(&self, kind: &str, value: impl Into<Value>) -> bool {
        let wanted = hash(kind, value);
        self.grants
            .iter()
            .any(|it| matches!(it, Grant::Given { hash } | Grant::Lasting { hash } if *hash == wanted))
    }

    fn has_reviewer(&self, agent: &str) -> bool {
        self.has("reviewer", ANY_AGENT) || self.has("reviewer", agent)
    }

    pub(super) fn has_check(&self, command: &str) -> bool {
        self.grants.contains(&Grant::Lasting { hash: secret_hash(command) })
    }

    /// Each as `NAME=value`.
    pub(super) fn has_variables(&self, mut pairs: impl Iterator<Item = String>) -> bool {
        pairs.all(|pair| self.has("env", pair))
    }

    pub(super) fn is_made(&self, folder: &str) -> bool {
        self.made.iter().any(|top| is_within(folder, top)) && !folder.contains("..")
    }

    fn works(&self, fits: impl Fn(&Path) -> bool) -> bool {
        self.grants.iter().any(|it| matches!(it, Grant::Work { cwd } if fits(cwd.as_ref())))
    }

    /// Whether all that a launch runs, and its place, was given. Its setup command is judged apart.
    pub(super) fn covers(&self, launch: &Launch) -> bool {
        // Every field is named, so that one that is added must be judged here.
        let Launch {
            id: _,
            actor: _,
            mode: _,
            piped: _,
            screen: _,
            orca_compat: _,
            budget: _,
            takes_over: _,
            reviews: _,
            moved: _,
            resumes: _,
            env_is_whole: _,
            program,
            cwd,
            env,
            assignment,
            worktree,
            environment,
        } = launch;
        let is_program = match program {
            Program::Command(words) => self.has("command", words.clone()),
            Program::Shell(_) => false,
            Program::Agent(agent)
                if agent.permissions.as_deref() == Some(REVIEW_PROFILE) && self.has_reviewer(&agent.name) =>
            {
                agent.model.is_none() && agent.effort.is_none() && agent.conversation.is_none()
            }
            Program::Agent(agent) => {
                let settings =
                    [("model", &agent.model), ("effort", &agent.effort), ("permissions", &agent.permissions)];
                (self.has("agent", ANY_AGENT) || self.has("agent", agent.name.as_str()))
                    && settings.into_iter().all(|(kind, value)| self.has(kind, value.clone()))
                    && !agent.conversation.as_ref().is_some_and(|id| id.starts_with('-'))
            }
        };
        let is_place = match (worktree, cwd) {
            (Some(new), _) => self.works(|asked| asked.starts_with(&new.from)),
            (None, Some(folder)) => self.works(|asked| self.is_made(folder) || asked == Path::new(folder)),
            (None, None) => false,
        };
        let mut environments = environment.iter().chain(worktree.iter().flat_map(|new| &new.environment));
        let pairs =
            env.iter().filter_map(|Variable { name, value }| Some(format!("{name}={}", value.as_ref()?)));
        is_program
            && is_place
            && self.has_variables(pairs)
            && environments.all(|id| self.has("environment", id.as_str()))
            && assignment.iter().flat_map(|it| &it.verify).all(|check| self.has_check(&check.command))
    }
}
