//! The guide, and agents that Towline did not launch.

use std::fs;
use std::path::Path;

use serde_json::json;
use towline_tests::{Fields, Shell, World, binary, with_agents};

const CLAUDE: &str = "host/.claude/skills/towline-orchestration/SKILL.md";
const CODEX: &str = "host/.agents/skills/towline-orchestration/SKILL.md";

#[test]
fn the_guide_is_installed_updated_and_uninstalled() {
    let world = World::new();
    let guide = world.plain("skills get orchestration");
    assert_eq!(world.ok("skills get orchestration")["markdown"], guide);
    world.refused("invalid_argument", "skills get cooking");
    assert!(!world.home().exists());

    world.write(CODEX, include_str!("../../fixtures/skill/v1/SKILL.md"));
    let files = [CLAUDE, CODEX].map(|file| world.path(file));
    assert_eq!(world.ok("skills install")["installed"], json!(files));
    assert!(files.iter().all(|file| fs::read_to_string(file).unwrap().starts_with(&guide)));
    world.terminal("").refused("forbidden", "skills install");

    assert_eq!(world.ok("uninstall --yes")["files"], json!(files));
    assert!(files.iter().all(|file| !Path::new(file).parent().unwrap().exists()));
}

#[test]
fn a_skill_that_is_not_ours_is_neither_overwritten_nor_removed() {
    let world = World::new();
    let theirs = world.write("settings/skills/towline-orchestration/SKILL.md", "My own");
    let shell = world.with("CLAUDE_CONFIG_DIR", world.path("settings"));
    assert_eq!(shell.ok("skills install"), json!({"installed": [world.path(CODEX)], "kept": [theirs]}));
    shell.ok("uninstall --yes");
    assert_eq!(fs::read_to_string(theirs).unwrap(), "My own");
}

mod real_agents {
    use super::*;

    /// Runs two windows, each of which makes one run from its shell and one through MCP.
    fn assert_two_windows_are_two_names(world: &World, agent: &str, words: &[&str]) {
        world.ok("host start");
        let window: Shell = world.without("TOWLINE_ACTOR").running("/usr/bin/env");
        for name in ["one", "two"] {
            let script = format!(
                r#"RUN«{} run-create --objective {name}» CALL«run_create {{"objective":"{name}"}}»"#,
                binary().display()
            );
            window.run([&[agent], words, &["--", &script]].concat()).exits(0);
        }
        let runs = world.ok("run-list");
        let names = runs.each("runs", "coordinator_handle");
        assert!(names.len() == 4 && names.iter().all(|name| name.starts_with(agent)), "{runs:#}");
        assert!(names[0] == names[1] && names[1] != names[2] && names[2] == names[3], "{runs:#}");
    }

    #[test]
    #[ignore = "needs the agents: tests/install-agents"]
    fn claude_windows_find_the_skill_and_never_share_a_mailbox() {
        with_agents(|agents| {
            agents.ok("skills install");
            let servers =
                json!({"mcpServers": {"towline": {"command": binary(), "args": ["mcp"]}}}).to_string();
            let words = ["-p", "--mcp-config", &servers, "--allowedTools", "Bash,mcp__towline"];
            assert_two_windows_are_two_names(agents, "claude", &words);
            agents.model.hears("towline-orchestration");
        });
    }

    #[test]
    #[ignore = "needs the agents: tests/install-agents"]
    fn codex_windows_find_the_skill_and_never_share_a_mailbox() {
        with_agents(|agents| {
            agents.ok("skills install");
            let settings = fs::read_to_string(agents.path("host/.codex/config.toml")).unwrap();
            let server = format!(
                "[mcp_servers.towline]\ncommand = {:?}\nargs = ['mcp']\nenv_vars = ['TOWLINE_HOME']\n\
             default_tools_approval_mode = 'approve'\nrequired = true\n",
                binary()
            );
            agents.write("host/.codex/config.toml", settings + &server);
            let words = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"];
            assert_two_windows_are_two_names(agents, "codex", &words);
            agents.model.hears("towline-orchestration");
        });
    }
}
