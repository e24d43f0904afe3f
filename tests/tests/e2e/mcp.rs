//! `towline mcp`, through the client of the official Rust SDK.

use std::io::Write;
use std::process::Stdio;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, ServerResult, Tool};
use rmcp::service::{PeerRequestOptions, RequestHandle, RunningService};
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::runtime::Runtime;
use towline_tests::{Fields, LIMIT, Shell, World, processes};

struct Mcp {
    client: RunningService<RoleClient, ()>,
    _server: Child,
    runtime: Runtime,
}

type Begun = RequestHandle<RoleClient>;

impl Mcp {
    fn of(shell: &Shell) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        let (client, _server) = runtime.block_on(async {
            let mut command = Command::from(shell.command("mcp"));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
            let mut server = command.spawn().unwrap();
            let pipes = (server.stdout.take().unwrap(), server.stdin.take().unwrap());
            (().serve(pipes).await.unwrap(), server)
        });
        Self { client, _server, runtime }
    }

    fn tools(&self) -> Vec<Tool> {
        self.runtime.block_on(self.client.list_all_tools()).unwrap()
    }

    fn begin(&self, tool: &'static str, arguments: Value) -> Begun {
        let call = CallToolRequestParams::new(tool).with_arguments(arguments.as_object().unwrap().clone());
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(call));
        let options = PeerRequestOptions::with_timeout(LIMIT);
        self.runtime.block_on(self.client.send_cancellable_request(request, options)).unwrap()
    }

    #[track_caller]
    fn finish(&self, begun: Begun, is_error: bool) -> Value {
        let ServerResult::CallToolResult(result) = self.runtime.block_on(begun.await_response()).unwrap()
        else {
            panic!("not a tool's result")
        };
        let result = json!(result);
        assert_eq!(result["isError"], is_error, "{result:#}");
        assert_eq!(result.embedded("content.0.text"), result["structuredContent"]);
        result["structuredContent"].clone()
    }

    #[track_caller]
    fn ok(&self, tool: &'static str, arguments: Value) -> Value {
        self.finish(self.begin(tool, arguments), false)
    }

    #[track_caller]
    fn refused(&self, code: &str, tool: &'static str, arguments: Value) -> Value {
        let error = self.finish(self.begin(tool, arguments), true)["error"].take();
        assert_eq!(error["code"], code, "{error:#}");
        error
    }

    fn address(&self) -> String {
        self.ok("whoami", json!({})).text("address")
    }
}

#[test]
fn the_verbs_are_listed_as_tools_and_listing_starts_nothing() {
    let world = World::new();
    let tools = Mcp::of(&world).tools();
    let tool = |name: &str| tools.iter().find(|tool| tool.name == name);
    for name in ["send", "ask", "check", "brief", "worker_start", "chat_read", "machine_list"] {
        assert!(tool(name).is_some(), "{name}");
    }
    for name in ["exec", "terminal_attach", "chat_open", "machine_add", "host_stop", "reset"] {
        assert!(tool(name).is_none(), "{name}");
    }
    let reply = json!(tool("reply"));
    assert_eq!(reply.at("inputSchema.required"), &json!(["id", "body"]));
    assert_eq!(reply.text("inputSchema.properties.body.type"), "string");
    assert_eq!(json!(tool("inbox")).at("annotations.readOnlyHint"), true);
    assert!(!world.home().exists());
}

#[test]
fn a_worker_reads_its_brief_asks_and_reports_as_itself() {
    let world = World::new();
    let worker = world.worker("--spec 'Pick a port' --mode chat");
    let (lead, mcp) = (Mcp::of(&world), Mcp::of(&worker));
    assert!(mcp.ok("brief", json!({})).text("preamble").contains("Pick a port"));
    mcp.refused("consumer_fenced", "check", json!({"from": "lead"}));

    let open = mcp.finish(mcp.begin("ask", json!({"question": "Which?", "timeoutMs": 0})), true);
    let asking = mcp.begin("ask", json!({"resume": open["resume"]}));
    let question = lead.ok("check", json!({"wait": true, "take": true}));
    assert_eq!(question.text("messages.0.from_handle"), worker.address);
    lead.ok("reply", json!({"id": question.text("messages.0.id"), "body": "8080"}));
    assert_eq!(mcp.finish(asking, false)["answer"], "8080");

    mcp.ok("send", json!({"type": "worker_done", "outcome": "succeeded", "subject": "Done", "to": null}));
    assert_eq!(lead.ok("check", json!({"take": true})).each("messages", "type"), ["worker_done"]);
    assert_eq!(lead.ok("check", json!({}))["count"], 0);
    assert_eq!(world.task(&worker.task)["status"], "completed");
}

