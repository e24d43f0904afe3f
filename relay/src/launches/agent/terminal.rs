//! An agent's command for its own terminal view, wired so that its keeper hears what it does.
//! Whatever file that takes is in the launch's folder.

mod codex;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use towline_proto::agents::{AgentConfig, AgentLaunch};
use towline_proto::records::Mode;
use towline_proto::work::{Launch, Program};

use super::rules::VERBS;
use super::{Agent, Kind, Reach, flags};
use crate::launches::folder::Folder;
use crate::launches::protocol::{Link, TerminalPlan};

/// Linux takes no argument over 128 KiB.
const LONGEST_BRIEF: usize = 100_000;
const LONG_BRIEF: &str = "You are a worker in a Towline run. Your brief is too long to be given here. \
                          Read all of it, and follow it. A tool may cut what `towline brief` prints, so read \
                          it in parts from the file that the environment variable TOWLINE_BRIEF_FILE names.";
/// Just under what Claude's timers can count.
const WAIT_SECONDS: u32 = 2_000_000;

/// The agent that a plain command is, as in `towline exec -- claude`.
pub(in crate::launches) fn typed(launch: &Launch) -> Option<Kind> {
    let Program::Command(words) = &launch.program else { return None };
    let name = Path::new(words.first()?).file_name()?.to_str()?;
    AgentConfig::preset_protocol(name).filter(|_| launch.mode == Mode::Terminal && !launch.piped)?;
    let kind = Agent::resolve(&AgentLaunch { name: name.into(), ..AgentLaunch::default() }, None).ok()?.kind;
    has_view(kind, &words[1..]).then_some(kind)
}

/// False for the subcommands and flags that do one thing and exit.
fn has_view(kind: Kind, arguments: &[String]) -> bool {
    let (subcommands, flags) = match kind {
        Kind::Claude => (
            "accept-program agents attach auth auto-mode doctor gateway import install kill logs mcp plugin \
             plugins purge respawn rm setup-token stop ultrareview update upgrade",
            "-p --print --bg --background",
        ),
        Kind::Codex => (
            "agents app-server archive completion debug delete doctor e exec exec-server features help login \
             logout mcp plugin queue remote-control review sandbox unarchive update",
            "--remote --cloud",
        ),
        Kind::Pi => ("auth config install list mcp remove uninstall update", "-p --print --mode"),
        _ => ("extensions gemma hooks mcp models skills", "-p --prompt --acp"),
    };
    let among = |list: &str, word: &str| list.split(' ').any(|listed| word.split('=').next() == Some(listed));
    let mut options = arguments.iter().take_while(|word| *word != "--");
    !options.any(|word| among(subcommands, word) || among(flags, word))
}

/// A view of an agent that is about to start. The errors are for the user.
pub(in crate::launches) struct View<'a> {
    pub(in crate::launches) reach: &'a Reach,
    pub(in crate::launches) folder: &'a Folder,
}

