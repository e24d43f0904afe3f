//! A WSL distro, reached through `wsl.exe --exec`.

use std::process::Stdio;

use encoding_rs::UTF_16LE;
use tokio::process::Command;
use tokio::time::timeout;
use towline_proto::hosting::Route;
use towline_proto::{Code, Error, Result};
use towline_relay::{Home, Keepalive};

use super::bootstrap::{Bootstrap, PATIENCE};
use super::command;
use super::prompter::Prompter;
use super::shell::Dialled;

/// Without `WSL_UTF8`, which older builds ignore, every build writes its own messages as UTF-16.
/// Without `WSLENV`, nothing of the host's environment reaches the distro.
fn wsl() -> Command {
    let mut command = command::program("wsl.exe");
    command.env_remove("WSL_UTF8").env_remove("WSLENV");
    command
}

/// With `--exec`, no shell of the distro's expands the words.
fn exec(distro: &str, words: &[&str]) -> Command {
    let mut command = wsl();
    command.args(["--distribution", distro, "--cd", "~", "--exec"]).args(words);
    command
}

pub(super) async fn dial(
    home: &Home,
    route: &Route,
    distro: &str,
    prompter: &Prompter<'_>,
) -> Result<Dialled> {
    let distro = installed(distro).await?;
    prompter.step(format!("Starting {distro}"));
    let mut shell = command::spawn(exec(&distro, &["/bin/sh"]))?;
    shell.output.encoding = UTF_16LE;
    let mut greeted = Bootstrap::begin(shell, home, route).await?.greet().await?;
    let drive_c = greeted.ask("drive_c", "looking for the Windows drives").await?;
    let (mut shell, folder) = greeted.finish(prompter, super::bootstrap::Purpose::Attach).await?;

    let keepalive = exec(&distro, &[&format!("{folder}/bin/towline"), "relay", "anchor", "--home", &folder]);
    shell.keepalive = Some(Keepalive::start(keepalive.into_std()).map_err(cannot_run)?);
    Ok(Dialled { stream: Box::new(shell), drives: drive_c.strip_suffix("c/").map(String::from) })
}

/// The distro's name as WSL spells it.
async fn installed(wanted: &str) -> Result<String> {
    let mut list = wsl();
    list.args(["--list", "--quiet"]).stdin(Stdio::null()).kill_on_drop(true);
    let silent =
        || Error::new(Code::LinkDown, format!("wsl.exe listed no distros in {} s", PATIENCE.as_secs()));
    let output = timeout(PATIENCE, list.output()).await.map_err(|_| silent())?.map_err(cannot_run)?;
    choose(wanted, &UTF_16LE.decode(&[output.stdout, output.stderr].concat()).0)
}

/// The exit status of wsl.exe can be wrong, so names are told from its complaints by their form.
fn choose(wanted: &str, listing: &str) -> Result<String> {
    let is_name = |line: &&str| line.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let lines = listing.lines().map(str::trim).filter(|line| !line.is_empty());
    let (names, complaints): (Vec<&str>, Vec<&str>) = lines.partition(is_name);
    if let Some(name) = names.iter().find(|name| name.eq_ignore_ascii_case(wanted)) {
        return Ok((*name).to_owned());
    }
    let error = if names.is_empty() {
        let said = if complaints.is_empty() { "" } else { ". It printed:\n" };
        Error::new(Code::MachineNotFound, format!("wsl.exe lists no distros{said}{}", complaints.join("\n")))
            .next("wsl.exe --install")
    } else {
        let message = format!("WSL has no distro named {wanted:?}; there are: {}", names.join(", "));
        Error::new(Code::MachineNotFound, message).next("Give one of them to --wsl")
    };
    Err(error.with("distros", names))
}

fn cannot_run(cause: std::io::Error) -> Error {
    Error::new(Code::LinkDown, format!("cannot run wsl.exe: {cause}"))
        .next("Run the host on Windows with WSL installed, and wsl.exe on its PATH")
}
