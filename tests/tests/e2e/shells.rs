//! Commands that Towline prints, run in the shells that its users have.

use std::collections::BTreeSet;

use towline_proto::quoted;
use towline_tests::{Fields, Shell, World};

/// Words that every shell must hand on unchanged.
const PORTABLE: [&str; 15] = [
    "lead@box",
    "@all",
    "a,b",
    "two words",
    "it's",
    "#1",
    "~",
    "-a.b",
    "--on=box",
    "[a]{b}*?",
    "a&b|c;d<e>(f)^g",
    "50%",
    "1kb",
    r"C:\Users\My Name\towline",
    "dispatch:ctx_1",
];

/// The commands in a brief, in mail, in plain output and in refusals.
fn printed(world: &World) -> BTreeSet<String> {
    let mut text = world.run("task-list").stderr;
    let worker = world.worker("--spec Work");
    text += &worker.plain("brief");
    let _asking = worker.spawn("ask --question Which");
    world.ok("check --wait");
    let show = format!("worker-show --dispatch {}", worker.dispatch);
    for line in ["check", "status", "pending", &show, "send --to @all --subject Hello", "chat list"] {
        let output = world.run(format!("{line} --from lead@host"));
        text += &(output.stdout + &output.stderr);
    }
    world.ok("check --take");
    towline_tests::processes::kill(worker.pid);
    text += &world.take_mail()[0].text("body");
    text += "\n";
    text += &world.plain("task-create --spec More");
    text += &world.plain("task-list --limit 1");
    let world = world.named("other");
    world.ok("actor add other");
    text += &world.run("task-list").stderr;

    // The brief's here-document is for POSIX shells alone, and the real agents' tests run it.
    let commands = text.lines().filter(|line| !line.contains("<<")).filter_map(|line| {
        let (before, command) = line.trim().split_once("towline ")?;
        (before.is_empty() || before.ends_with([':', ' '])).then(|| format!("towline {command}"))
    });
    let commands: BTreeSet<String> = commands.collect();
    for part in ["worker_done", "reply --id", "--ack", "--retry-of", "run-create", "--cursor", "lead@host"] {
        assert!(commands.iter().any(|command| command.contains(part)), "no {part} in {commands:#?}");
    }
    commands
}

/// `run` is given lines in which `towline` prints each of its arguments on a line of its own.
fn assert_shell_reads(commands: BTreeSet<String>, words: &[&str], run: impl Fn(&str) -> String) {
    let (mut script, mut expected) = (String::new(), Vec::new());
    for command in commands {
        assert!(command.is_ascii(), "a console's code page would garble {command}");
        script += &format!("{command}\n");
        expected.extend(shlex::split(&command).unwrap().into_iter().skip(1));
    }
    for word in words {
        script += &format!("towline {}\n", quoted(word));
        expected.push((*word).to_owned());
    }
    assert_eq!(run(&script).lines().collect::<Vec<_>>(), expected, "{script}");
}

fn echoing(world: &World) -> Shell {
    world.script("echo/towline", r#"printf '%s\n' "$@""#);
    world.with("PATH", format!("{}:{}", world.path("echo"), world.env["PATH"]))
}

#[test]
fn printed_commands_run_in_sh() {
    let world = World::new();
    let words = [&PORTABLE[..], &["$HOME `id` it's \"so\"!", r"\\server\", "%A%", ""]].concat();
    assert_shell_reads(printed(&world), &words, |script| echoing(&world).sh(script).exits(0).stdout);
}

#[test]
#[ignore = "needs PowerShell"]
fn printed_commands_run_in_powershell() {
    let world = World::new();
    let pwsh = which::which("pwsh").expect("pwsh on PATH");
    assert_shell_reads(printed(&world), &PORTABLE, |script| {
        let shell = echoing(&world).running(&pwsh).with("POWERSHELL_TELEMETRY_OPTOUT", "1");
        let shell =
            shell.with("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").with("POWERSHELL_UPDATECHECK", "Off");
        shell
            .run(["-NoProfile", "-NonInteractive", "-File", &world.write("hints.ps1", script)])
            .exits(0)
            .stdout
    });
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Wine and MinGW"]
fn printed_commands_run_in_wines_cmd() {
    let world = World::new();
    let source = "#include <stdio.h>\nint _dowildcard = 0;\n\
                  int main(int n, char **words) { for (int i = 1; i < n; i++) puts(words[i]); }\n";
    let source = world.write("echo/towline.c", source);
    let shell =
        world.inside(world.path("echo")).with("WINEPREFIX", world.path("wine")).with("WINEDEBUG", "-all");
    shell.running("x86_64-w64-mingw32-gcc").run([&source, "-o", "towline.exe"]).exits(0);
    // A retry repeats the worker's own script, whose `"` and `$` have no spelling that cmd shares.
    let mut commands = printed(&world);
    commands.retain(|command| !command.contains("-- sh -c"));
    assert_shell_reads(commands, &PORTABLE, |script| {
        // The brief says to use double quotes in cmd.
        let script = script.replace(" '", " \"").replace("' ", "\" ").replace("'\n", "\"\n");
        // A batch file, unlike the prompt, wants every percent sign doubled.
        world
            .write("echo/hints.cmd", format!("@echo off\n{script}").replace('%', "%%").replace('\n', "\r\n"));
        shell
            .running("wine")
            .with("WINEDLLOVERRIDES", "mscoree,mshtml=")
            .run("cmd /c hints.cmd")
            .exits(0)
            .stdout
    });
}
