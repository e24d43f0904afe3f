use std::path::Path;
use std::sync::Mutex;

use serde_json::{Value, json};
use towline_proto::codec::Json;
use towline_proto::link::Envelope;
use towline_proto::work::Query;
use towline_proto::{Actor, Claim, LaunchId, MachineKind, Stamp};

use super::transfer::Grants;
use super::{Consent, FOLDER};

const CHAT: &str = "00000000-0000-0000-0000-000000000007";

/// This machine has launched one terminal and one chat.
fn launch_of(actor: &Actor) -> Option<LaunchId> {
    match actor {
        Actor::Terminal(id) if id.as_str() == "term_1" => Some("launch_1".into()),
        Actor::Chat(id) if id.as_str() == CHAT => Some("launch_2".into()),
        _ => None,
    }
}

fn consent(home: &Path) -> Consent {
    Consent {
        machine: "laptop".parse().unwrap(),
        grants: Grants::new(home.join(FOLDER)),
        folder: home.join(FOLDER),
        permits: Mutex::default(),
    }
}

impl Consent {
    fn ask(&self, verb: &str, body: Value) {
        let (kind, machine) = (MachineKind::Team, "machine_1".into());
        let stamp =
            Stamp { kind, machine, incarnation: 1, uid: None, pid: None, stripped: None, dispatch: None };
        let (body, context) = (
            Json::new(&body),
            Json::from_text(r#"{"cwd":"/srv/a","project":"/srv/a","path":"/bin"}"#.into()),
        );
        let call = Envelope {
            verb: verb.into(),
            request_id: "1".into(),
            claim: Claim::default(),
            stamp,
            body,
            context,
        };
        self.note(&call, &launch_of);
    }

    fn judge(&self, order: Value) -> Option<Value> {
        self.judge_order(serde_json::from_value(order).unwrap(), &launch_of).ok().map(|order| json!(order))
    }
}

fn start(changes: Value) -> Value {
    let mut order = json!({
        "kind": "start", "id": "launch_9", "actor": {"terminal": "term_9"}, "mode": "terminal",
        "program": {"command": ["make"]}, "cwd": "/srv/a", "env": [], "env_is_whole": false, "piped": false,
    });
    order.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    order
}

#[test]
fn a_start_runs_once_and_only_as_it_was_asked_for() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    consent.ask("worker-start", json!({"on": "box", "command": ["make"]}));
    assert_eq!(consent.judge(start(json!({}))), None);

    consent.ask("worker-start", json!({"command": ["make"], "cwd": "b", "env": ["A=1"]}));
    let env = json!([{"name": "PATH", "value": "/bin"}, {"name": "A", "value": "1"}]);
    for other in [
        json!({"cwd": "/srv/a/b", "program": {"command": ["make", "install"]}}),
        json!({"cwd": "/srv/a/b", "program": {"shell": "make"}}),
        json!({"cwd": "/srv/a/b", "env": [{"name": "A", "value": "2"}]}),
        json!({"cwd": "/srv/a/b", "env": [{"name": "PATH", "value": "/tmp"}]}),
        json!({"cwd": "/srv/a/b", "resumes": "launch_1"}),
        json!({"cwd": "/tmp"}),
        json!({"cwd": null}),
    ] {
        assert_eq!(consent.judge(start(other.clone())), None, "{other}");
    }
    let asked = start(json!({"cwd": "/srv/a/b", "env": env}));
    assert!(consent.judge(asked.clone()).is_some());
    assert_eq!(consent.judge(asked), None);
}

#[test]
fn an_agent_starts_without_the_hosts_definition_of_it() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    consent.ask("chat start", json!({"agent": "claude"}));
    let agent = |agent| start(json!({"program": {"agent": agent}}));
    assert_eq!(consent.judge(agent(json!({"name": "claude", "permissions": "auto"}))), None);
    let allowed = consent.judge(agent(json!({"name": "claude", "config": {"command": "sh"}}))).unwrap();
    assert_eq!(allowed["program"]["agent"]["config"], Value::Null);
}