#[test]
fn a_retry_key_counts_once_and_a_refusal_says_what_to_do() {
    let world = World::new();
    let mcp = Mcp::of(&world);
    let refusal = mcp.refused("run_required", "task_create", json!({"spec": "Work"}));
    assert!(!refusal.list("data.nextSteps").is_empty());
    let [first, second] =
        [(); 2].map(|()| mcp.ok("run_create", json!({"objective": "Once", "retryRequest": "key"})));
    assert_eq!(second.pick("run.id mutation.replayed"), json!([first.text("run.id"), true]));
    let refusal = mcp.refused("invalid_argument", "check", json!({"timeoutMs": "soon"}));
    assert!(refusal.text("message").contains("timeoutMs"), "{refusal}");
}

#[test]
fn no_tool_reads_a_file_or_the_servers_variables() {
    let world = World::new();
    world.new_run();
    let mcp = Mcp::of(&world.with("PRIVATE", "hunter2"));
    let file = world.write("private.txt", "hunter2");
    for twin in ["bodyFile", "body-file"] {
        mcp.refused("invalid_argument", "send", json!({"subject": "Look", twin: file}));
    }
    let start = json!({"spec": "Work", "env": ["PRIVATE"], "command": ["true"]});
    assert!(mcp.refused("invalid_argument", "worker_start", start).text("message").contains("NAME=value"));
}

#[test]
fn a_cancelled_wait_hangs_up_and_takes_no_mail() {
    let world = World::new();
    let worker = world.worker("--spec Work");
    let mcp = Mcp::of(&worker);
    let replaced = worker.waiting("");
    let wait = mcp.begin("check", json!({"wait": true, "take": true}));
    assert_eq!(replaced.finish().result()["cancelled"], true);
    mcp.runtime.block_on(wait.cancel(None)).unwrap();
    mcp.address();

    world.ok(["send", "--to", &worker.address, "--subject", "Still here"]);
    let mail = mcp.ok("check", json!({}));
    assert_eq!(mail.pick("messages.0.subject replayed"), json!(["Still here", false]));
}

#[test]
fn a_wait_rides_through_a_crash_of_the_host() {
    let world = World::new();
    world.new_run();
    let mcp = Mcp::of(&world);
    let replaced = world.waiting("");
    let wait = mcp.begin("check", json!({"wait": true}));
    assert_eq!(replaced.finish().result()["cancelled"], true);
    processes::kill(world.host_pid());
    world.named("other").ok("send --to lead --subject Back");
    assert_eq!(mcp.finish(wait, false).each("messages", "subject"), ["Back"]);
}

#[test]
fn a_report_is_queued_while_the_link_is_down() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box");
    let mcp = Mcp::of(&worker);
    machine.cut();
    let report = json!({"type": "worker_done", "outcome": "succeeded", "subject": "Done"});
    assert_eq!(mcp.ok("send", report)["queued"], true);
    machine.restore();
    assert_eq!(world.take_mail()[0]["type"], "worker_done");
}

const OPENING: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"0"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
"#;

fn line(params: Value) -> String {
    format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
}

#[test]
fn mail_whose_result_cannot_be_written_is_not_taken() {
    let world = World::new();
    world.new_run();
    world.named("other").ok("send --to lead --subject Precious");
    let mut server = world.command("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = server.stdin.take().unwrap();
    stdin.write_all(OPENING.as_bytes()).unwrap();
    let mut greeting = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(server.stdout.take().unwrap()), &mut greeting)
        .unwrap();
    stdin.write_all(line(json!({"name": "check", "arguments": {"take": true}})).as_bytes()).unwrap();
    drop(stdin);
    server.wait().unwrap();
    assert_eq!(world.ok("check").pick("messages.0.subject replayed"), json!(["Precious", true]));
}

