//! Whether a launch is the one that a call asked for.

use std::path::Path;

use towline_proto::agents::AgentLaunch;
use towline_proto::calls::AgentFlags;
use towline_proto::link::Context;
use towline_proto::records::Verify;
use towline_proto::secret_hash;
use towline_proto::work::{Launch, Program, Variable};

use super::git::{self, Asked};

#[derive(PartialEq)]
pub(super) struct Start {
    program: String,
    cwd: Option<String>,
    /// Each as `NAME=value`.
    env: Vec<String>,
    context: Context,
    /// `--worktree current`: the top of the caller's worktree.
    is_current: bool,
    new: Option<Asked>,
    verify: Option<Verify>,
}

impl Start {
    pub(super) fn new(program: Program, cwd: Option<String>, env: Vec<String>, context: Context) -> Self {
        Self { program: hash(&program), cwd, env, context, is_current: false, new: None, verify: None }
    }

    /// With the values of `--worktree`, `--name` and `--base-branch`.
    pub(super) fn placed(
        mut self: Box<Self>,
        selector: Option<String>,
        name: Option<String>,
        base: Option<String>,
    ) -> Box<Self> {
        match selector.as_deref() {
            Some("new-child" | "new-top-level") => self.new = Some(Asked::new(&self.context, name, base)),
            Some("current" | "active") => self.is_current = true,
            Some(selector) => self.cwd = git::spelled(selector).map(String::from),
            None => {}
        }
        self
    }

    pub(super) fn verified(mut self: Box<Self>, verify: Option<Verify>) -> Box<Self> {
        self.verify = verify;
        self
    }

    pub(super) fn is(&self, launch: &Launch) -> bool {
        // Every field is named, so that one that is added must be judged here.
        let Launch {
            id: _,
            actor: _,
            mode: _,
            program,
            cwd,
            env,
            env_is_whole: _,
            piped: _,
            screen: _,
            assignment,
            resumes,
            orca_compat: _,
            budget: _,
            takes_over: _,
            reviews: _,
            moved: _,
            worktree,
            environment,
        } = launch;
        let is_fresh = resumes.is_none() && conversation(program).is_none();
        is_fresh
            && hash(program) == self.program
            && assignment.as_ref().and_then(|given| given.verify.as_ref()) == self.verify.as_ref()
            && match (&self.new, worktree) {
                (Some(asked), Some(new)) => asked.is(new),
                (None, None) => self.is_folder(cwd.as_deref().map(Path::new), program),
                _ => false,
            }
            && self.is_environment(env)
            && (environment.is_none() || *environment == self.context.environment)
    }

    fn is_folder(&self, folder: Option<&Path>, program: &Program) -> bool {
        let (given, base) = (self.cwd.as_deref().map(Path::new), self.context.cwd.as_deref().map(Path::new));
        match (given, base, folder) {
            (Some(given), Some(base), Some(folder)) => folder == given || folder == base.join(given),
            // A restricted agent's helper gets that agent's folder, wherever in it the call was made.
            (None, Some(base), Some(folder)) if self.is_current || matches!(program, Program::Agent(_)) => {
                base.starts_with(folder)
            }
            _ => folder == given.or(base),
        }
    }

    /// A variable with no value was lost to a restart of the host, and fails the launch.
    fn is_environment(&self, env: &[Variable]) -> bool {
        let is_given = |name: &str, value: &str| {
            self.env.iter().any(|pair| pair.split_once('=') == Some((name, value)))
                || self.context.env.iter().flatten().any(|(own, is)| own == name && is == value)
                || (name == "PATH" && self.context.path.as_deref() == Some(value))
        };
        env.iter().all(|Variable { name, value }| value.as_ref().is_none_or(|value| is_given(name, value)))
    }
}

/// What `--agent` or a command after `--` asks for.
pub(super) fn program(flags: AgentFlags, command: &[String]) -> Program {
    let Some(name) = flags.agent.clone() else { return Program::Command(command.to_vec()) };
    let (model, effort, permissions) = (flags.model.clone(), flags.effort.clone(), flags.permissions.clone());
    Program::Agent(AgentLaunch { name, model, effort, permissions, ..AgentLaunch::default() }.into())
}

/// Of the part of a program that its caller chooses. It is stored, so its input never changes shape.
pub(super) fn hash(program: &Program) -> String {
    let chosen = match program {
        Program::Command(words) => serde_json::json!(["command", words]),
        Program::Shell(line) => serde_json::json!(["shell", line]),
        Program::Agent(agent) => {
            serde_json::json!(["agent", agent.name, agent.model, agent.effort, agent.permissions])
        }
    };
    secret_hash(&chosen.to_string())
}

fn conversation(program: &Program) -> Option<&str> {
    if let Program::Agent(agent) = program { agent.conversation.as_deref() } else { None }
}

/// A chat that goes on brings nothing new but its conversation's id, which must not pass for a flag.
pub(super) fn is_bare_resumption(launch: &Launch) -> bool {
    launch.env.is_empty()
        && launch.environment.is_none()
        && launch.worktree.is_none()
        && launch.assignment.is_none()
        && !conversation(&launch.program).is_some_and(|id| id.starts_with('-'))
}
