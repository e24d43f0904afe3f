//! An agent's command for its own terminal view, wired so that its keeper hears what it does.
//! Whatever file that takes is in the launch's folder.

use std::path::Path;

use towline_proto::agents::{AgentConfig, Protocol};
use towline_proto::records::Mode;
use towline_proto::work::{Launch, Program};

use super::adapter::{Adapter, Terminal, View};
use super::configured::Agent;
use super::registry;
use crate::process::TerminalPlan;
use crate::process::protocol::agent::CliAccess;

/// Linux takes no argument over 128 KiB.
const LONGEST_BRIEF: usize = 100_000;
const NO_VIEW: &str = "this agent has no terminal view";
const LONG_BRIEF: &str = "You are a worker in a Towline run. Your brief is too long to be given here. \
                          Read all of it, and follow it. A tool may cut what `towline brief` prints, so read \
                          it in parts from the file that the environment variable TOWLINE_BRIEF_FILE names.";

/// The agent that a plain command is, as in `towline exec -- claude`.
pub(crate) fn typed(launch: &Launch) -> Option<&'static Adapter> {
    let Program::Command(words) = &launch.program else { return None };
    let name = Path::new(words.first()?).file_name()?.to_str()?;
    let protocol =
        AgentConfig::preset_protocol(name).filter(|_| launch.mode == Mode::Terminal && !launch.piped)?;
    Some(registry::find(protocol, |preset| preset == name)).filter(|adapter| has_view(adapter, &words[1..]))
}

fn has_view(adapter: &Adapter, arguments: &[String]) -> bool {
    let Some(terminal) = &adapter.terminal else { return false };
    let mut options = arguments.iter().take_while(|word| *word != "--");
    !options.any(|word| terminal.one_shot.split(' ').any(|listed| word.split('=').next() == Some(listed)))
}

impl View<'_> {
    /// The user's own command, with the wiring before its arguments.
    pub(crate) fn of_command(
        &self,
        adapter: &Adapter,
        words: &[String],
    ) -> Result<(Vec<String>, TerminalPlan), String> {
        let (program, arguments) = words.split_at(1);
        let (words, link) = (adapter.terminal.as_ref().ok_or(NO_VIEW)?.wire)(
            self,
            program,
            &(adapter.reach)(&self.reach()),
            arguments,
        )?;
        Ok((words, TerminalPlan { link, prompted: false }))
    }

    /// A configured agent, going on with `conversation` or starting on `brief`.
    pub(crate) fn of_agent(
        &self,
        agent: &Agent,
        conversation: Option<&str>,
        brief: Option<&str>,
    ) -> Result<(Vec<String>, TerminalPlan), String> {
        let brief = brief.map(|brief| match brief.len() > LONGEST_BRIEF || brief.contains('\0') {
            true => LONG_BRIEF,
            false => brief,
        });
        if agent.protocol == Protocol::Lines && !self.folder.transcript().exists() {
            return Ok((agent.command(&self.reach()), TerminalPlan::default()));
        }
        let &Terminal { resume, prompt, wire, .. } = agent.adapter.terminal.as_ref().ok_or(NO_VIEW)?;
        let given = [conversation.map(|id| [resume, id]), brief.map(|brief| [prompt, brief])];
        let arguments = Vec::from_iter(given.into_iter().flatten().flatten().map(str::to_owned));
        let mut command = agent.command(&self.reach());
        command.retain(|word| agent.adapter.server != Some(word));
        let (program, options) =
            command.split_at(command.iter().take_while(|word| !word.starts_with('-')).count());
        let (words, link) = wire(self, program, options, &arguments)?;
        Ok((words, TerminalPlan { prompted: brief.is_some() && link.is_some(), link }))
    }

    /// Claude's view would stop to ask whether each added folder is trusted.
    fn reach(&self) -> CliAccess {
        CliAccess { writable: Vec::new(), ..self.reach.clone() }
    }
}

#[cfg(test)]
mod tests {
    use towline_proto::agents::AgentLaunch;

    use super::*;
    use crate::process::folder::Folder;

    #[test]
    fn a_command_that_shows_no_conversation_is_left_alone() {
        let has_view = |adapter, line| has_view(adapter, &shlex::split(line).unwrap());
        assert!(has_view(&crate::agents::claude::ADAPTER, "--model opus 'update the docs'"));
        assert!(has_view(&crate::agents::claude::ADAPTER, "-- update"));
        assert!(has_view(&crate::agents::codex::ADAPTER, "resume --last"));
        assert!(!has_view(&crate::agents::claude::ADAPTER, "--model opus -p hello"));
        assert!(!has_view(&crate::agents::codex::ADAPTER, "-c model=x exec hello"));
        assert!(!has_view(&crate::agents::codex::ADAPTER, "--remote=ws://server"));
    }

    #[test]
    fn a_brief_that_no_argument_can_hold_is_fetched_instead() {
        let folder = tempfile::tempdir().unwrap();
        let view = View { reach: &CliAccess::default(), folder: &Folder(folder.path().into()) };
        let agent = Agent::resolve(&AgentLaunch { name: "claude".into(), ..AgentLaunch::default() }, None);
        let last = |brief: &str| view.of_agent(agent.as_ref().unwrap(), None, Some(brief)).unwrap().0.pop();
        assert_eq!(last("--short").unwrap(), "--short");
        assert_eq!(last(&"x".repeat(128 * 1024)).unwrap(), LONG_BRIEF);
        assert_eq!(last("a\0b").unwrap(), LONG_BRIEF);
    }
}
