//! Workers whose sandbox denies sockets, under a real seccomp filter.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;
use towline_tests::processes::{self, Signal};
use towline_tests::{Background, Fields, Shell, World, wait_until};

use crate::proofs::Gated;

const REPORT: &str = "send --type worker_done --outcome succeeded --subject Done";

/// `towline --json WORDS`, with `socket` and `connect` denied.
pub(crate) fn denying_sockets(shell: &Shell, words: &str) -> Command {
    let calls = [libc::SYS_socket, libc::SYS_connect].map(|call| (call, Vec::new()));
    let (denied, machine) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into());
    let filter = SeccompFilter::new(calls.into(), SeccompAction::Allow, denied, machine.unwrap());
    let filter: BpfProgram = filter.unwrap().try_into().unwrap();
    let mut command = shell.command(format!("--json {words}"));
    // SAFETY: applying a finished filter only makes system calls.
    unsafe {
        command.pre_exec(move || seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error()))
    };
    command
}

/// Lets the command change files in one folder alone, by Landlock.
fn writing_only_in(mut command: Command, folder: &Path) -> Command {
    #[repr(C, packed)]
    struct Beneath(u64, i32);
    // Writing a file, and removing or making any kind of name.
    const CHANGES: u64 = 0x1ff2;
    const PATH_BENEATH: u32 = 1;

    let folder = File::open(folder).unwrap();
    let rule = Beneath(CHANGES, folder.as_raw_fd());
    // SAFETY: the pointers are to the kernel's layouts, the descriptor is new, and the child only
    // makes a system call.
    unsafe {
        let rules = libc::syscall(libc::SYS_landlock_create_ruleset, &CHANGES, size_of::<u64>(), 0);
        assert!(rules >= 0, "no Landlock: {}", io::Error::last_os_error());
        let rules = OwnedFd::from_raw_fd(rules as i32);
        assert_eq!(libc::syscall(libc::SYS_landlock_add_rule, rules.as_raw_fd(), PATH_BENEATH, &rule, 0), 0);
        command.pre_exec(move || {
            match libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        });
    }
    command
}

fn sandboxed(shell: &Shell, words: &str) -> Background {
    shell.spawn_command(denying_sockets(shell, words))
}

#[track_caller]
fn result(call: Background) -> Value {
    call.finish().exits(0).result()
}

fn spool(shell: &Shell) -> PathBuf {
    shell.env["TOWLINE_SPOOL"].clone().into()
}

fn count(shell: &Shell, stage: &str) -> usize {
    let names = fs::read_dir(spool(shell)).unwrap().flatten();
    names.filter(|entry| entry.file_name().to_string_lossy().ends_with(stage)).count()
}

/// The subjects of the coordinator's mail, oldest first.
fn subjects(world: &World) -> Vec<String> {
    world.ok("inbox").list("messages").iter().rev().map(|message| message.text("subject")).collect()
}

fn reports_asks_and_reads_mail(world: &World, flags: &str, run: impl Fn(&Shell, &str) -> Background) {
    let worker = world.worker(format!("--spec Work {flags}"));
    let asking = run(&worker, "ask --question Port?");
    world.ok(["reply", "--id", &world.take_mail()[0].text("id"), "--body", "8080"]);
    assert_eq!(result(asking)["answer"], "8080");

    world.ok(["send", "--to", &worker.address, "--subject", "Hurry"]);
    let mail = result(run(&worker, "check --wait --take"));
    assert!(mail.list("messages").iter().any(|message| message["subject"] == "Hurry"), "{mail:#}");
    assert_eq!(result(run(&worker, "check"))["count"], 0);

    assert_eq!(result(run(&worker, REPORT)).text("lifecycle.action"), "completed");
    let report = world.take_mail();
    assert_eq!(report.len(), 1);
    assert_eq!(report[0].text("from_handle"), worker.address);
    wait_until("the spool to be empty", || count(&worker, "") == 0);
}

#[test]
fn a_worker_denied_sockets_reports_asks_and_reads_mail() {
    let world = World::new();
    let _machine = world.add_machine("box");
    for flags in ["", "--on box", "--on box --mode chat"] {
        reports_asks_and_reads_mail(&world, flags, sandboxed);
    }
}

#[test]
#[ignore = "needs a kernel with Landlock"]
fn only_the_spool_has_to_be_writable() {
    let world = World::new();
    reports_asks_and_reads_mail(&world, "", |worker, words| {
        worker.spawn_command(writing_only_in(denying_sockets(worker, words), &spool(worker)))
    });
    let worker = world.worker("--spec Work");
    let shut_out = writing_only_in(denying_sockets(&worker, REPORT), &world.user_home().join("../scratch"));
    worker.spawn_command(shut_out).finish().exits(75).refusal("socket_denied");
}

#[test]
fn a_denied_socket_is_never_taken_for_a_host_that_is_down() {
    let world = World::new();
    world.new_run();
    let host = world.host_pid();
    for words in ["run-list", "status"] {
        sandboxed(&world, words).finish().exits(75).refusal("socket_denied");
    }
    assert_eq!(world.host_pid(), host);
}

#[test]
fn a_call_in_a_spool_is_that_launchs_whatever_it_claims() {
    let world = World::new();
    let (first, second) = (world.worker("--spec One"), world.worker("--spec Two"));
    let as_second = second.with("TOWLINE_SPOOL", spool(&first));
    let as_lead = world.with("TOWLINE_SPOOL", spool(&first));
    for claimant in [as_second, as_lead] {
        assert_eq!(result(sandboxed(&claimant, "whoami")).text("address"), first.address);
    }
}

