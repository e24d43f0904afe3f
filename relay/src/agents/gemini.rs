//! Gemini CLI, the one ACP agent whose flags are known.

use serde_json::json;

use super::acp;
use super::adapter::{Adapter, Program, Terminal, reply_to, words};
use super::rules::VERBS;

pub(crate) const ADAPTER: Adapter = Adapter {
    program: Some(Program {
        name: "gemini",
        package: "@google/gemini-cli",
        oldest: None,
        login: "gemini, then /auth",
        login_words: &["--acp"],
        login_requests: |cwd| {
            vec![
                json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}),
                json!({"jsonrpc": "2.0", "id": 2, "method": "session/new", "params": {"cwd": cwd, "mcpServers": []}}),
            ]
        },
        is_logged_in: |said| {
            reply_to(2, said).map(|reply| Some(reply["error"]["code"] != acp::protocol::LOGIN_REQUIRED))
        },
    }),
    model: Some(|model| Ok(words(["--model", model]))),
    effort: Some(|_| Err("it has no such setting".into())),
    permissions: |it| {
        Some(words(["--approval-mode", ["default", "auto_edit", "yolo", "default"][it as usize]]))
    },
    reach: |reach| reach.writable.iter().map(|folder| format!("--include-directories={folder}")).collect(),
    server: Some("--acp"),
    terminal: Some(Terminal {
        resume: "--resume",
        prompt: "--prompt-interactive",
        one_shot: "extensions gemma hooks mcp models skills -p --prompt --acp",
        // It takes hooks only from its settings files.
        is_unhooked: true,
        wire: |_, program, options, arguments| {
            let allowed = VERBS.map(|verb| format!("--allowed-tools=run_shell_command(towline {verb})"));
            Ok(([program, options, &allowed, arguments].concat(), None))
        },
    }),
    ..acp::ADAPTER
};
