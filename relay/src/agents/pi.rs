//! Pi. It never asks for permission.

pub(crate) mod protocol;

use serde_json::json;

use super::adapter::{Adapter, Program, Terminal, among, words};
use super::lines;
use crate::process::Link;

pub(crate) const ADAPTER: Adapter = Adapter {
    program: Some(Program {
        name: "pi",
        package: "@earendil-works/pi-coding-agent",
        // An earlier one never says that it is idle.
        oldest: Some([0, 80, 4]),
        login: "pi, then /login",
        login_words: &["--list-models"],
        login_requests: |_| Vec::new(),
        is_logged_in: |said| Some(Some(!said.contains("No models available"))),
    }),
    model: Some(|model| Ok(words(["--model", model]))),
    effort: Some(|level| among("--thinking", "off, minimal, low, medium, high, xhigh, max", level)),
    chat: |id| id.map_or(words(["--mode", "rpc"]), |id| words(["--mode", "rpc", "--session-id", id])),
    driver: |_, _| Box::new(protocol::Pi::default()),
    terminal: Some(Terminal {
        resume: "--session-id",
        prompt: "--",
        one_shot: "auth config install list mcp remove uninstall update -p --print --mode",
        is_unhooked: false,
        wire: |view, program, options, arguments| {
            let extension =
                format!("const hook = {};\n{}", json!(view.hook()), include_str!("pi/extension.js"));
            let wiring = ["--extension".into(), view.write("towline.js", extension)?];
            Ok(([program, options, &wiring, arguments].concat(), Some(Link::Hooks)))
        },
    }),
    ..lines::ADAPTER
};
