//! What `machine doctor` finds of the real programs.

use towline_tests::with_agents;

use super::*;

const AGENTS: [&str; 4] = ["claude", "codex", "pi", "gemini"];

fn checks(agents: &Agents) -> [Value; 4] {
    let found = agents.json("machine doctor").result();
    AGENTS.map(|name| found.list("checks").iter().find(|check| check["name"] == name).unwrap().clone())
}

#[test]
#[ignore = "needs the agents"]
fn it_tells_whether_each_agent_is_logged_in() {
    with_agents(|agents| {
        for (check, version) in checks(agents).iter().zip(["2.1.358", "0.177.3", "1.10.0", "0.72.0"]) {
            assert!(
                check["ok"] == true && check.text("detail").ends_with(&format!("{version}, logged in")),
                "{check}"
            );
        }
        let empty = agents.path("empty");
        agents.write("host/towline/config.toml", AGENTS.map(|name| format!("[agents.{name}]\ncommand = ['env', '-u', 'ANTHROPIC_AUTH_TOKEN', '-u', 'GEMINI_API_KEY', 'HOME={empty}', '{name}']\n")).concat());
        agents.write("empty/.keep", "");
        for check in checks(agents) {
            assert!(check["ok"] == false && check.text("detail").ends_with("not logged in"), "{check}");
            assert!(check.text("remedy").contains(&check.text("name")));
        }
        assert_eq!(agents.model.requests().len(), 0);
    });
}
