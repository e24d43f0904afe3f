//! The system's `ssh` as the client.

use std::process::Stdio;

use tokio::process::Command;
use tokio::time::{sleep, timeout};
use towline_proto::hosting::Route;
use towline_proto::{Code, Error, Result};
use towline_relay::Home;

use super::settings;
use super::target::{Ssh, host_key_mismatch};
use crate::dial::askpass::Prompts;
use crate::dial::bootstrap::{Bootstrap, Interruption, PATIENCE};
use crate::dial::command::spawn;
use crate::dial::os::ProcessGroup;
use crate::dial::prompter::Prompter;

/// What a config may ask for that suits a person's session and not a link. Without
/// `ControlMaster=no` the link could become the master of the user's sessions, and take them with it.
const ALWAYS: [&str; 9] = [
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RequestTTY=no",
    "EscapeChar=none",
    "Tunnel=no",
    "LogLevel=INFO",
];

/// Likewise, but unknown to older clients.
const IF_KNOWN: [(&str, &str); 4] = [
    ("remotecommand", "none"),
    ("sessiontype", "default"),
    ("stdinnull", "no"),
    ("forkafterauthentication", "no"),
];

pub(super) async fn open<'r>(
    ssh: &Ssh<'_>,
    home: &'r Home,
    route: &'r Route,
    prompter: &mut Prompter<'_>,
) -> Result<Bootstrap<'r>> {
    let mut command = command(ssh, prompter, &[])?;
    let prompts = Prompts::of(&mut command)?;
    let mut bootstrap = Bootstrap::begin(spawn(command)?, home, route).await?;
    let mut limit = PATIENCE.max(ssh.connect_timeout(prompter));
    let lapse = loop {
        tokio::select! {
            greeted = bootstrap.hear_greeting() => match greeted {
                Ok(()) => return Ok(bootstrap),
                Err(lapse) => break lapse,
            },
            prompt = prompts.next() => prompt?.put_to(prompter).await?,
            () = sleep(limit) => break Interruption::Silent,
        }
        // The server may now be waiting for the login to be approved on a phone.
        limit = limit.max(4 * PATIENCE);
    };
    Err(explain(ssh, bootstrap.no_shell(lapse).await, prompter).await)
}

/// The first value of an option counts, so `first` outranks the rest.
fn command(ssh: &Ssh<'_>, prompter: &Prompter<'_>, first: &[&str]) -> Result<Command> {
    let mut command = ssh.command().ok_or_else(|| {
        Error::invalid("there is no ssh on the host's PATH")
            .next("Install OpenSSH's client, or use --ssh-client auto")
    })?;
    let settings = &ssh.settings;
    let mut options: Vec<String> = first.iter().chain(&ALWAYS).map(|option| (*option).to_owned()).collect();
    let known = IF_KNOWN.iter().filter(|(keyword, _)| settings.has(keyword));
    options.extend(known.map(|(keyword, value)| format!("{keyword}={value}")));
    options.push(format!("ConnectTimeout={}", ssh.connect_timeout(prompter).as_secs()));
    options.push(format!("ServerAliveInterval={}", settings.number("serveraliveinterval").unwrap_or(30)));
    // Nothing carries its prompts on Windows.
    if cfg!(windows) || !prompter.is_interactive() {
        options.push("BatchMode=yes".to_owned());
    }
    if prompter.accepts_new_host_key() && !settings.is_off("stricthostkeychecking") {
        options.push("StrictHostKeyChecking=accept-new".to_owned());
    }
    let mut arguments: Vec<String> = options.iter().map(|option| format!("-o{option}")).collect();
    if let Some(jumps) = settings.text("proxyjump") {
        let proxy = jump_command(ssh, jumps, &arguments, cfg!(windows))?;
        arguments.push(format!("-oProxyCommand={proxy}"));
        // The name of a master's socket may be made from the jump, which ssh no longer sees.
        arguments.extend(
            settings.text("controlpath").filter(|path| !path.contains('%')).map(|path| format!("-S{path}")),
        );
    }
    command.args(arguments).args(["--", ssh.destination, "sh"]);
    Ok(command)
}