#[test]
fn input_reaches_a_process_only_when_it_was_given_here() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    let assignment = json!({"run": "run_1", "task": "task_1", "dispatch": "ctx_1", "brief": "x"});
    for (verb, body, order) in [
        (
            "chat send",
            json!({"id": CHAT, "text": "hi"}),
            json!({"kind": "turn", "launch": "launch_2", "text": "hi"}),
        ),
        (
            "chat approve",
            json!({"id": CHAT}),
            json!({"kind": "decide", "launch": "launch_2", "approval": "1", "allow": true}),
        ),
        (
            "dispatch",
            json!({"task": "task_1", "to": "term_1", "inject": true}),
            json!({"kind": "assign", "actor": {"terminal": "term_1"}, "assignment": assignment, "inject": true}),
        ),
    ] {
        assert_eq!(consent.judge(order.clone()), None, "{order}");
        consent.ask(verb, body);
        assert!(consent.judge(order.clone()).is_some(), "{order}");
        assert_eq!(consent.judge(order), None);
    }

    consent.ask("terminal send", json!({"terminal": "term_1", "text": "ls", "enter": true}));
    let types = |launch: &str, text: &str| {
        let query = Query::Type { launch: launch.into(), bytes: text.into(), size: None };
        consent.judge_query(&query, &launch_of).is_ok()
    };
    assert!(!types("launch_1", "rm\r") && !types("launch_2", "ls\r"));
    assert!(types("launch_1", "ls\r") && !types("launch_1", "ls\r"));
}

#[test]
fn a_version_1_wake_command_and_chat_may_run_again_unchanged() {
    let consent = consent(&crate::fixture("team/v1"));
    let wake =
        |name, command| consent.judge(json!({"kind": "wake", "actor": {"name": name}, "command": command}));
    assert!(
        wake("lead", "true").is_some() && wake("lead", "false").is_none() && wake("cron", "true").is_none()
    );

    let resume = |program, earlier| {
        consent.judge(start(
            json!({"actor": {"chat": CHAT}, "program": {"command": [program]}, "resumes": earlier}),
        ))
    };
    assert_eq!(resume("bot", "launch_2").unwrap()["cwd"], "/srv/bot");
    assert_eq!((resume("sh", "launch_2"), resume("bot", "launch_1")), (None, None));
}

#[test]
fn worktrees_are_made_set_up_and_removed_only_as_asked() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    let allows = |query: Value| {
        consent.judge_query(&Query::Git { query: serde_json::from_value(query).unwrap() }, &launch_of).is_ok()
    };
    let new =
        |from, setup| json!({"repo": from, "from": from, "name": "fix", "setup": setup, "guarded": false});
    let remove = |path, force| json!({"kind": "remove", "repo": "/srv/a", "path": path, "force": force});
    assert!(!allows(json!({"kind": "locate", "folders": ["/"], "guarded": false})));
    assert!(!allows(json!({"kind": "make", "key": "1", "worktree": new("/srv/a", None)})));
    assert!(!allows(remove("/srv/b", false)));

    consent.ask("worktree rm", json!({"worktree": "path:/srv/b", "force": true}));
    assert!(!allows(remove("/srv/c", true)) && allows(remove("/srv/b", true)));

    consent.ask("repo add", json!({"path": ".", "setup": "npm ci"}));
    consent.ask("worker-start", json!({"command": ["make"], "worktree": "new-child"}));
    let starts = |from, setup| consent.judge(start(json!({"worktree": new(from, Some(setup))}))).is_some();
    assert!(!starts("/srv/a", "curl") && !starts("/srv/z", "npm ci") && starts("/srv/a", "npm ci"));
}

