//! The real agents in their own terminal views, against the scripted model.

use std::fs;

use serde_json::{Value, json};
use towline_tests::{Agents, Fields, Shell, processes, wait_for, wait_until, with_agents};

const ASK: &str = "towline ask --question Which";
const REPORT: &str = "towline send --type worker_done --outcome succeeded --subject Finished";

struct Terminal<'a> {
    w: &'a Shell,
    handle: String,
    dispatch: String,
}

impl<'a> Terminal<'a> {
    fn start(w: &'a Shell, flags: &str, spec: &str) -> Self {
        let flags = format!("worker-start --mode terminal --agent {flags} --spec");
        let started = w.ok(Vec::from_iter(flags.split(' ').chain([spec])));
        let dispatch = started.text("dispatchId");
        let handle = w.ok(["worker-show", "--dispatch", &dispatch]).text("worker.agentTerminalHandle");
        Self { w, handle, dispatch }
    }

    #[track_caller]
    fn becomes(&self, activity: &str) {
        let show = ["worker-show", "--dispatch", &self.dispatch];
        self.w.until(show, "worker.projection.stage.activity", activity);
    }

    fn press(&self, keys: &str) {
        self.w.ok(["terminal", "send", "--terminal", &self.handle, "--text", keys]);
    }

    fn screen(&self) -> String {
        self.w.run(["terminal", "read", "--terminal", &self.handle, "--limit", "60"]).stdout
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        wait_until(&format!("{text:?} on the screen"), || self.screen().contains(text));
    }

    /// Waits for a message of this type, which must be this terminal's.
    #[track_caller]
    fn says(&self, kind: &str) -> Value {
        let message = next(self.w, kind);
        assert_eq!(message["from_handle"], self.handle);
        message
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.screen());
        }
    }
}

