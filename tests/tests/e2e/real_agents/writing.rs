//! A reply can be read while its model is still writing it.

use serde_json::json;
use towline_tests::{Fields, wait_for, with_agents};

use crate::dashboard::Visit;

#[test]
#[ignore = "needs the agents"]
fn each_agents_reply_is_read_unfinished_and_then_kept_once() {
    with_agents(|agents| {
        agents.model.pause_replies();
        let start =
            |agent| agents.ok(["chat", "start", "--agent", agent, "--prompt", "Hello"]).text("chat.address");
        let (chats, visit) = (["claude", "codex", "pi", "gemini"].map(start), Visit::signed_in(agents));
        let unfinished = |chat: &str, written: u64| {
            let cursor = agents.ok(["chat", "read", chat]).text("cursor");
            let read = json!({"id": chat, "cursor": cursor, "follow": true, "written": written});
            visit.call("chat read", read).json()["result"]["transcript"]["unfinished"]
                .as_str()
                .map(String::from)
        };
        for chat in &chats {
            assert_eq!(wait_for("its words", || unfinished(chat, 0)), "done");
        }
        agents.model.release("reply");
        for chat in &chats {
            let read = agents.until(["chat", "read", chat], "chat.activity", "done");
            let replies = read.list("transcript.messages").iter().filter(|turn| turn["role"] == "assistant");
            assert_eq!(
                (Vec::from_iter(replies.map(|turn| turn.text("text"))), unfinished(chat, 4)),
                (vec!["done".into()], None)
            );
        }
    });
}
