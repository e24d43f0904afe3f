//! `towline.exe` as the host of a Linux relay, through the stand-in for `wsl.exe`.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::{fs, thread};

use serde_json::json;
use towline_tests::{Fields, Shell, binary, processes, wait_until};

use super::Wine;

/// Puts a `wsl.exe` on Wine's PATH whose calls the stand-in answers.
fn install_wsl(wine: &Wine) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("-DPORT={}", listener.local_addr().unwrap().port());
    wine.compile("wsl", include_str!("wsl.c"), &[&port, "-lws2_32"]);
    let stand_in = wine.world.running(wine.world.path("bin/wsl.exe"));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let stand_in = stand_in.clone();
            thread::spawn(move || answer(&stand_in, stream));
        }
    });
}

fn answer(stand_in: &Shell, mut stream: TcpStream) {
    let (environment, words) = (read_list(&mut stream), read_list(&mut stream));
    let variables = environment.iter().filter_map(|entry| entry.split_once('='));
    let mut command = stand_in.command(words);
    command.envs(variables.filter(|(name, _)| name.starts_with("WSL") || name.starts_with("TOWLINE_")));
    command.stdin(OwnedFd::from(stream.try_clone().unwrap())).stdout(OwnedFd::from(stream));
    let _ = command.stderr(Stdio::null()).status();
}

/// Byte by byte, since what follows is the program's input.
fn read_list(stream: &mut TcpStream) -> Vec<String> {
    let (mut list, mut text, mut byte) = (Vec::new(), Vec::new(), [0]);
    while stream.read_exact(&mut byte).is_ok() {
        match byte {
            [0] if text.is_empty() => break,
            [0] => list.push(String::from_utf8_lossy(&std::mem::take(&mut text)).into_owned()),
            [byte] => text.push(byte),
        }
    }
    list
}

pub(super) fn a_distro_is_linked_and_its_boundary_holds(wine: &Wine) {
    install_wsl(wine);
    fs::copy(binary(), wine.drive.join(format!("towline-linux-{}", std::env::consts::ARCH))).unwrap();
    let wrong = wine.refused("machine_not_found", "machine add ubuntu --wsl Ubunut");
    assert_eq!(wrong["data"]["distros"], json!(["Debian", "Ubuntu"]));
    assert_eq!(wine.ok("machine add ubuntu --wsl Ubuntu")["machine"]["state"], "online");

    let ubuntu = &wine.world.ubuntu;
    let script = r#"towline send --type worker_done --outcome succeeded --subject "$(towline ask --question Port?) $PWD""#;
    let folder = r"\\wsl.localhost\Ubuntu\usr\share";
    wine.ok(["worker-start", "--on", "ubuntu", "--cwd", folder, "--spec", "x", "--", "sh", "-c", script]);
    wine.ok(["reply", "--id", &wine.take_mail()[0].text("id"), "--body", "8080"]);
    assert_eq!(wine.take_mail()[0].pick("subject origin.kind"), json!(["8080 /usr/share", "wsl"]));

    let inward = format!("wsl.exe -d Ubuntu --exec {} --json whoami >crossed", ubuntu.program.display());
    wine.batch("cross.cmd", &[&inward]);
    wine.ok(["worker-start", "--spec", "x", "--mode", "chat", "--", r".\cross.cmd"]);
    wine.take_mail();
    let crossed = fs::read_to_string(wine.file("crossed")).unwrap();
    assert!(crossed.contains("session_caller_host_boundary") && crossed.contains("Ubuntu"), "{crossed}");

    // Mail that is queued while the host is away outlasts `wsl --shutdown`.
    let relay = ubuntu.relay_pid();
    wine.ok("host stop");
    wait_until("the link to go", || ubuntu.ok("status")["runtime"]["reachable"] == false);
    assert_eq!(ubuntu.ok("send --to lead@host --subject Kept")["queued"], true);
    wine.world.shut_down();
    assert!(!processes::is_running(relay));
    assert_eq!(wine.take_mail()[0]["subject"], "Kept");
    wine.ok("machine remove ubuntu --force --purge");
}
