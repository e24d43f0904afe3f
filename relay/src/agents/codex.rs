//! Codex.

pub(crate) mod protocol;
pub(crate) mod server;
pub(crate) mod view;

use serde_json::json;
use towline_proto::agents::FIRST_TOOLS;

use super::adapter::{Adapter, Program, TOOL_SECONDS, Terminal, Words, reply_to};
use super::lines;
use super::rules::SERVER;
use crate::process::CliAccess;

pub(crate) const ADAPTER: Adapter = Adapter {
    program: Some(Program {
        name: "codex",
        package: "@openai/codex",
        // An earlier one hides every MCP tool, or drops `--model` in a terminal.
        oldest: Some([0, 156, 0]),
        login: "codex login",
        // `codex login status` does not know that another provider needs no login.
        login_words: &["app-server"],
        login_requests: |_| {
            let client = json!({"clientInfo": {"name": "towline", "version": "0"}});
            vec![
                json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}),
                json!({"method": "initialized"}),
                json!({"jsonrpc": "2.0", "id": 2, "method": "account/read", "params": {}}),
            ]
        },
        is_logged_in: |said| {
            let account = &reply_to(2, said)?["result"];
            Some(
                account["requiresOpenaiAuth"]
                    .as_bool()
                    .map(|is_needed| !is_needed || account["account"].is_object()),
            )
        },
    }),
    model: Some(|model| Ok(setting("model", model))),
    effort: Some(|level| Ok(setting("model_reasoning_effort", level))),
    permissions: |it| {
        let sandbox = setting(
            "sandbox_mode",
            ["read-only", "workspace-write", "workspace-write", "read-only"][it as usize],
        );
        Some(
            [
                sandbox,
                setting("approval_policy", ["on-request", "on-request", "never", "never"][it as usize]),
            ]
            .concat(),
        )
    },
    reach,
    server: Some("app-server"),
    driver: |plan, _| Box::new(protocol::Codex::new(plan)),
    terminal: Some(Terminal {
        resume: "resume",
        prompt: "--",
        one_shot: "agents app-server archive completion debug delete doctor e exec exec-server features help login \
                   logout mcp plugin queue remote-control review sandbox unarchive update --remote --cloud",
        is_unhooked: false,
        wire: |view, program, options, arguments| {
            server::wire(program, &[options, arguments].concat(), view.folder)
        },
    }),
    ..lines::ADAPTER
};

/// One of its settings, over what its `config.toml` says.
fn setting(key: &str, value: impl Into<toml::Value>) -> Words {
    vec!["-c".into(), format!("{key}={}", value.into())]
}

/// Its folders are not set here: `writable_roots` would replace the user's own list.
fn reach(reach: &CliAccess) -> Words {
    // Codex shows or hides a whole server. From a script, a tool would be left running as a command is.
    let first = [("enabled_tools", FIRST_TOOLS.to_vec()), ("omit_tools_from", vec!["deferred", "code_mode"])];
    let settings = [
        mcp_server(SERVER, reach, &first),
        mcp_server(&format!("{SERVER}_more"), reach, &[("disabled_tools", FIRST_TOOLS.to_vec())]),
        // Its login shell rebuilds PATH.
        setting("shell_environment_policy.set.PATH", reach.path.as_str()),
    ];
    settings.concat()
}

fn mcp_server(name: &str, reach: &CliAccess, tools: &[(&str, Vec<&str>)]) -> Vec<String> {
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