/// What ssh makes of a `ProxyJump`, but with our options. Its own passes on none, so the jump
/// could become a master or refuse a new host key.
fn jump_command(ssh: &Ssh<'_>, jumps: &str, options: &[String], is_windows: bool) -> Result<String> {
    let (earlier, last) =
        jumps.rsplit_once(',').map_or((None, jumps), |(earlier, last)| (Some(earlier), last));
    let mut words = vec![ssh.program.clone().unwrap_or_default().display().to_string()];
    words.extend(ssh.config.map(|config| format!("-F{config}")));
    words.extend(options.iter().filter(|option| !option.starts_with("-osessiontype")).cloned());
    if let Some(earlier) = earlier {
        words.push(format!("-oProxyCommand={}", jump_command(ssh, earlier, options, is_windows)?));
    }
    // Each `%` is doubled to survive the ssh that runs this, which fills in only the target.
    let line = |words: &[String]| command_line(words, is_windows).map(|line| line.replace('%', "%%"));
    let target = command_line(&["[%h]:%p".into()], is_windows)?;
    Ok(format!("{} -W {target} {}", line(&words)?, line(&hop(last))?))
}

/// The arguments that lead to one jump. As a URI, a user's name with an `@` would be cut at the first.
fn hop(jump: &str) -> Vec<String> {
    if jump.starts_with("ssh://") {
        return vec!["--".into(), jump.into()];
    }
    let uri = format!("ssh://{jump}");
    let (user, host, port) = settings::split(&uri);
    let flags = [("-l", user), ("-p", port), ("--", Some(host))];
    flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten().map(String::from).collect()
}

/// OpenSSH for Windows gives a proxy command to no shell, so its words are quoted as the C runtime reads them.
fn command_line(words: &[String], is_windows: bool) -> Result<String> {
    if !is_windows {
        let line = shlex::try_join(words.iter().map(String::as_str));
        return line.map_err(|_| Error::invalid("the ProxyJump holds a NUL byte"));
    }
    // Backslashes are doubled only before a quote, the closing one included.
    let piece = |piece: &str| format!("{piece}{}", &piece[piece.trim_end_matches('\\').len()..]);
    let quoted = |word: &String| format!("\"{}\"", Vec::from_iter(word.split('"').map(piece)).join("\\\""));
    Ok(Vec::from_iter(words.iter().map(quoted)).join(" "))
}

/// ssh has one exit status for all its failures, so its words must tell them apart.
async fn explain(ssh: &Ssh<'_>, error: Error, prompter: &Prompter<'_>) -> Error {
    let line =
        |words: &[&str]| error.message.lines().find(|line| words.iter().any(|word| line.contains(word)));
    if line(&["HOST IDENTIFICATION HAS CHANGED", "REVOKED HOST KEY", "revoked by file"]).is_some() {
        let told = ["SHA256:", "Offending", "revoked", "has changed and"];
        let told: Vec<_> =
            error.message.lines().filter(|line| told.iter().any(|word| line.contains(word))).collect();
        return host_key_mismatch(format!(
            "ssh refuses the host key of {}:\n{}",
            ssh.destination,
            told.join("\n")
        ));
    }
    if line(&["Host key verification failed"]).is_some() {
        return match last_host_key(ssh, prompter).await {
            Some((name, key)) => ssh.unknown_host_key(&name, &key),
            None => Error::new(Code::HostKeyUnknown, error.message),
        };
    }
    match line(&[": Permission denied (", "Too many authentication failures"]) {
        Some(said) => ssh.login_failed(said, prompter),
        None => error,
    }
}

/// The host and key at which a login stops. ssh names the key only in its debug log.
async fn last_host_key(ssh: &Ssh<'_>, prompter: &Prompter<'_>) -> Option<(String, String)> {
    let first = ["LogLevel=DEBUG1", "BatchMode=yes", "StrictHostKeyChecking=yes"];
    let mut command = command(ssh, prompter, &first).ok()?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let (child, _group) = ProcessGroup::spawn(&mut command).ok()?;
    let output = timeout(PATIENCE, child.wait_with_output()).await.ok()?.ok()?;
    let log = String::from_utf8_lossy(&output.stderr);
    let (before, after) = log.split_once(" host key is known for ")?;
    let key = before.rsplit_once("Server host key: ")?.1.lines().next()?;
    Some((after.split(' ').next()?.to_owned(), key.trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jumps_user_may_hold_an_at_sign() {
        assert_eq!(hop("me@corp.example@[::1]:2222"), ["-l", "me@corp.example", "-p", "2222", "--", "::1"]);
        assert_eq!(hop("gate"), ["--", "gate"]);
    }

    #[test]
    fn on_windows_words_are_quoted_for_the_c_runtime() {
        let words = [r"C:\Program Files\ssh.exe", r#"-oProxyCommand="a\" b"#, r"CORP\"].map(String::from);
        let line = r#""C:\Program Files\ssh.exe" "-oProxyCommand=\"a\\\" b" "CORP\\""#;
        assert_eq!(command_line(&words, true).unwrap(), line);
    }
}