impl View<'_> {
    /// The user's own command, with the wiring before its arguments.
    pub(in crate::launches) fn of_command(
        &self,
        kind: Kind,
        words: &[String],
    ) -> Result<(Vec<String>, TerminalPlan), String> {
        let (program, arguments) = words.split_at(1);
        let (words, link) = self.wire(kind, program, &flags::reach(kind, &self.reach()), arguments)?;
        Ok((words, TerminalPlan { link, prompted: false }))
    }

    /// A configured agent, going on with `conversation` or starting on `brief`.
    pub(in crate::launches) fn of_agent(
        &self,
        agent: &Agent,
        conversation: Option<&str>,
        brief: Option<&str>,
    ) -> Result<(Vec<String>, TerminalPlan), String> {
        let brief = brief.map(|brief| match brief.len() > LONGEST_BRIEF || brief.contains('\0') {
            true => LONG_BRIEF,
            false => brief,
        });
        let (resume, prompt) = match agent.kind {
            Kind::Claude => ("--resume", "--"),
            Kind::Codex => ("resume", "--"),
            Kind::Pi => ("--session-id", "--"),
            Kind::Gemini => ("--resume", "--prompt-interactive"),
            Kind::Lines if !self.folder.transcript().exists() => {
                return Ok((agent.command(&self.reach()), TerminalPlan::default()));
            }
            Kind::Acp | Kind::Lines => return Err("this agent has no terminal view".into()),
        };
        let given = [conversation.map(|id| [resume, id]), brief.map(|brief| [prompt, brief])];
        let arguments = Vec::from_iter(given.into_iter().flatten().flatten().map(str::to_owned));
        let mut command = agent.command(&self.reach());
        command.retain(|word| word != "app-server" && word != "--acp");
        let (program, options) =
            command.split_at(command.iter().take_while(|word| !word.starts_with('-')).count());
        let (words, link) = self.wire(agent.kind, program, options, &arguments)?;
        Ok((words, TerminalPlan { prompted: brief.is_some() && link.is_some(), link }))
    }

    /// Claude's view would stop to ask whether each added folder is trusted.
    fn reach(&self) -> Reach {
        Reach { writable: Vec::new(), ..self.reach.clone() }
    }

    fn wire(
        &self,
        kind: Kind,
        program: &[String],
        options: &[String],
        arguments: &[String],
    ) -> Result<(Vec<String>, Option<Link>), String> {
        let hook = [&self.reach.cli, "relay", "hook", &self.folder.0.to_string_lossy()].map(str::to_owned);
        let (wiring, link) = match kind {
            Kind::Codex => return codex::wire(program, &[options, arguments].concat(), self.folder),
            // A plugin adds to the user's hooks, where a second `--settings` would replace the first.
            Kind::Claude => {
                let hook = shlex::try_join(hook.iter().map(String::as_str)).map_err(|why| why.to_string())?;
                self.write(".claude-plugin/plugin.json", json!({"name": "towline"}).to_string())?;
                self.write("hooks/hooks.json", claude_hooks(&hook).to_string())?;
                (vec![format!("--plugin-dir={}", self.folder.plugin().display())], Some(Link::Hooks))
            }
            Kind::Pi => {
                let extension = format!("const hook = {};\n{}", json!(hook), include_str!("terminal/pi.js"));
                (vec!["--extension".into(), self.write("towline.js", extension)?], Some(Link::Hooks))
            }
            // It takes hooks only from its settings files.
            _ => {
                (VERBS.map(|verb| format!("--allowed-tools=run_shell_command(towline {verb})")).into(), None)
            }
        };
        Ok(([program, options, &wiring, arguments].concat(), link))
    }

    /// Gives the file's path.
    fn write(&self, name: &str, text: String) -> Result<String, String> {
        let path = self.folder.plugin().join(name);
        let written =
            fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, text));
        written.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
        Ok(path.to_string_lossy().into_owned())
    }
}

fn claude_hooks(hook: &str) -> Value {
    let run = |command: String, seconds| json!({"type": "command", "command": command, "timeout": seconds});
    let tell = run(format!("exec {hook}"), 10);
    // Claude shows its own prompt meanwhile, and the first answer counts.
    let ask = run(format!("exec {hook}"), WAIT_SECONDS);
    // It runs in the background, and starts a turn by exiting with status 2.
    let mut wait = run(format!("exec {hook} --wait"), WAIT_SECONDS);
    wait["asyncRewake"] = true.into();
    wait["rewakeMessage"] = "From Towline:".into();
    wait["rewakeSummary"] = "Towline mail".into();
    let hooks = |hooks: &[&Value]| json!([{"hooks": hooks}]);
    json!({"hooks": {
        "SessionStart": hooks(&[&wait]),
        // An interrupted turn has no Stop, so the next wait begins with the turn.
        "UserPromptSubmit": hooks(&[&tell, &wait]),
        "PreToolUse": [{"matcher": "Bash", "hooks": [&tell]}],
        "PermissionRequest": hooks(&[&ask]),
        "PostToolUse": hooks(&[&tell]),
        "PostToolUseFailure": hooks(&[&tell]),
        "Stop": hooks(&[&tell, &wait]),
        "StopFailure": hooks(&[&tell]),
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_shows_no_conversation_is_left_alone() {
        let has_view = |kind, line| has_view(kind, &shlex::split(line).unwrap());
        assert!(has_view(Kind::Claude, "--model opus 'update the docs'"));
        assert!(has_view(Kind::Claude, "-- update"));
        assert!(has_view(Kind::Codex, "resume --last"));
        assert!(!has_view(Kind::Claude, "--model opus -p hello"));
        assert!(!has_view(Kind::Codex, "-c model=x exec hello"));
        assert!(!has_view(Kind::Codex, "--remote=ws://server"));
    }

    #[test]
    fn a_brief_that_no_argument_can_hold_is_fetched_instead() {
        let folder = tempfile::tempdir().unwrap();
        let view = View { reach: &Reach::default(), folder: &Folder(folder.path().into()) };
        let agent = Agent::resolve(&AgentLaunch { name: "claude".into(), ..AgentLaunch::default() }, None);
        let last = |brief: &str| view.of_agent(agent.as_ref().unwrap(), None, Some(brief)).unwrap().0.pop();
        assert_eq!(last("--short").unwrap(), "--short");
        assert_eq!(last(&"x".repeat(128 * 1024)).unwrap(), LONG_BRIEF);
        assert_eq!(last("a\0b").unwrap(), LONG_BRIEF);
    }
}
