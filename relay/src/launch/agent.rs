//! From an agent that was asked for to the command that its keeper runs.

use std::path::Path;

use towline_proto::agents::AgentLaunch;
use towline_proto::records::Mode;
use towline_proto::work::{Launch, Program};

use crate::agents::adapter::View;
use crate::agents::configured::{Agent, is_value};
use crate::agents::terminal;
use crate::environments::Variables;
use crate::process::protocol::agent::CliAccess;
use crate::process::{AgentPlan, Folder};
use crate::{git, variables};

/// An agent's command, and what its keeper must know. None if the launch is no agent.
pub(crate) async fn as_agent(
    launch: &Launch,
    agent: Option<(Agent, &AgentLaunch)>,
    environment: &mut Variables,
    cwd: &Path,
    folder: &Folder,
) -> Result<Option<(Vec<String>, AgentPlan)>, String> {
    if let Some((agent, asked)) = &agent {
        agent.require_new_enough(&asked.name, environment, cwd).await?;
    }
    let adapter = agent.as_ref().map(|(agent, _)| agent.adapter).or(terminal::typed(launch));
    if launch.mode == Mode::Terminal
        && adapter.and_then(|it| it.terminal.as_ref()).is_some_and(|it| it.is_unhooked)
    {
        environment.insert(variables::FILES_WITHIN.into(), cwd.into());
    }
    let mut plan = AgentPlan { reach: CliAccess::of(environment), ..AgentPlan::default() };
    // In a subfolder of a worktree that Towline made, all of that worktree is its to change.
    let home = environment.get(std::ffi::OsStr::new(variables::HOME));
    let made = home.and_then(|home| git::made_through(home.as_ref()).ok()).unwrap_or_default();
    plan.reach.writable.extend(made.into_iter().find(|top| cwd.starts_with(top) && cwd != Path::new(top)));
    let view = View { reach: &plan.reach, folder };
    let (words, terminal) = match (agent, terminal::typed(launch), &launch.program) {
        (Some((agent, asked)), ..) => {
            plan.restricted = asked.restricted;
            plan.conversation =
                asked.conversation.clone().filter(|id| is_value(id) && !folder.starts_afresh());
            [plan.model, plan.effort] = [&asked.model, &asked.effort]
                .map(|value| value.clone().filter(|_| agent.adapter.model.is_none()));
            plan.moved_to = launch.moved.then(|| cwd.to_string_lossy().into_owned());
            let conversation = plan.conversation.as_deref();
            if launch.mode == Mode::Chat {
                return Ok(Some((agent.chat_command(&plan.reach, conversation), plan)));
            }
            if cfg!(windows) {
                return Err(
                    "on Windows an agent runs only as a chat: use --mode chat, or a WSL machine".into()
                );
            }
            let brief = std::fs::read_to_string(folder.brief())
                .map_err(|cause| format!("cannot read the brief: {cause}"))?;
            let is_due = launch.resumes.is_none() && !brief.is_empty();
            view.of_agent(&agent, conversation, is_due.then_some(&brief))?
        }
        (None, Some(adapter), Program::Command(words)) if cfg!(unix) => view.of_command(adapter, words)?,
        _ => return Ok(None),
    };
    Ok(Some((words, AgentPlan { terminal: Some(terminal), ..plan })))
}
