//! Whether an agent's program is new enough, and logged in. Each is asked of the program itself, and
//! none of it reaches a model.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use towline_proto::agents::{AgentConfig, AgentLaunch};
use towline_proto::records::Check;
use towline_proto::{EnvironmentId, Result};

use super::{Agent, Kind, flags};
use crate::launches::environment::Variables;
use crate::launches::{Launches, os};

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_OUTPUT: u64 = 1024 * 1024;

type Version = [u32; 3];

struct Program {
    name: &'static str,
    package: &'static str,
    /// Earlier releases fail in ways that nobody would see: Claude lets a redirection read any file,
    /// Codex hides every MCP tool or drops `--model` in a terminal, and Pi never says that it is idle.
    oldest: Option<Version>,
    login: &'static str,
}

fn program(kind: Kind) -> Option<Program> {
    let (name, package, oldest, login) = match kind {
        Kind::Claude => ("claude", "@anthropic-ai/claude-code", Some([2, 1, 258]), "claude auth login"),
        Kind::Codex => ("codex", "@openai/codex", Some([0, 156, 0]), "codex login"),
        Kind::Pi => ("pi", "@earendil-works/pi-coding-agent", Some([0, 80, 4]), "pi, then /login"),
        Kind::Gemini => ("gemini", "@google/gemini-cli", None, "gemini, then /auth"),
        Kind::Acp | Kind::Lines => return None,
    };
    Some(Program { name, package, oldest, login })
}

/// The first word that is a version. A build from source calls itself 0.0.0, which says nothing.
fn version_in(text: &str) -> Option<Version> {
    let read = |word: &str| {
        let mut parts = word.trim_start_matches('v').split(['.', '-', '+']).map(|part| part.parse().ok());
        Some([parts.next()??, parts.next()??, parts.next()??])
    };
    text.split_whitespace().find_map(read).filter(|version| *version != [0; 3])
}

fn spelled([major, minor, patch]: Version) -> String {
    format!("{major}.{minor}.{patch}")
}

impl Program {
    /// What is wrong with this version, and the remedy.
    fn too_old(&self, version: Option<Version>) -> Option<(String, String)> {
        let (version, oldest) = version.zip(self.oldest).filter(|(version, oldest)| version < oldest)?;
        Some((
            format!(
                "{} {} is too old: Towline needs {} or later",
                self.name,
                spelled(version),
                spelled(oldest)
            ),
            format!("Upgrade it, as with: npm install -g {}", self.package),
        ))
    }
}

/// An agent's program in the surroundings that it would be started in.
struct Probe<'a> {
    agent: &'a Agent,
    environment: &'a Variables,
    cwd: &'a Path,
}

impl Probe<'_> {
    fn path(&self) -> Option<PathBuf> {
        which::which_in(&self.agent.command[0], self.environment.get(OsStr::new("PATH")), self.cwd).ok()
    }

    /// Runs it with `requests` as its input, until `verdict` finds one in its output so far.
    async fn ask<T>(
        &self,
        words: &[&str],
        requests: &[Value],
        verdict: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let configured = self.agent.command[1..self.agent.configured].iter();
        let mut command = tokio::process::Command::new(self.path()?);
        command.args(configured.filter(|word| !["app-server", "--acp"].contains(&word.as_str()))).args(words);
        command.env_clear().envs(self.environment).current_dir(self.cwd).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        os::detach(command.as_std_mut());
        let mut child = command.spawn().ok()?;
        let (mut input, output) = (child.stdin.take()?, child.stdout.take()?);
        let talk = async move {
            input
                .write_all(String::from_iter(requests.iter().map(|it| format!("{it}\n"))).as_bytes())
                .await
                .ok()?;
            // A server ends with its input, answered or not.
            let _open = (!requests.is_empty()).then_some(input);
            let (mut output, mut said) = (BufReader::new(output.take(MOST_OUTPUT)), String::new());
            while output.read_line(&mut said).await.ok()? > 0 {
                if let Some(found) = verdict(&said) {
                    return Some(found);
                }
            }
            None
        };
        let found = tokio::time::timeout(PATIENCE, talk).await.ok().flatten();
        // A wrapper that is killed leaves its program running, so it gets time to end by itself.
        tokio::spawn(async move { tokio::time::timeout(PATIENCE, child.wait()).await });
        found
    }

    async fn version(&self) -> Option<Version> {
        self.ask(&["--version"], &[], version_in).await
    }

    /// None if it does not say.
    async fn is_logged_in(&self) -> Option<bool> {
        let request =
            |id: u8, method, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let reply = |said: &str| {
            let mut messages = said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            messages.find(|message| message["id"] == 2 && message["method"].is_null())
        };
        match self.agent.kind {
            Kind::Claude => {
                let status = |said: &str| {
                    serde_json::from_str::<Value>(&said[said.find('{')?..]).ok()?["loggedIn"].as_bool()
                };
                self.ask(&["auth", "status"], &[], status).await
            }
            // `codex login status` does not know that another provider needs no login.
            Kind::Codex => {
                let hello =
                    request(1, "initialize", json!({"clientInfo": {"name": "towline", "version": "0"}}));
                let requests =
                    [hello, json!({"method": "initialized"}), request(2, "account/read", json!({}))];
                let account = &self.ask(&["app-server"], &requests, reply).await?["result"];
                Some(!account["requiresOpenaiAuth"].as_bool()? || account["account"].is_object())
            }
            Kind::Pi => {
                self.ask(&["--list-models"], &[], |said| Some(!said.contains("No models available"))).await
            }
            Kind::Gemini => {
                let session = request(2, "session/new", json!({"cwd": self.cwd, "mcpServers": []}));
                let requests = [request(1, "initialize", json!({"protocolVersion": 1})), session];
                let words = flags::chat(Kind::Gemini, &[], None);
                let reply =
                    self.ask(&Vec::from_iter(words.iter().map(String::as_str)), &requests, reply).await?;
                // ACP's code for "authentication required".
                Some(reply["error"]["code"] != -32000)
            }
            Kind::Acp | Kind::Lines => None,
        }
    }
}