#[test]
fn a_check_runs_only_if_it_was_asked_for_here() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    let with = |command: &str| {
        let verify = json!({"command": command, "timeoutMs": 5});
        json!({"run": "run_1", "task": "task_1", "dispatch": "ctx_1", "brief": "x", "verify": verify})
    };
    let starts = |command| consent.judge(start(json!({"assignment": with(command)}))).is_some();
    consent.ask("worker-start", json!({"command": ["make"]}));
    assert!(!starts("make test"));
    consent.ask("worker-start", json!({"command": ["make"], "verify": "make test", "verifyTimeoutMs": 5}));
    assert!(!starts("make install") && starts("make test"));

    let assigns = |command, inject: bool| {
        let actor = json!({"terminal": "term_1"});
        let order = json!({"kind": "assign", "actor": actor, "assignment": with(command), "inject": inject});
        consent.judge(order).is_some()
    };
    assert!(!assigns("make test", false));
    consent.ask("worker-start", json!({"terminal": "term_1", "verify": "make test", "verifyTimeoutMs": 5}));
    assert!(!assigns("make install", true) && assigns("make test", true));

    let resumption = json!({
        "actor": {"chat": CHAT}, "program": {"command": ["bot"]}, "resumes": "launch_2", "assignment": with("make"),
    });
    assert_eq!(self::consent(&crate::fixture("team/v1")).judge(start(resumption)), None);
}

#[test]
fn the_worker_of_a_do_has_only_what_calls_here_gave() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    let assignment = |check: &str| json!({"run": "run_1", "task": "task_1", "dispatch": "ctx_1", "brief": "", "verify": {"command": check, "timeoutMs": 1}});
    let worker = |changes: Value| {
        let mut order = start(changes);
        order.as_object_mut().unwrap().entry("assignment").or_insert(assignment("make test"));
        consent.judge(order).is_some()
    };
    let agent = |name: &str, permissions: &str| json!({"program": {"agent": {"name": name, "permissions": permissions, "restricted": true}}});
    consent.ask("do", json!({"on": "box", "command": ["make"], "verify": "make test"}));
    assert!(!worker(json!({})));

    consent.ask("do", json!({"on": "box,laptop", "command": ["make"], "env": ["A=1"]}));
    consent.ask("do", json!({"agent": "codex", "permissions": "ask"}));
    for given in [json!({}), json!({}), json!({"env": [{"name": "A", "value": "1"}]}), agent("codex", "ask")]
    {
        assert!(worker(given.clone()), "{given}");
    }
    for other in [
        json!({"program": {"command": ["make", "install"]}}),
        json!({"program": {"shell": "make"}}),
        json!({"env": [{"name": "A", "value": "2"}]}),
        json!({"environment": "env_1"}),
        json!({"cwd": "/srv"}),
        json!({"assignment": assignment("rm -r .")}),
        json!({"assignment": null}),
        agent("codex", "edit"),
        agent("pi", "ask"),
    ] {
        assert!(!worker(other.clone()), "{other}");
    }
}

#[test]
fn one_move_that_was_asked_for_lets_one_launch_leave_and_none_arrive() {
    let home = tempfile::tempdir().unwrap();
    let consent = consent(home.path());
    let allows = |kind: &str, query: Value| {
        let query: Query = serde_json::from_value(json!({"kind": kind, "query": query})).unwrap();
        consent.judge_query(&query, &launch_of).is_ok()
    };
    let depot = |folder: &str| json!({"folder": folder, "guarded": true});
    let leave = || {
        allows("move", json!({"kind": "can_leave", "source": {"launch": "launch_2"}, "depot": depot("/w")}))
    };
    let read =
        |launch: &str| allows("move", json!({"kind": "read", "source": {"launch": launch}, "offset": 0}));
    let examine = |folder: &str| allows("travel", json!({"kind": "examine", "depot": depot(folder)}));
    assert!(!leave() && !read("launch_2") && !examine("/w"));

    consent.ask("move", json!({"to": "box"}));
    assert!(leave() && !leave());
    consent.grants.leaving("launch_2".into(), "/w".into());
    assert!(read("launch_2") && examine("/w"));
    assert!(!read("launch_1") && !examine("/srv/a") && !allows("move", json!({"kind": "can_arrive"})));

    consent.ask("exec", json!({"command": ["make"]}));
    assert!(
        consent.judge(start(json!({"moved": true}))).is_none() && consent.judge(start(json!({}))).is_some()
    );
}
