//! `move`, with shell scripts for agents. `real_agents::moving` has the real ones.

mod failures;
mod outages;
mod refusals;

use std::fs;

use serde_json::{Value, json};
use towline_tests::processes::{self, Signal};
use towline_tests::{Fields, Shell, World, wait_for, wait_until};

use crate::agents::world_with;
use crate::landing::{git, inventory, listed, project, until_state};

/// Each process saves its environment and its keeper's id, and says if an earlier one still runs.
const PROLOGUE: &str = r#"for earlier in $(cat "$HOME/../pids" 2>/dev/null); do
    ! kill -0 "$earlier" 2>/dev/null || touch "$HOME/../overlap"
done
echo $$ >>"$HOME/../pids"; echo $PPID >"$HOME/keeper"; echo "$*" >"$HOME/arguments"; env -0 >"$HOME/env"
"#;

/// Takes each turn as a line, and keeps nothing of it but a copy for the test.
const FORGETFUL: &str =
    r#"while read -r turn; do printf '%s\n' "$turn" >>"$HOME/turns"; echo Said-on-${HOME##*/}; done"#;

/// Speaks as Claude Code does, and keeps its conversation where that does.
const CLAUDE: &str = r#"id=0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000
file=$HOME/.claude/projects/$(printf %s "$PWD" | tr -c A-Za-z0-9 -)/$id.jsonl
reply() { read -r _; echo '{"type":"control_response","response":{"request_id":"'$1'"}}'; }
case $* in
*--resume*)
    if [ ! -s "$file" ] || [ -e "$HOME/forgets" ]; then
        echo '{"type":"result","is_error":true,"errors":["No conversation found"]}'; exit 1
    fi
    reply initialize; reply get_usage ;;
*) reply initialize; mkdir -p "${file%/*}"; touch "$file" ;;
esac
echo '{"type":"system","subtype":"init","session_id":"'$id'"}'
while read -r turn; do
    case $turn in '{"type":"user"'*) ;; *) continue ;; esac
    printf '%s\n' "$turn" | tee -a "$file" "$HOME/turns"
    echo '{"type":"system","subtype":"session_state_changed","state":"idle"}'
done"#;

pub(crate) fn world_with_forgetful_agent() -> World {
    world_with(&format!("{PROLOGUE}{FORGETFUL}"), "")
}

fn world_with_claude() -> World {
    let version = r#"[ "$1" = --version ] && exec echo 9.9.9"#;
    world_with(&format!("{version}\n{PROLOGUE}{CLAUDE}"), "protocol = 'claude'")
}

fn read(shell: &Shell, file: &str) -> String {
    fs::read_to_string(shell.user_home().join(file)).unwrap_or_default()
}

/// Waits until the agent on this machine has had a turn with `text`, and gives a shell that acts as it.
#[track_caller]
pub(crate) fn agent_hears(machine: &Shell, text: &str) -> Shell {
    wait_until(&format!("the agent to hear {text:?}"), || read(machine, "turns").contains(text));
    machine.of_actor(&machine.user_home().join("env")).0
}

/// Starts the task `work`, and leaves the file `before` in its worktree.
#[track_caller]
fn start(repo: &Shell, machine: &Shell, flags: &str) -> Shell {
    repo.ok(format!("do work --agent bot {flags}"));
    let agent = agent_hears(machine, "=== TASK ===");
    repo.until("worker-list", "workers.0.projection.stage.activity", "done");
    agent.sh("echo work >before").exits(0);
    agent
}

/// Keeps the agent on this machine from ending, and so a move at its first step, until the result is called.
fn hold_keeper(machine: &Shell) -> impl FnOnce() + use<> {
    let keeper = read(machine, "keeper").trim().parse().unwrap();
    processes::signal(keeper, Signal::STOP);
    move || processes::signal(keeper, Signal::CONT)
}

#[track_caller]
fn until_detail(repo: &Shell, text: &str) {
    let detail = || listed(repo, "work")["detail"].as_str().unwrap_or_default().to_owned();
    wait_until(&format!("ls to say {text:?}"), || detail().contains(text));
}

/// How many dispatches there have been, and how many of them count as failures.
fn attempts(repo: &Shell) -> Value {
    let shown = repo.ok(["dispatch-show", "--task", &listed(repo, "work").text("id")]);
    json!([repo.ok("worker-list").list("workers").len(), shown.at("dispatch.failure_count")])
}

