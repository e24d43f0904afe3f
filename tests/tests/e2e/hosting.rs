//! The role of host moves: by `host move`, to another store, and to a standby.

mod database;
mod moving;
mod standbys;

use std::fs;

use serde_json::json;
use towline_relay::Home;
use towline_tests::processes::{self, Signal};
use towline_tests::{DATABASE_PASSWORD, Fields, Postgres, Proxy, Shell, Sshd, World, wait_for, wait_until};

/// Waits until a call from this machine is answered by the host on `name`.
#[track_caller]
fn until_hosted_on(shell: &Shell, name: &str) {
    wait_until(&format!("the host to serve on {name}"), || {
        shell.json("run-list").status == 0
            && shell.json("status").document()["result"]["runtime"]["machine"] == name
    });
}

/// Its host or relay, even one that takes no calls.
fn daemon(shell: &Shell) -> Option<u32> {
    Home::open(&shell.home()).unwrap().holder()
}

fn subjects(reader: &Shell) -> Vec<String> {
    let mut all =
        Vec::from_iter(reader.pages("inbox", "messages").iter().map(|message| message.text("subject")));
    all.sort();
    all
}

/// Sends numbered mail from each shell until `during` ends. Gives the subjects that were acknowledged.
fn under_load(senders: &[&Shell], during: impl FnOnce()) -> Vec<String> {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    let is_over = AtomicBool::new(false);
    let send = |sender: usize| {
        let mut sent = Vec::new();
        while !is_over.load(SeqCst) {
            let subject = format!("{sender}-{:05}", sent.len());
            let words = format!("send --to reader@host --subject {subject} --retry-request {subject}");
            wait_until("a send to be taken", || senders[sender].json(&words).status == 0);
            sent.push(subject);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        sent
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..senders.len()).map(|sender| scope.spawn(move || send(sender))));
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(during));
        is_over.store(true, SeqCst);
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Once every outbox has drained, which no call overtakes.
#[track_caller]
fn assert_all_arrived_once(world: &World, senders: &[&Shell], sent: &[String]) {
    senders.iter().for_each(|sender| wait_until("a link", || sender.json("run-list").status == 0));
    assert_eq!(subjects(&world.named("reader")), sent);
    world.ok("host verify");
}

fn on_postgres(world: &World, url: &str) {
    assert_eq!(world.with("TOWLINE_DATABASE_URL", url).ok("host store postgres")["store"], "postgres");
}
