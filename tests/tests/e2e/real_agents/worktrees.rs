//! The agents' own sandboxes and prompts, in a worktree that Towline made.

use towline_tests::with_agents;

use super::*;

#[test]
#[ignore = "needs the agents"]
fn an_agent_in_a_subfolder_edits_all_of_its_worktree_and_its_check_is_confined() {
    with_agents(|agents| {
        let commit = "git -c user.name=Tester -c user.email=tester@example.invalid commit -qm One";
        agents.sh(&format!("git init -q && mkdir api && touch api/file && git add . && {commit}")).exits(0);
        let inner = agents.inside(agents.cwd.join("api"));
        for agent in ["codex", "claude"] {
            let flags = format!(
                "worker-start --agent {agent} --permissions edit --worktree new-child --name {agent} \
                 --verify 'test -e ../above' --spec 'RUN«touch ../above» {REPORT}'"
            );
            let address = inner.ok(flags).text("effects.0.id");
            let check = next(agents, "worker_done", &address).embedded("payload")["evidence"]["check"].take();
            assert_eq!(check.pick("passed confined"), serde_json::json!([true, true]));
            inner.ok("worktree fetch");
            agents.sh(&format!("git cat-file -e towline/{agent}:above")).exits(0);
        }
    });
}
