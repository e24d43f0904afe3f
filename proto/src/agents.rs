//! Agents as `config.toml` defines them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

words! {
    /// How a chat is driven over its pipes.
    pub enum Protocol {
        Claude = "claude",
        Codex = "codex",
        Pi = "pi",
        Acp = "acp",
        Lines = "lines",
    }
}

/// The MCP tools that a model is offered from its first turn. It has to search for the others, since
/// all of them would add some 40 kB to each of its requests.
///
/// Codex's search skips a word as common as `do`, and so would never find that tool.
pub const FIRST_TOOLS: [&str; 10] =
    ["send", "ask", "check", "brief", "reply", "inbox", "whoami", "worker_start", "do", "verdict"];

/// The permission profile of a reviewer, with which an agent only reads.
pub const REVIEW_PROFILE: &str = "review";

/// One `[agents.NAME]` table. What it leaves out comes from the layer below: a relay's config is
/// over the host's, and that is over the preset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    pub env: BTreeMap<String, String>,
    /// The profile to use without `--permissions`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<String>,
    pub profiles: BTreeMap<String, Profile>,
    /// Its launches may use Towline as a person does. Only the host's config decides this.
    pub unrestricted: bool,
    /// The agents that its launches may start. Only the host's config decides this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_start: Option<Vec<String>>,
    /// By `--model`, or `default` for a launch that names none. Only the host's config decides this.
    #[serde(skip_serializing)]
    pub prices: BTreeMap<String, crate::budget::Prices>,
}

/// A program alone, or with arguments. No shell reads either.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a program, or an array of a program and its arguments")]
pub enum CommandLine {
    Program(String),
    Words(Vec<String>),
}

/// A permission profile of the user's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// `ask`, `edit` or `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extends: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// Hands a macro the agents that need no config. Each one's program, and its folder in the relay, has its name.
#[macro_export]
macro_rules! with_presets {
    ($then:ident) => {
        $then! {
            claude: Claude,
            codex: Codex,
            pi: Pi,
            gemini: Acp,
        }
    };
}

macro_rules! presets {
    ($($name:ident: $protocol:ident,)*) => { &[$((stringify!($name), Protocol::$protocol)),*] };
}

impl AgentConfig {
    pub const PRESETS: &[(&str, Protocol)] = with_presets!(presets);

    pub fn preset_protocol(name: &str) -> Option<Protocol> {
        Self::PRESETS.iter().find(|(preset, _)| *preset == name).map(|(_, protocol)| *protocol)
    }
}

/// An agent to start, as it was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentLaunch {
    pub name: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub permissions: Option<String>,
    /// Towline must be no way out of its sandbox.
    pub restricted: bool,
    /// The agent's own id of the conversation to go on with.
    pub conversation: Option<String>,
    /// The host's table for it. Its `env` may hold secrets, so it is added only as the order is sent.
    pub config: Option<AgentConfig>,
}

/// An agent's use of its shell or of an MCP tool, which may not get the result to its model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolCall {
    /// How much longer the tool waits for the result, if it ever gives up.
    pub patience_ms: Option<u64>,
}

impl ToolCall {
    /// One whose tool has stopped waiting.
    pub const LATE: Self = Self { patience_ms: Some(0) };
}

/// Mail that one of an agent's tools was handed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handed {
    pub id: crate::MessageId,
    /// What tells it from any other output, such as its id. Its model must be given this and `text`.
    pub mark: String,
    pub text: String,
}

/// A question that an agent asks with a tool of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentQuestion {
    pub text: String,
    pub options: Vec<String>,
}
