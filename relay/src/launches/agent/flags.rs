//! How each agent spells what Towline asks of it. All of it is for one process: no flag here makes
//! an agent change its settings.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::agents::FIRST_TOOLS;

use super::rules::{SERVER, VERBS};
use super::{Kind, Permissions};
use crate::launches::environment::Variables;
use crate::variables;

/// `ask` and `check --wait` keep their own time.
const TOOL_SECONDS: u32 = 24 * 60 * 60;

/// What an agent needs in order to reach Towline.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::launches) struct Reach {
    pub(in crate::launches) cli: String,
    pub(in crate::launches) path: String,
    /// For the MCP server. One is the launch's secret, so no value goes on a command line.
    pub(in crate::launches) variables: BTreeMap<String, String>,
    /// Folders outside its workspace that its sandbox should let it write.
    pub(in crate::launches) writable: Vec<String>,
}

impl Reach {
    pub(in crate::launches) fn of(environment: &Variables) -> Self {
        let text = |value: &OsStr| value.to_string_lossy().into_owned();
        let get = |name: &str| environment.get(OsStr::new(name)).map(|value| text(value));
        let all = environment.iter().map(|(name, value)| (text(name), text(value)));
        Self {
            cli: get(variables::CLI_COMMAND).unwrap_or_default(),
            path: get("PATH").unwrap_or_default(),
            variables: all.filter(|(name, _)| name.starts_with("TOWLINE_")).collect(),
            writable: [variables::SPOOL, variables::SCRATCH].into_iter().filter_map(get).collect(),
        }
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// One of Codex's settings, over what its `config.toml` says.
fn setting(key: &str, value: impl Into<toml::Value>) -> Vec<String> {
    vec!["-c".into(), format!("{key}={}", value.into())]
}

/// Any other ACP agent is told over the protocol.
pub(super) fn model(kind: Kind, model: &str) -> Result<Vec<String>, String> {
    match kind {
        Kind::Claude | Kind::Pi | Kind::Gemini => Ok(words(["--model", model])),
        Kind::Codex => Ok(setting("model", model)),
        Kind::Acp => Ok(Vec::new()),
        Kind::Lines => Err("its protocol has no models".into()),
    }
}

pub(super) fn effort(kind: Kind, level: &str) -> Result<Vec<String>, String> {
    // These two would only warn of a level that they do not know.
    let among = |flag, levels: &str| match levels.split(", ").any(|known| known == level) {
        true => Ok(words([flag, level])),
        false => Err(format!("its levels are {levels}")),
    };
    match kind {
        Kind::Claude => among("--effort", "low, medium, high, xhigh, max"),
        Kind::Pi => among("--thinking", "off, minimal, low, medium, high, xhigh, max"),
        Kind::Codex => Ok(setting("model_reasoning_effort", level)),
        Kind::Acp => Ok(Vec::new()),
        Kind::Gemini | Kind::Lines => Err("it has no such setting".into()),
    }
}

/// None if the agent has no such mode.
pub(super) fn permissions(kind: Kind, permissions: Permissions) -> Option<Vec<String>> {
    let pick = |modes: [&'static str; 3]| modes[permissions as usize];
    match kind {
        Kind::Claude => Some(words(["--permission-mode", pick(["manual", "acceptEdits", "auto"])])),
        Kind::Gemini => Some(words(["--approval-mode", pick(["default", "auto_edit", "yolo"])])),
        Kind::Codex => {
            let sandbox = setting("sandbox_mode", pick(["read-only", "workspace-write", "workspace-write"]));
            Some([sandbox, setting("approval_policy", pick(["on-request", "on-request", "never"]))].concat())
        }
        // They never ask.
        Kind::Pi | Kind::Lines => (permissions == Permissions::Auto).then(Vec::new),
        Kind::Acp => None,
    }
}

pub(super) fn reach(kind: Kind, reach: &Reach) -> Vec<String> {
    let folders = |flag: &'static str| reach.writable.iter().map(move |folder| format!("{flag}={folder}"));
    match kind {
        // Claude's MCP servers inherit its environment.
        Kind::Claude => {
            let server = json!({"command": reach.cli, "args": ["mcp"], "timeout": TOOL_SECONDS * 1000});
            let servers = format!("--mcp-config={}", json!({"mcpServers": {SERVER: server}}));
            let verbs = String::from_iter(VERBS.map(|verb| format!(",Bash(towline {verb} *)")));
            [servers, format!("--allowedTools=mcp__{SERVER}{verbs}")]
                .into_iter()
                .chain(folders("--add-dir"))
                .collect()
        }
        // Its folders are not set here: `writable_roots` would replace the user's own list.
        Kind::Codex => {
            // Codex shows or hides a whole server. From a script, a tool would be left running as a command is.
            let first =
                [("enabled_tools", FIRST_TOOLS.to_vec()), ("omit_tools_from", vec!["deferred", "code_mode"])];
            let settings = [
                codex_server(SERVER, reach, &first),
                codex_server(&format!("{SERVER}_more"), reach, &[("disabled_tools", FIRST_TOOLS.to_vec())]),
                // Its login shell rebuilds PATH.
                setting("shell_environment_policy.set.PATH", reach.path.as_str()),
            ];
            settings.concat()
        }
        Kind::Gemini => folders("--include-directories").collect(),
        Kind::Pi | Kind::Acp | Kind::Lines => Vec::new(),
    }
}

fn codex_server(name: &str, reach: &Reach, tools: &[(&str, Vec<&str>)]) -> Vec<String> {
    let key = |key: &str| format!("mcp_servers.{name}.{key}");
    let settings = [
        setting(&key("command"), reach.cli.as_str()),
        setting(&key("args"), vec!["mcp"]),
        setting(&key("env_vars"), Vec::from_iter(reach.variables.keys().cloned())),
        setting(&key("default_tools_approval_mode"), "approve"),
        setting(&key("tool_timeout_sec"), TOOL_SECONDS),
        // Otherwise a turn may start before the tools are there.
        setting(&key("required"), true),
    ];
    settings
        .into_iter()
        .chain(tools.iter().map(|(list, names)| setting(&key(list), names.clone())))
        .flatten()
        .collect()
}

/// What makes `command` speak its protocol. Codex and ACP agents resume over the protocol.
pub(super) fn chat(kind: Kind, command: &[String], conversation: Option<&str>) -> Vec<String> {
    let resuming = |flag| conversation.map(|id| words([flag, id])).unwrap_or_default();
    let once = |word| if command.iter().any(|given| given == word) { Vec::new() } else { words([word]) };
    match kind {
        Kind::Claude => {
            let pipes = words(["--print", "--input-format=stream-json", "--output-format=stream-json"]);
            let detail = words(["--verbose", "--replay-user-messages", "--permission-prompt-tool=stdio"]);
            [pipes, detail, resuming("--resume")].concat()
        }
        Kind::Codex => once("app-server"),
        Kind::Pi => [words(["--mode", "rpc"]), resuming("--session-id")].concat(),
        Kind::Gemini => once("--acp"),
        Kind::Acp | Kind::Lines => Vec::new(),
    }
}
