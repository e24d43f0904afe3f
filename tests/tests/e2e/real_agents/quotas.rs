//! Providers that turn an agent down, and a night that goes on all the same.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;
use towline_tests::{Api, Denial, Receiver, processes, wait_for, wait_until, with_agents};

use super::*;
use crate::landing::{listed, project, until_state};

/// A whole second, as providers give one.
fn in_seconds(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds)
}

#[test]
#[ignore = "needs the agents"]
fn a_limited_worker_carries_on_in_its_conversation_with_no_host() {
    with_agents(|agents| {
        let shell = agents.subscribed();
        for agent in ["claude", "codex"] {
            let spec =
                format!("RUN«echo x >>{agent}» HOLD«{agent}» RUN«ls» RUN«touch {agent}.went-on» {REPORT}");
            shell.ok([
                "worker-start",
                "--agent",
                agent,
                "--permissions",
                "auto",
                "--task-title",
                agent,
                "--spec",
                &spec,
            ]);
            agents.model.holds(agent);
        }
        let reset = in_seconds(10);
        for (agent, api) in [("claude", Api::Anthropic), ("codex", Api::Responses)] {
            agents.model.deny(api, Some(Denial::Quota(reset)));
            agents.model.release(agent);
        }
        for agent in ["claude", "codex"] {
            let until: towline_proto::Time =
                serde_json::from_value(until_state(agents, agent, "limited")["until"].take()).unwrap();
            assert_eq!(until, reset.into(), "{agent}");
        }
        assert!(agents.plain("status").contains("codex on host: its quota is spent; it is reset at"));
        agents.ok("host stop");
        agents.model.tell_of_window(12);
        for agent in ["claude", "codex"] {
            wait_until(agent, || agents.cwd.join(format!("{agent}.went-on")).exists());
            assert_eq!(agents.sh(&format!("cat {agent}")).stdout, "x\n", "{agent} began again");
        }
        agents.ok("wait");
        assert_eq!(agents.ok("worker-list").list("workers").len(), 2);
        assert_eq!(agents.ok("inbox").each("messages", "type"), ["worker_done"; 2]);
        assert!(agents.plain("ls").contains("codex on host: 12% of its quota is used"));
    });
}