#[test]
fn calls_left_for_a_dead_relay_arrive_once_in_order_and_ahead_of_the_exit() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box");
    machine.cut();
    assert_eq!(result(sandboxed(&worker, "send --subject First"))["queued"], true);
    processes::kill(machine.relay_pid());
    for words in ["send --subject Second", REPORT] {
        assert_eq!(result(sandboxed(&worker, words))["queued"], true);
    }
    sandboxed(&worker, "inbox").finish().refusal("runtime_unavailable");
    processes::kill(worker.pid);

    machine.restore();
    world.until(
        ["worker-show", "--dispatch", &worker.dispatch],
        "worker.projection.liveness.verdict",
        "exited",
    );
    assert_eq!(subjects(&world), ["First", "Second", "Done"]);
    assert_eq!(world.task(&worker.task)["status"], "completed");
}

#[test]
fn a_call_that_a_killed_relay_had_taken_is_applied_once() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box");
    // The relay is killed after the host has the call, and before it can hear so.
    let (host, relay) = (world.host_pid(), machine.relay_pid());
    processes::signal(host, Signal::STOP);
    let sending = sandboxed(&worker, "send --subject Once");
    let outbox = || fs::read(machine.home().join("outbox/entries")).unwrap();
    wait_until("the call to be in the outbox", || outbox().windows(4).any(|text| text == b"Once"));
    processes::kill(relay);
    processes::signal(host, Signal::CONT);
    result(sending);

    machine.wait_online();
    result(sandboxed(&worker, REPORT));
    assert_eq!(subjects(&world), ["Once", "Done"]);
}

#[test]
fn a_report_in_a_spool_is_checked_once_even_if_it_was_left_for_a_dead_relay() {
    let world = World::new();
    let machine = world.add_machine("box");
    let check = Gated::new(&world);
    let worker = world.worker(format!("--spec Work --on box {}", check.flag));
    check.end(1);
    sandboxed(&worker, REPORT).finish().refusal("verify_failed");

    machine.cut();
    processes::kill(machine.relay_pid());
    for words in [REPORT, "send --subject After"] {
        assert_eq!(result(sandboxed(&worker, words))["queued"], true);
    }
    processes::kill(worker.pid);
    machine.restore();
    check.await_run(2);
    processes::kill(machine.relay_pid());
    check.end(0);
    crate::proofs::await_exit(&world, &worker);
    assert_eq!(subjects(&world), ["Done", "After"]);
    assert_eq!((world.task(&worker.task).text("status").as_str(), check.runs()), ("completed", 2));
}

#[test]
fn a_wait_whose_caller_vanished_is_given_up() {
    let world = World::new();
    let worker = world.worker("--spec Work");
    let waiting = sandboxed(&worker, "check --wait --timeout-ms 600000");
    wait_until("the relay to take the call", || count(&worker, "taken") == 1);
    drop(waiting);
    wait_until("the relay to clear it away", || count(&worker, "") == 0);
    world.ok(["send", "--to", &worker.address, "--subject", "Hello"]);
    let mail = result(sandboxed(&worker, "check"));
    assert_eq!((&mail["count"], &mail["replayed"]), (&1.into(), &false.into()));
}

#[test]
fn a_version_1_call_is_read_but_not_through_a_symlink_and_rubbish_is_cleared() {
    let world = World::new();
    let worker = world.worker("--spec Work");
    let call = include_bytes!("../../fixtures/spool/v1/first.taken");
    let place =
        |name: &str, bytes: &[u8]| fs::rename(world.write(name, bytes), spool(&worker).join(name)).unwrap();
    let outside = world.write("outside", call);
    symlink(&outside, spool(&worker).join("link.taken")).unwrap();
    place("garbage.call", b"\xff\xff\xff\xffgarbage");
    place("short.call", &call[..call.len() - 1]);
    wait_until("the rubbish to go", || count(&worker, "") == 0);
    result(sandboxed(&worker, "send --subject Before"));
    assert_eq!(fs::read(outside).unwrap(), call);

    place("first.taken", call);
    wait_until("the call to be taken", || count(&worker, "") == 0);
    assert_eq!(subjects(&world), ["Before", "From a file"]);
}

#[test]
fn a_worker_whose_start_outlived_its_relay_is_known_in_its_spool() {
    let world = World::new();
    let (repo, [began, go, env]) =
        (crate::landing::project(&world), ["began", "go", "env"].map(|it| world.path(it)));
    repo.ok([
        "repo",
        "add",
        ".",
        "--setup",
        &format!("touch {began}; until [ -e {go} ]; do sleep 0.02; done"),
    ]);
    let script = format!("env -0 >{env}.new; mv {env}.new {env}; exec cat");
    let _start = repo.spawn([
        "worker-start",
        "--spec",
        "Work",
        "--worktree",
        "new-child",
        "--name",
        "work",
        "--",
        "sh",
        "-c",
        &script,
    ]);
    wait_until("the setup to begin", || fs::exists(&began).unwrap());
    processes::kill(world.host_pid());
    world.ok("host start");
    world.write("go", "");
    wait_until("the worker to run", || fs::exists(&env).unwrap());
    result(sandboxed(&world.of_actor(env.as_ref()).0, REPORT));
}
