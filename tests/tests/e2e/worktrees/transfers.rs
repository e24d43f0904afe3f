//! Large transfers, over a link on which the test sees and can delay each answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use towline_proto::link::Up;
use towline_proto::transfer::{CHUNK, TransferAnswer};
use towline_proto::work::Answer;
use towline_tests::processes::{Signal, signal};
use towline_tests::{Fields, Forger, Shell, World, wait_until};

use super::{ORIGIN, commit, git, head, on, repository};

const CHUNKS: usize = 32;

fn commit_noise(shell: &Shell) -> String {
    shell.sh(&format!("head -c {} /dev/urandom >noise", CHUNKS * CHUNK)).exits(0);
    commit(shell, "file", "noise")
}

fn travel_answer(message: &Up) -> Option<TransferAnswer> {
    match message {
        Up::Answer { answer, .. } if let Ok(Ok(Answer::Travel { answer })) = answer.parse() => Some(answer),
        Up::Chunk { bytes, .. } => Some(TransferAnswer::Chunk { bytes: bytes.clone() }),
        _ => None,
    }
}

/// The answers about chunks that a machine has given.
#[derive(Default)]
struct Answers {
    passed: AtomicUsize,
    /// Those beyond this many are lost, which stalls the transfer until its link is made again.
    allowed: AtomicUsize,
    /// How often the first chunk has been read or written.
    beginnings: AtomicUsize,
}

fn stall_now_and_then(machine: &Forger) -> Arc<Answers> {
    let answers = Arc::new(Answers { allowed: 3.into(), ..Answers::default() });
    let counted = answers.clone();
    machine.forge_messages(move |message| {
        let is_first = match travel_answer(message) {
            Some(TransferAnswer::Chunk { bytes }) => bytes.starts_with(b"# v2 git bundle"),
            Some(TransferAnswer::Written { length }) => length == 0,
            _ => return,
        };
        counted.beginnings.fetch_add(is_first.into(), SeqCst);
        match message {
            Up::Answer { id, .. } | Up::Chunk { id, .. }
                if counted.passed.load(SeqCst) == counted.allowed.load(SeqCst) =>
            {
                *id = 0
            }
            _ => _ = counted.passed.fetch_add(1, SeqCst),
        }
    });
    answers
}

/// Ends each of three stalls in another way.
fn disrupt(world: &World, machine: &Forger, answers: &Answers) {
    let after_stall = |passed, allowed| {
        wait_until("a stall", || answers.passed.load(SeqCst) == passed);
        answers.allowed.store(allowed, SeqCst);
    };
    after_stall(3, 6);
    machine.restore();
    after_stall(6, 9);
    signal(machine.relay_pid(), Signal::KILL);
    after_stall(9, usize::MAX);
    signal(world.host_pid(), Signal::KILL);
    wait_until("the transfer to go on", || {
        world.json("machine list").status == 0 && answers.passed.load(SeqCst) > 9
    });
}

fn is_tidy(shell: &Shell) -> bool {
    shell.home().join("transfers").read_dir().unwrap().next().is_none()
}

#[test]
#[ignore = "needs git"]
fn a_base_goes_on_where_it_was_after_a_cut_and_after_either_end_is_killed() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_forger("box", ""));
    let (noise, answers) = (commit_noise(&app), stall_now_and_then(&machine));
    let start = format!("worker-start {} --report-exit --timeout-ms 1 -- git fsck --full", on("box", "main"));
    let dispatch = app.json(start).exits(1).result().text("dispatchId");
    disrupt(&world, &machine, &answers);
    let shown = world.until(["worker-show", "--dispatch", &dispatch], "dispatch.status", "completed");
    assert_eq!(shown.text("worker.evidence.commit"), noise);
    assert_eq!(answers.beginnings.load(SeqCst), 1);
    assert!(is_tidy(&world) && is_tidy(&machine));
}

#[test]
#[ignore = "needs git"]
fn a_fetch_shows_progress_and_goes_on_where_it_was_too() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_forger("box", ""));
    let worker = app.worker(on("box", "main") + " --name fix");
    let (noise, answers) = (commit_noise(&worker), stall_now_and_then(&machine));
    worker.report("succeeded");
    let fetch = app.spawn("worktree fetch --timeout-ms 60000");
    wait_until("progress to be shown", || fetch.stderr().contains("from box to host"));
    disrupt(&world, &machine, &answers);
    assert!(fetch.finish().exits(0).stdout.contains("towline/fix"));
    assert_eq!(git(&app, "rev-parse towline/fix"), noise);
    assert_eq!(answers.beginnings.load(SeqCst), 1);
    assert!(is_tidy(&world) && is_tidy(&machine));
}

#[test]
#[ignore = "needs git"]
fn a_call_passes_a_transfer_on_a_slow_link() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_forger("box", ""));
    let worker = app.worker(on("box", "main"));
    commit_noise(&worker);
    let (count, is_slow) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(true)));
    let (counted, slowed) = (count.clone(), is_slow.clone());
    machine.forge_messages(move |message| {
        if matches!(travel_answer(message), Some(TransferAnswer::Chunk { .. })) && slowed.load(SeqCst) {
            counted.fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_secs(1));
        }
    });
    let fetch = app.spawn_json(["worktree", "fetch", "--dispatch", &worker.dispatch]);
    wait_until("the transfer to begin", || count.load(SeqCst) > 0);
    worker.ok("whoami");
    assert!(count.load(SeqCst) < CHUNKS, "the call waited for the whole bundle");
    is_slow.store(false, SeqCst);
    assert_eq!(fetch.finish().exits(0).result().text("branches.0.commit"), head(&worker));
}

#[test]
#[ignore = "needs git"]
fn a_damaged_bundle_makes_no_branch() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_forger("box", ""));
    let worker = super::finished(&app, on("box", "main"), "file", "two");
    machine.forge_messages(|message| {
        if let Up::Chunk { bytes, .. } = message {
            let place = bytes.len() - 30;
            bytes[place] ^= 1;
        }
    });
    assert_eq!(app.json("worktree fetch").exits(1).result().text("missed.0.code"), "git_failed");
    assert_eq!(git(&app, "for-each-ref refs/heads/towline"), "");
    machine.forge_messages(|_| ());
    assert_eq!(app.ok("worktree fetch").text("branches.0.commit"), head(&worker));
}

#[test]
#[ignore = "needs git"]
fn a_relay_of_version_1_gets_and_gives_its_chunks_inside_json() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_forger("box", ""));
    let (base, in_json) = (commit_noise(&app), Arc::new(AtomicUsize::new(0)));
    let counted = in_json.clone();
    machine.forge_messages(move |message| {
        if let (Some(TransferAnswer::Chunk { .. }), Up::Answer { .. }) = (travel_answer(message), message) {
            counted.fetch_add(1, SeqCst);
        }
    });
    machine.hide_from_hello("takesRawChunks");
    let worker = app.worker(on("box", "main"));
    assert_eq!(head(&worker), base);
    let work = commit_noise(&worker);
    worker.report("succeeded");
    assert_eq!(app.ok("worktree fetch").text("branches.0.commit"), work);
    assert!(in_json.load(SeqCst) >= CHUNKS);
}