impl Agent {
    /// None for a program of another name that only speaks its protocol: it may not take these arguments.
    fn program(&self, name: &str) -> Option<Program> {
        let program = program(self.kind)?;
        let names_it = |word: &String| {
            word.contains(program.package)
                || Path::new(word)
                    .file_name()
                    .is_some_and(|it| it.to_string_lossy().starts_with(program.name))
        };
        (name == program.name || self.command[..self.configured].iter().any(names_it)).then_some(program)
    }

    /// The error is for the user. One that does not tell its version is let through.
    pub(super) async fn require_new_enough(
        &self,
        name: &str,
        environment: &Variables,
        cwd: &Path,
    ) -> Result<(), String> {
        let Some(program) = self.program(name).filter(|program| program.oldest.is_some()) else {
            return Ok(());
        };
        let version = Probe { agent: self, environment, cwd }.version().await;
        program.too_old(version).map_or(Ok(()), |(fault, remedy)| Err(format!("{fault}. {remedy}")))
    }

    /// `lacks_variables` is set if the host kept back values that a start would bring.
    async fn check(mut self, name: String, mut environment: Variables, lacks_variables: bool) -> Check {
        self.env.retain(|_, value| !lacks_variables || !value.is_empty());
        self.prepare(&mut environment);
        let cwd = std::env::home_dir().filter(|home| home.is_dir()).unwrap_or_else(|| "/".into());
        let probe = Probe { agent: &self, environment: &environment, cwd: &cwd };
        let check = |ok, detail, remedy| Check { name: name.clone(), ok, detail, remedy };
        let Some(path) = probe.path() else {
            let remedy = format!("To run {name} here, install it and put it on your shell's PATH");
            return check(true, "not on the PATH".into(), Some(remedy));
        };
        let path = path.display();
        let Some(program) = self.program(&name) else { return check(true, path.to_string(), None) };
        let (version, is_logged_in) = tokio::join!(probe.version(), probe.is_logged_in());
        if let Some((fault, remedy)) = program.too_old(version) {
            return check(false, format!("{path}: {fault}"), Some(remedy));
        }
        let found = format!("{path}, {}", version.map_or("of no known version".into(), spelled));
        match is_logged_in {
            Some(true) => check(true, format!("{found}, logged in"), None),
            Some(false) if lacks_variables => check(
                true,
                format!("{found}, not logged in without the variables of the host's config"),
                None,
            ),
            Some(false) => check(
                false,
                format!("{found}, not logged in"),
                Some(format!("On that machine, run {}", program.login)),
            ),
            None => check(true, format!("{found}; it does not say whether it is logged in"), None),
        }
    }
}

impl Launches {
    /// For `machine doctor`: the presets, the agents of the host's config and those of this machine's.
    pub(crate) async fn check_agents(
        &self,
        mut hosts: BTreeMap<String, AgentConfig>,
        callers: Option<EnvironmentId>,
    ) -> Result<Vec<Check>> {
        let environment = self.0.planner.environment_of(callers.as_ref()).await?.variables;
        let own = self.0.planner.home.config()?.agents;
        let presets = AgentConfig::PRESETS.map(|(name, _)| name.to_owned());
        let others = BTreeSet::from_iter(
            hosts.keys().chain(own.keys()).filter(|name| !presets.contains(name)).cloned(),
        );
        let mut checking = tokio::task::JoinSet::new();
        for (place, name) in presets.into_iter().chain(others).enumerate() {
            let config = hosts.remove(&name);
            let lacks_variables = config.as_ref().is_some_and(|it| it.env.values().any(String::is_empty));
            let asked = AgentLaunch { name: name.clone(), config, ..AgentLaunch::default() };
            let (agent, environment) = (Agent::resolve(&asked, own.get(&name)), environment.clone());
            checking.spawn(async move {
                let check = match agent {
                    Ok(agent) => agent.check(name, environment, lacks_variables).await,
                    Err(detail) => Check {
                        name,
                        ok: false,
                        detail,
                        remedy: Some("Mend its table in config.toml".into()),
                    },
                };
                (place, check)
            });
        }
        Ok(BTreeMap::from_iter(checking.join_all().await).into_values().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agents_way_to_say_its_version_is_read() {
        assert_eq!(version_in("codex-cli 0.130.0-alpha.2\n"), Some([0, 130, 0]));
        assert_eq!(version_in("2.1.358 (Claude Code)"), Some([2, 1, 358]));
        for unknown in ["codex-cli 0.0.0", "usage: 1.2", ""] {
            assert_eq!(version_in(unknown), None);
        }
    }
}