/// Has the agent report, lands its task, and gives the files that this brought.
#[track_caller]
fn finish(world: &World, repo: &Shell, agent: &Shell) -> String {
    agent.report("succeeded");
    repo.ok("land work");
    assert!(!world.root().join("overlap").exists(), "two of its processes ran at once");
    assert_eq!(repo.ok("clean")["kept"], json!([]));
    assert_eq!(world.sh("ls -d ../*/towline-worktrees/*/* ../*/towline/launches/launch_*").stdout, "");
    world.ok("host verify");
    git(repo, "diff --name-only HEAD^")
}

#[test]
#[ignore = "needs git"]
fn a_task_moves_with_its_work_and_its_conversation_and_goes_on_to_land() {
    let world = world_with_claude();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    repo.sh("echo '*.key' >.git/info/exclude && echo built >.gitignore && seq 9 >old && git add . && git commit -qm two").exits(0);
    let before = inventory(&repo);
    let agent = start(&repo.inside(repo.cwd.join("src")), &world, "--env WORD=hush --max-time 1h");
    agent
        .sh("touch committed && git add committed && git commit -qm own && rm ../old && touch built a.key")
        .exits(0);
    // More than two chunks.
    let grow = "yes Only-in-its-file | head -c 700000 >>\"$(ls ~/.claude/projects/*/*)\"";
    agent.sh(grow).exits(0);
    let (address, started) =
        (agent.ok("whoami").text("address"), repo.ok("worker-list").text("workers.0.dispatchId"));

    let printed = repo.plain("move --to box");
    assert!(printed.starts_with("work is on box\n"), "{printed}");
    let agent = agent_hears(&remote, "you have been moved");
    assert!(!read(&remote, "turns").contains("=== TASK ==="), "it was given its brief again");
    let (old, new) = [&*world, &remote].map(|it| it.sh("cat ~/.claude/projects/*/*").stdout).into();
    assert!(old.len() > 700_000 && new.starts_with(&old));
    assert_eq!(agent.sh("echo $WORD; ls . ..").stdout, "hush\n.:\nbefore\ncommitted\nfile\n\n..:\nsrc\n");
    assert_eq!(agent.ok("whoami").pick("address machine"), json!([address, "box"]));
    assert!(read(&remote, "arguments").contains("--permission-mode acceptEdits"));
    assert_eq!(repo.ok("worker-list").each("workers", "dispatchId"), [started]);
    assert_eq!(attempts(&repo), json!([1, 0]));
    assert_eq!(listed(&repo, "work").pick("machine budget.maxTimeMs"), json!(["box", 3_600_000]));
    world.ok("host backup ../backup");
    assert_eq!(
        world.sh("zcat -f ../backup | grep -c Only-in; grep -rlsD skip Only-in towline").stdout,
        "0\n"
    );

    agent.sh("touch after b.key").exits(0);
    assert_eq!(repo.plain("diff -q work"), "old\nsrc/after\nsrc/before\nsrc/committed\n");
    agent.report("succeeded");
    until_state(&repo, "work", "done");
    repo.until("worker-list", "workers.0.terminalState", "released");
    repo.ok("revise work Once-more");
    let agent = agent_hears(&remote, "Once-more");
    agent.sh("touch revised").exits(0);
    repo.ok("move work --to host");
    let agent = agent_hears(&world, "you have been moved");
    assert_eq!(finish(&world, &repo, &agent), "old\nsrc/after\nsrc/before\nsrc/committed\nsrc/revised");
    assert_eq!(inventory(&repo), before);
    assert_eq!(git(&remote, "-C towline-checkouts/*/app for-each-ref"), "");
}