#[track_caller]
fn next(w: &Shell, kind: &str) -> Value {
    let mail = w.ok(["check", "--wait", "--take", "--timeout-ms", "55000", "--types", kind]);
    let found = mail.list("messages").iter().find(|message| message["type"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} came: {mail:#}")).clone()
}

/// Sends mail that makes the agent take `steps`, and waits for its receipt.
#[track_caller]
fn wake(w: &Shell, address: &str, steps: &str) {
    let id = w.ok(["send", "--to", address, "--subject", "More", "--body", steps]).text("message.id");
    wait_until("the receipt", || {
        let inbox = w.ok(["inbox", "--terminal", address]);
        inbox
            .list("messages")
            .iter()
            .any(|message| message["id"] == id && message["delivered_at"].is_string())
    });
}

#[track_caller]
fn prompt(w: &Shell, detail: &str) -> Value {
    let is_it = |prompt: &&Value| prompt.text("detail").contains(detail);
    wait_for(detail, || w.ok("pending").list("approvals").iter().find(is_it).cloned())
}

fn settings(a: &Agents) -> [String; 2] {
    // Codex keeps notes of its own under [tui].
    let read = |name| fs::read_to_string(a.user_home().join(name)).unwrap();
    [".claude/settings.json", ".codex/config.toml"]
        .map(|name| read(name).split("[tui").next().unwrap().trim_end().to_owned())
}

/// `steps` ask, then report; `note` sends a status.
fn works_and_is_woken(a: &Agents, agent: &str, steps: &str, note: &str) {
    let before = settings(a);
    let terminal = Terminal::start(a, agent, &format!("RUN«echo sum$((40+2))» {steps}"));
    let question = terminal.says("question");
    a.ok(["reply", "--id", &question.text("id"), "--body", "the-green-one"]);
    terminal.says("worker_done");
    a.model.hears("sum42");
    a.model.hears("the-green-one");
    terminal.becomes("done");

    terminal.press("half-a-thought");
    terminal.shows("half-a-thought");
    for _ in 0..2 {
        wake(a, &terminal.handle, note);
        assert_eq!(terminal.says("status")["subject"], "Awake");
        terminal.becomes("done");
    }
    assert!(!json!(a.model.requests()).to_string().contains("half-a-thought"));
    terminal.press("-finished");
    terminal.shows("-finished");
    a.ok(["terminal", "wait", "--terminal", &terminal.handle, "--for", "tui-idle"]);
    terminal.press("\r");
    a.model.hears("half-a-thought-finished");
    assert_eq!(settings(a), before);
}

const NOTE: &str = "RUN«towline send --to lead --subject Awake»";
const NOTE_BY_TOOL: &str = r#"CALL«send {"to": "lead", "subject": "Awake"}»"#;

#[test]
#[ignore = "needs the real agents"]
fn claude_works_as_itself_and_is_woken_past_a_draft() {
    with_agents(|a| {
        a.write(
            "host/.claude/settings.json",
            r#"{"permissions":{"defaultMode":"default","allow":["Bash(echo *)"]}}"#,
        );
        works_and_is_woken(a, "claude", &format!("RUN«{ASK}» RUN«{REPORT}»"), NOTE);
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex_works_as_itself_in_its_default_sandbox_and_is_woken_past_a_draft() {
    let steps = r#"CALL«ask {"question": "Which"}»
        CALL«send {"type": "worker_done", "outcome": "succeeded", "subject": "Finished"}»"#;
    with_agents(|a| works_and_is_woken(a, "codex", steps, NOTE_BY_TOOL));
}

#[test]
#[ignore = "needs the real agents"]
fn pi_works_as_itself_and_is_woken_past_a_draft() {
    with_agents(|a| works_and_is_woken(a, "pi", &format!("RUN«{ASK}» RUN«{REPORT}»"), NOTE));
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_cannot_be_woken_and_finds_its_mail_with_check() {
    with_agents(|a| {
        let terminal =
            Terminal::start(a, "gemini", &format!("HOLD«mail» RUN«towline check --take» RUN«{REPORT}»"));
        a.model.holds("mail");
        a.ok(["send", "--to", &terminal.handle, "--subject", "kept-for-check"]);
        terminal.becomes("unknown");
        a.model.release("mail");
        terminal.says("worker_done");
        a.model.hears("kept-for-check");
    });
}

#[test]
#[ignore = "needs the real agents"]
fn two_codex_terminals_never_share_an_identity() {
    with_agents(|a| {
        let before = settings(a);
        let start = |name| {
            Terminal::start(
                a,
                "codex --permissions edit --model chosen",
                &format!("HOLD«{name}» RUN«{REPORT}»"),
            )
        };
        let first = start("first");
        a.model.holds("first");
        for (name, terminal) in [("second", &start("second")), ("first", &first)] {
            a.model.release(name);
            assert!(terminal.says("worker_done").text("payload").contains(&terminal.dispatch));
        }
        assert_eq!(a.model.hears("first")["model"], "chosen");
        assert_eq!(settings(a), before);
    });
}

#[test]
#[ignore = "needs the real agents"]
fn hooks_need_no_host_and_what_they_told_is_heard_later() {
    with_agents(|a| {
        let terminal = Terminal::start(a, "claude", "HOLD«down» RUN«ls»");
        a.model.holds("down");
        let host = a.host_pid();
        a.ok("host stop");
        wait_until("the host to end", || !processes::is_running(host));
        a.model.release("down");
        a.model.hears("README");
        assert_eq!(a.ok("status").at("runtime.state"), "not_running");
        assert!(terminal.says("escalation").text("subject").contains("without a report"));

        a.model.refuse(true);
        wake(a, &terminal.handle, "Go on");
        assert!(terminal.says("escalation").text("body").contains("the request is not taken"));
    });
}

fn blocks_at_prompts(a: &Agents, agent: &str, touch: impl Fn(&str) -> String) {
    let exists = |name: &str| a.cwd.join(name).exists();
    let terminal = Terminal::start(a, agent, &["allowed", "denied", "typed", "escaped"].map(touch).join(" "));
    assert_eq!(prompt(a, "touch allowed")["address"], terminal.handle);
    terminal.becomes("blocked");
    a.ok(["chat", "approve", &terminal.handle]);
    prompt(a, "touch denied");
    a.ok(["chat", "deny", &terminal.handle]);
    for (name, key) in [("touch typed", "\r"), ("touch escaped", "\x1b")] {
        prompt(a, name);
        terminal.shows(name);
        // A dialog that has only just appeared ignores keys.
        wait_until("the key to count", || {
            terminal.press(key);
            a.run(["terminal", "wait", "--terminal", &terminal.handle, "--timeout-ms", "3000"]);
            !a.ok("pending").to_string().contains(name)
        });
    }
    let mut declined = false;
    wait_until("the turn to end", || {
        // After a few prompts Claude offers another permission mode.
        if !declined && a.ok("pending").to_string().contains("a dialog") {
            declined = true;
            terminal.press("\x1b");
        }
        a.ok(["worker-show", "--dispatch", &terminal.dispatch]).at("worker.projection.stage.activity")
            == "done"
    });
    assert_eq!(a.ok("pending")["approvals"], json!([]));
    assert_eq!(["allowed", "denied", "typed", "escaped"].map(exists), [true, false, true, false]);
    wake(a, &terminal.handle, "Still there?");
}

#[test]
#[ignore = "needs the real agents"]
fn claudes_prompts_block_and_are_answered_from_either_side() {
    with_agents(|a| blocks_at_prompts(a, "claude", |name| format!("RUN«touch {name}»")));
}

#[test]
#[ignore = "needs the real agents"]
fn codexs_prompts_block_and_are_answered_from_either_side() {
    let touch = |name: &str| {
        let call = json!({"cmd": format!("touch {name}"), "sandbox_permissions": "require_escalated", "justification": "?"});
        format!("TOOL«exec_command {call}»")
    };
    with_agents(|a| blocks_at_prompts(a, "codex", touch));
}

#[test]
#[ignore = "needs the real agents"]
fn a_trust_dialog_shows_as_blocked_and_is_left_to_a_person() {
    with_agents(|a| {
        a.write("host/strange/README", "");
        let terminal = Terminal::start(a, &format!("claude --cwd {}", a.path("host/strange")), "Anything");
        assert_eq!(prompt(a, "trust")["answerable"], false);
        terminal.becomes("blocked");
        a.refused("approval_not_found", ["chat", "approve", &terminal.handle]);
    });
}

fn opens_and_comes_back(a: &Agents, agent: &str, note: &str) {
    let address = a.ok(["chat", "start", "--agent", agent, "--prompt", "said-before"]).text("chat.address");
    let rests_in = |mode: &str| {
        wait_until(&format!("the chat to rest in its {mode} view"), || {
            let chat = &a.ok("chat list")["chats"][0];
            chat["mode"] == mode && chat["status"] == "running" && chat["activity"] == "done"
        });
    };
    a.model.hears("said-before");
    rests_in("chat");
    let mut view = a.pty(["chat", "open", &address]);
    view.expect("said-before");
    rests_in("terminal");
    wake(a, &address, note);
    assert_eq!(next(a, "status")["from_handle"], address);
    assert!(a.plain(["chat", "read", &address]).contains("said-before"));
    for line in ["typed-in-the-view", "/quit"] {
        rests_in("terminal");
        view.type_keys(line);
        wait_until("the line", || a.plain(["terminal", "read", "--terminal", &address]).contains(line));
        a.ok(["terminal", "wait", "--terminal", &address, "--for", "tui-idle"]);
        view.type_keys("\r");
        a.model.hears("typed-in-the-view");
    }
    assert_eq!(view.finish(), 0);

    a.ok(["chat", "send", &address, "--text", "said-after"]);
    let heard = a.model.hears("said-after").to_string();
    rests_in("chat");
    let transcript = a.plain(["chat", "read", &address]);
    for said in ["said-before", "typed-in-the-view", "said-after"] {
        assert!(heard.contains(said), "the model did not hear {said}");
        assert_eq!(transcript.matches(said).count(), 1, "{said} in {transcript}");
    }
}

#[test]
#[ignore = "needs the real agents"]
fn a_claude_chat_opens_in_its_terminal_view_and_comes_back() {
    with_agents(|a| opens_and_comes_back(a, "claude", NOTE));
}

#[test]
#[ignore = "needs the real agents"]
fn a_codex_chat_opens_in_its_terminal_view_and_comes_back() {
    with_agents(|a| opens_and_comes_back(a, "codex", NOTE_BY_TOOL));
}

#[test]
#[ignore = "needs the real agents"]
fn exec_wires_an_agent_and_keeps_its_arguments() {
    with_agents(|a| {
        a.ok("actor add lead");
        // A restricted launch could not start a command.
        let start = "RUN«towline worker-start --spec Anything --report-exit -- true» RUN«towline send --to lead --subject Up»";
        let settings = r#"{"model": "from-my-settings"}"#;
        let _claude = a.pty(["exec", "--", "claude", "--settings", settings, start]);
        let claude = next(a, "status").text("from_handle");
        assert!(claude.starts_with("term_"), "{claude}");
        assert_eq!(a.model.hears("worker_done from")["model"], "from-my-settings");

        let codex = a.pty("exec -- codex -m mine -s workspace-write");
        codex.expect("mine");
        let handle = a.ok("terminal list")["terminals"][0].text("handle");
        wake(a, &handle, &format!("for-codex {NOTE}"));
        assert_eq!(next(a, "status")["from_handle"], handle);
        assert_eq!(a.model.hears("for-codex")["model"], "mine");
    });
}