#[test]
#[ignore = "needs the agents"]
fn with_no_time_given_an_agent_asks_again_by_itself() {
    with_agents(|agents| {
        agents.write(
            "host/.pi/agent/settings.json",
            json!({"defaultProvider": "scripted", "defaultModel": "scripted", "retry": {"enabled": false}})
                .to_string(),
        );
        for (agent, api) in [("pi", Api::Anthropic), ("gemini", Api::Gemini)] {
            agents.model.deny(api, Some(Denial::Quota(in_seconds(600))));
            start(agents, &format!("--agent {agent} --permissions auto --task-title {agent}"), REPORT);
            assert_eq!(until_state(agents, agent, "limited").get("until"), None);
            agents.model.deny(api, None);
        }
        agents.ok("wait");
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_lost_login_and_an_empty_balance_need_a_person() {
    with_agents(|agents| {
        for (name, agent, api, denial, words) in [
            ("one", "claude", Api::Anthropic, Denial::Balance, "has no balance left"),
            ("two", "codex", Api::Responses, Denial::Balance, "has no balance left"),
            ("three", "pi", Api::Anthropic, Denial::Login, "has lost its login"),
        ] {
            agents.model.deny(api, Some(denial));
            start(agents, &format!("--agent {agent} --permissions auto --task-title {name}"), REPORT);
            let stuck = until_state(agents, name, "needs_you");
            assert!(stuck.text("detail").contains(words), "{stuck:#}");
            agents.model.deny(api, None);
            agents.ok(["resume", name]);
            agents.ok(["wait", name]);
        }
        assert_eq!(agents.ok("status").get("quotas"), None);
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_fallback_gets_the_worktree_what_was_said_and_no_more_permissions() {
    with_agents(|agents| {
        let repo = project(&agents.subscribed());
        let refusal =
            repo.refused("invalid_argument", "do Work --agent claude --permissions edit --fallback pi");
        assert!(refusal.text("message").contains("would be allowed more"), "{refusal:#}");

        let outside = agents.user_home().join("outside");
        let steps = "RUN«touch src/half-done» HOLD«half» RUN«ls»";
        repo.ok([
            "do",
            &format!("Port it\n{steps}"),
            "--agent",
            "claude",
            "--permissions",
            "edit",
            "--fallback",
            "codex",
        ]);
        agents.model.holds("half");
        repo.ok(["steer", "port", &format!("Mind-the-gap RUN«touch {} second» {REPORT}", outside.display())]);
        agents.model.deny(Api::Anthropic, Some(Denial::Quota(in_seconds(3600))));
        agents.model.release("half");
        repo.ok("wait");
        assert_eq!(listed(&repo, "port")["agent"], "codex");
        let first =
            agents.model.requests().into_iter().find(|it| it["input"].is_array()).unwrap().to_string();
        for part in ["Port it", "Mind-the-gap", "> new file mode"] {
            assert!(first.contains(part), "{part} is not in {first}");
        }
        assert_eq!(repo.plain("diff -q port"), "second\nsrc/half-done\n");
        assert!(!outside.exists());
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_plan_of_ten_finishes_through_a_spent_quota_a_fallback_and_a_restart_with_one_alert() {
    with_agents(|agents| {
        let (phone, repo) = (Receiver::start(), project(&agents.subscribed()));
        repo.ok("host start");
        agents.write(
            "host/towline/config.toml",
            format!("[[notify]]\nkind = 'ntfy'\nurl = '{}/mine'", phone.url),
        );
        repo.ok("machine set host --max-workers 3");
        let mut plan =
            "version = 1\nname = 'night'\n[defaults]\npermissions = 'auto'\nmax_tokens = '100k'\n".to_owned();
        for number in 1..=10 {
            let settings = match number {
                1 => "agent = 'claude'\nfallback = ['codex']",
                2 => "agent = 'claude'",
                3 => "agent = 'claude'\ndeps = ['t1']",
                10 => "agent = 'codex'\ndeps = ['t2', 't3', 't4', 't5', 't6', 't7', 't8', 't9']",
                _ => "agent = 'codex'\ndeps = ['t1']",
            };
            let hold = if number <= 2 { format!("HOLD«t{number}»") } else { String::new() };
            plan +=
                &format!("[tasks.t{number}]\nspec = '{hold} RUN«touch f{number}» {REPORT}'\n{settings}\n");
        }
        repo.ok(["plan", "apply", &agents.write("plan.toml", plan)]);
        ["t1", "t2"].iter().for_each(|name| agents.model.holds(name));
        agents.model.deny(Api::Anthropic, Some(Denial::Quota(in_seconds(15))));
        ["t1", "t2"].iter().for_each(|name| agents.model.release(name));
        until_state(&repo, "t2", "limited");
        until_state(&repo, "t1", "done");
        processes::kill(repo.host_pid());

        wait_for("half of the plan", || {
            (repo.ok("ls").each("tasks", "state").iter().filter(|it| *it == "done").count() >= 6)
                .then_some(())
        });
        let alert = phone.first("/mine");
        assert!(
            alert.body.starts_with("Run finished: ") && alert.body.contains("10 of 10 tasks completed"),
            "{alert:?}"
        );
        let mut used = repo.ok("worker-list").each("workers", "agent");
        used.sort();
        assert_eq!(used, [["claude"; 3].as_slice(), &["codex"; 8]].concat());
        assert_eq!(repo.sh("ls ~/towline-worktrees/app/night-t10 | grep -c ^f").stdout, "10\n");
        assert_eq!(phone.taken("/mine").len(), 1);
    });
}
