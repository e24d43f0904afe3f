use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Fields, Shell, Words, wait_for};

/// Saves its pid and environment, then whatever it is given. It ends when its input does.
const CAPTURE: &str = r#"env -0 >"$0/env"; echo $$ >"$0/new"; mv "$0/new" "$0/pid"; exec cat >"$0/input""#;

/// A running chat or terminal, and a [`Shell`] with its environment: calls made there are its own.
pub struct Live {
    pub address: String,
    /// The process under the keeper.
    pub pid: u32,
    /// The result of the command that started it.
    pub started: Value,
    shell: Shell,
    folder: PathBuf,
}

/// A [`Live`] actor that was started on a task.
pub struct Worker {
    pub run: String,
    pub task: String,
    pub dispatch: String,
    live: Live,
}

impl Shell {
    /// Starts a chat, with more flags for `chat start`, such as `--on box`.
    #[track_caller]
    pub fn chat(&self, flags: impl Words) -> Live {
        self.capture("chat start", flags, |command| [vec!["--".to_owned()], command].concat())
    }

    /// Starts a terminal, with more flags for `terminal create`.
    #[track_caller]
    pub fn terminal(&self, flags: impl Words) -> Live {
        self.capture("terminal create", flags, |command| {
            let line = shlex::try_join(command.iter().map(String::as_str)).unwrap();
            vec!["--command".to_owned(), format!("exec {line}")]
        })
    }

    /// Starts a worker that does nothing by itself. `flags` needs `--spec` or `--task`.
    #[track_caller]
    pub fn worker(&self, flags: impl Words) -> Worker {
        let live = self.capture("worker-start", flags, |command| [vec!["--".to_owned()], command].concat());
        let [run, task, dispatch] = ["runId", "taskId", "dispatchId"].map(|id| live.started.text(id));
        Worker { run, task, dispatch, live }
    }

    #[track_caller]
    fn capture(&self, verb: &str, flags: impl Words, spell: impl Fn(Vec<String>) -> Vec<String>) -> Live {
        let folder = tempfile::tempdir_in(&self.scratch).unwrap().keep();
        let command = ["sh", "-c", CAPTURE, folder.to_str().unwrap()].words();
        let started = self.ok([verb.words(), flags.words(), spell(command)].concat());
        let pid = wait_for("an actor to start", || fs::read_to_string(folder.join("pid")).ok());
        let (shell, address) = self.of_actor(&folder.join("env"));
        Live { address, pid: pid.trim().parse().unwrap(), started, shell, folder }
    }

    /// The shell and address of the chat or terminal that saved its `env -0` in `file`.
    pub fn of_actor(&self, file: &Path) -> (Self, String) {
        let variables = fs::read_to_string(file).unwrap();
        let variables = variables.split('\0').filter_map(|variable| variable.split_once('='));
        let mut shell = self.clone();
        shell.env = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        shell.program = shell.env["TOWLINE_CLI_COMMAND"].clone().into();
        shell.cwd = shell.env["PWD"].clone().into();
        let address = match shell.env.get("TOWLINE_AGENT_SESSION_ID") {
            Some(id) => format!("session:{id}"),
            None => shell.env["TOWLINE_TERMINAL_HANDLE"].clone(),
        };
        (shell, address)
    }
}

impl Live {
    /// Everything it has been given: a chat's turns as JSON lines, or the lines typed into a terminal.
    pub fn input(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("input")).unwrap_or_default()).into_owned()
    }
}

impl Deref for Live {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Deref for Worker {
    type Target = Live;

    fn deref(&self) -> &Live {
        &self.live
    }
}