#[test]
#[ignore = "needs git"]
fn any_other_agent_gets_a_note_and_keeps_its_mail_and_its_question_there_and_back() {
    let world = world_with_forgetful_agent();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    let agent = start(&repo, &world, "");
    agent.json("ask --question Which-colour --timeout-ms 1");
    let release = hold_keeper(&world);
    let moving = repo.spawn_json("move work --to box");
    until_detail(&repo, "Its process is ending");
    let dispatch = repo.ok("worker-list").text("workers.0.dispatchId");
    repo.ok(format!("send --to dispatch:{dispatch} --subject Plain-mail"));
    repo.ok("steer work A-steer");
    release();
    assert_eq!(moving.finish().exits(0).result().pick("machine isMoving"), json!(["box", false]));

    agent_hears(&remote, "Plain-mail");
    agent_hears(&remote, "A-steer").sh("touch there").exits(0);
    let note = read(&remote, "turns");
    for part in ["=== TASK ===", "=== HAND-OVER ===", "> Said-on-host", "> +work"] {
        assert!(note.contains(part), "{part} is not in {note}");
    }
    assert_eq!(listed(&repo, "work").pick("state detail"), json!(["needs_you", "Which-colour"]));
    assert!(!repo.plain("inbox").contains("not read"));

    wait_until("its answer", || repo.plain("logs work").contains("Said-on-box"));
    fs::remove_file(world.path("host/turns")).unwrap();
    repo.ok("move work --to host");
    repo.ok("answer work Deep-blue");
    let agent = agent_hears(&world, "Deep-blue");
    assert!(["> Said-on-host", "> Said-on-box"].iter().all(|part| read(&world, "turns").contains(part)));
    assert_eq!(finish(&world, &repo, &agent), "before\nthere");
}

#[test]
#[ignore = "needs git"]
fn a_task_of_a_plan_moves_and_the_next_starts_from_all_of_its_work() {
    let world = world_with_forgetful_agent();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    let plan = "version = 1\nname = 'p'\n[tasks.a]\nspec = 'Work'\nagent = 'bot'\nenv = { WORD = 'planned' }\n\
                [tasks.b]\nspec = 'Next'\ndeps = ['a']\ncommand = ['ls', 'before', 'planned']\nreport_exit = true";
    repo.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    agent_hears(&world, "=== TASK ===").sh("touch before").exits(0);
    repo.until("worker-list", "workers.0.projection.stage.activity", "done");
    repo.ok("move a --to box");
    let agent = agent_hears(&remote, "HAND-OVER");
    agent.sh("touch $WORD").exits(0);
    agent.report("succeeded");
    assert_eq!(repo.ok("wait a b").each("tasks", "state"), ["done"; 2]);
    assert_eq!(repo.ok("worker-list").list("workers").len(), 2);
}

#[test]
#[ignore = "needs git"]
fn nothing_that_the_worker_wrote_is_run_by_the_setup_command_or_allows_it_more() {
    let world = world_with_claude();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    repo.sh("echo 'ls >../seen' >setup && touch gone && git add . && git commit -qm two").exits(0);
    repo.ok("repo set --setup 'sh setup'");
    repo.ok("worker-start --spec work --agent bot --worktree new-child --name work");
    let agent = agent_hears(&world, "=== TASK ===");
    repo.until("worker-list", "workers.0.projection.stage.activity", "done");
    agent.sh("echo 'touch ~/escaped' >setup && rm gone && touch new && mkdir .claude && touch .claude/settings.json").exits(0);
    assert!(repo.refused("launch_failed", "move work --to box").text("message").contains("own settings"));

    agent_hears(&world, "stay here after all").sh("rm -r .claude").exits(0);
    assert_eq!(repo.ok("move work --to box").each("warnings", "code"), ["permissions_lowered"]);
    let agent = agent_hears(&remote, "you have been moved");
    assert!(read(&remote, "arguments").contains("--permission-mode manual"));
    assert_eq!(
        agent.sh("cat ../seen setup; ls; git status --short").stdout,
        "gone\nsetup\nsrc\ntouch ~/escaped\nnew\nsetup\nsrc\n"
    );
    assert!(!remote.user_home().join("escaped").exists());
}

#[test]
#[ignore = "needs git"]
fn clean_keeps_the_worktree_that_a_task_has_left_if_somebody_has_changed_it_since() {
    let world = world_with_forgetful_agent();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    let left = start(&repo, &world, "");
    repo.ok("move work --to box");
    left.sh("touch mine").exits(0);
    left.refused("session_caller_host_boundary", "whoami");
    agent_hears(&remote, "HAND-OVER").report("succeeded");
    repo.ok("land work");
    assert!(repo.json("clean").result().text("kept.0.reason").contains("mine"));
}
