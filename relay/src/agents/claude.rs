//! Claude Code.

pub(crate) mod plugin;
pub(crate) mod protocol;
pub(crate) mod transcripts;
pub(crate) mod usage;

use serde_json::{Value, json};

use super::adapter::{Adapter, Permissions, Program, TOOL_SECONDS, Terminal, Words, among, words};
use super::rules::{SERVER, VERBS};
use crate::process::{CliAccess, Link};

pub(crate) const ADAPTER: Adapter = Adapter {
    program: Some(Program {
        name: "claude",
        package: "@anthropic-ai/claude-code",
        // An earlier one lets a redirection read any file.
        oldest: Some([2, 1, 258]),
        login: "claude auth login",
        login_words: &["auth", "status"],
        login_requests: |_| Vec::new(),
        is_logged_in: |said| {
            serde_json::from_str::<Value>(&said[said.find('{')?..]).ok()?["loggedIn"].as_bool().map(Some)
        },
    }),
    variables: &[("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1")],
    model: Some(|model| Ok(words(["--model", model]))),
    effort: Some(|level| among("--effort", "low, medium, high, xhigh, max", level)),
    permissions: |it| {
        let mode = words(["--permission-mode", ["manual", "acceptEdits", "auto", "dontAsk"][it as usize]]);
        // The project's settings and servers are the author's to change.
        let reading = words(["--tools=Read,Grep,Glob", "--setting-sources=user", "--strict-mcp-config"]);
        Some(if it == Permissions::Review { [mode, reading].concat() } else { mode })
    },
    reach,
    server: None,
    chat: |conversation| {
        let pipes = words(["--print", "--input-format=stream-json", "--output-format=stream-json"]);
        let detail = words([
            "--verbose",
            "--replay-user-messages",
            "--include-partial-messages",
            "--permission-prompt-tool=stdio",
        ]);
        [pipes, detail, conversation.map(|id| words(["--resume", id])).unwrap_or_default()].concat()
    },
    driver: |plan, process| {
        let random = crate::random().unwrap_or(process.born.into());
        Box::new(protocol::Claude::new(random, plan.conversation.is_some()))
    },
    terminal: Some(Terminal {
        resume: "--resume",
        prompt: "--",
        one_shot: "accept-program agents attach auth auto-mode doctor gateway import install kill logs mcp plugin \
                   plugins purge respawn rm setup-token stop ultrareview update upgrade -p --print --bg --background",
        is_unhooked: false,
        wire: |view, program, options, arguments| {
            Ok(([program, options, &[plugin::install(view)?], arguments].concat(), Some(Link::Hooks)))
        },
    }),
};

/// Its MCP servers inherit its environment.
fn reach(reach: &CliAccess) -> Words {
    let server = json!({"command": reach.cli, "args": ["mcp"], "timeout": TOOL_SECONDS * 1000});
    let servers = format!("--mcp-config={}", json!({"mcpServers": {SERVER: server}}));
    let verbs = String::from_iter(VERBS.map(|verb| format!(",Bash(towline {verb} *)")));
    let folders = reach.writable.iter().map(|folder| format!("--add-dir={folder}"));
    [servers, format!("--allowedTools=mcp__{SERVER}{verbs}")].into_iter().chain(folders).collect()
}