#[test]
fn two_windows_of_an_agent_that_we_did_not_launch_never_share_a_mailbox() {
    let world = World::new();
    let windows = ["one", "two"].map(|id| world.without("TOWLINE_ACTOR").with("CLAUDE_CODE_SESSION_ID", id));
    let [one, two] = [&windows[0], &windows[1]].map(Mcp::of);
    assert_ne!(one.address(), two.address());
    assert_eq!(one.address(), windows[0].ok("whoami").text("address"));

    one.ok("run_create", json!({"objective": "One"}));
    windows[1].new_run();
    world.ok(["send", "--to", &one.address(), "--subject", "For one"]);
    assert_eq!(two.ok("check", json!({}))["count"], 0);
    assert_eq!(windows[1].ok("check")["count"], 0);
    assert_eq!(one.ok("check", json!({})).each("messages", "subject"), ["For one"]);
}

#[test]
fn a_codex_window_is_known_by_the_thread_that_each_call_names() {
    let world = World::new();
    let window = world.without("TOWLINE_ACTOR");
    let own = window.with("CODEX_THREAD_ID", "019a-1").ok("whoami").text("address");
    let call = line(json!({"name": "whoami", "_meta": {"threadId": "019a-1"}}));
    let mut server = window.command("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    server.stdin.take().unwrap().write_all(format!("{OPENING}{call}").as_bytes()).unwrap();
    let printed = String::from_utf8(server.wait_with_output().unwrap().stdout).unwrap();
    assert!(printed.contains(&own), "{own} is not in {printed}");
}

#[test]
fn a_report_through_a_tool_is_held_to_its_check() {
    let world = World::new();
    let worker = world.worker("--spec Work --verify 'cat proof'");
    let (mcp, report) = (Mcp::of(&worker), json!({"type": "worker_done", "outcome": "succeeded"}));
    assert!(mcp.refused("verify_failed", "send", report.clone()).text("message").contains("No such file"));
    world.write("host/proof", "");
    assert_eq!(mcp.ok("send", report).text("lifecycle.action"), "completed");
}

#[test]
#[ignore = "needs git"]
fn a_task_goes_from_do_to_land_by_tools_and_a_question_ends_a_wait() {
    let world = World::new();
    let repo = crate::landing::project(&world);
    let mcp = Mcp::of(&repo);
    let names = Vec::from_iter(mcp.tools().into_iter().map(|tool| tool.name));
    assert!(["shell", "cp", "repo_set"].iter().all(|name| names.iter().all(|it| it != name)), "{names:?}");

    let command = ["sh", "-c", "towline ask --question Which >>choice"];
    assert_eq!(
        mcp.ok("do", json!({"prompt": "Choose", "wait": true, "command": command})).pick("state detail"),
        json!(["needs_you", "Which"])
    );
    mcp.ok("answer", json!({"task": "choose", "text": "Blue"}));
    assert_eq!(mcp.ok("wait", json!({"tasks": ["choose"]})).text("tasks.0.state"), "done");
    assert!(mcp.ok("diff", json!({})).text("patch").contains("+Blue"));
    mcp.refused("forbidden", "land", json!({}));
    repo.ok("repo set --landed-by agents");
    assert_eq!(mcp.ok("land", json!({})).text("landed.0.name"), "choose");
    assert_eq!(mcp.ok("clean", json!({}))["kept"], json!([]));
}

#[test]
#[ignore = "needs git"]
fn the_parts_of_a_long_patch_are_of_one_moment_though_the_worker_goes_on() {
    let world = World::new();
    let repo = crate::landing::project(&world);
    let worker = repo.worker("--spec x --worktree new-child");
    worker.sh("seq 30000 >long").exits(0);
    let (mcp, whole) = (Mcp::of(&repo), repo.plain(["diff", &worker.task]));
    let mut part = mcp.ok("diff", json!({"task": worker.task}));
    let mut read = part.text("patch");
    assert!(read.len() < whole.len());
    worker.sh("echo short >long").exits(0);
    while let Some(cursor) = part["nextCursor"].as_str() {
        part = mcp.ok("diff", json!({"task": worker.task, "cursor": cursor}));
        read += &part.text("patch");
    }
    assert!(read == whole);
    assert!(mcp.ok("diff", json!({"task": worker.task})).text("patch").ends_with("+short\n"));
}
