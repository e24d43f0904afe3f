//! Reading the environment of an interactive login, whatever the user's profile does on the way.

use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

pub(crate) use super::seed::{profiles, seed};
use crate::environments::Environment;
use crate::environments::Variables;
use crate::os::child;
use crate::prelude::*;
use crate::process::plain;

pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
const MARK: &str = "towline-login-environment";
/// Carries the umask out among the variables.
const UMASK: &str = "TOWLINE_LOGIN_UMASK";
/// A profile that writes more than this is left to block.
const MOST_OUTPUT: u64 = 4 * 1024 * 1024;
/// Bash takes the first for a function. The others tell a profile that it is in a multiplexer already.
const STAYING: [(&str, &str); 4] =
    [("BASH_FUNC_exec%%", "() { :; }"), ("TMUX", "/dev/null,0,0"), ("STY", "0.towline"), ("ZELLIJ", "0")];

/// A way to ask the shell. They are tried in this order.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Argument,
    /// For a profile that ends in `exec fish`: the new shell reads the question.
    Input,
    /// For one that ends in `exec tmux`: it is kept from replacing the shell.
    Staying,
    /// It skips the part of the profile that is for people.
    NotInteractive,
}

struct Silence {
    is_hung: bool,
    output: Vec<String>,
}

pub(crate) fn shell(variables: &Variables) -> PathBuf {
    let named = variables.get(OsStr::new("SHELL")).filter(|shell| !shell.is_empty());
    named.map_or_else(|| child::PLAIN_SHELL.into(), PathBuf::from)
}

/// Runs the login shell in `seed` and gives what it ends up with, and what that lacks if it is not all.
pub(crate) async fn probe(seed: Environment, patience: Duration) -> (Environment, Option<String>) {
    let shell = shell(&seed.variables);
    // An account may have no login shell, as in many containers.
    let is_none = ["false", "nologin"].iter().any(|name| shell.ends_with(name));
    if is_none || which::which_in(&shell, seed.variables.get(OsStr::new("PATH")), "/").is_err() {
        return (seed, None);
    }
    let mut first: Option<Silence> = None;
    let mut is_hung = false;
    for way in [Way::Argument, Way::Input, Way::Staying, Way::NotInteractive] {
        if is_hung && way != Way::NotInteractive {
            continue;
        }
        match ask(&shell, &seed, way, patience).await {
            Ok(found) if way == Way::NotInteractive => {
                return (
                    found,
                    first.map(|it| it.account(&shell, patience, "its part for interactive shells")),
                );
            }
            Ok(found) => return (found, None),
            Err(silence) => {
                is_hung = silence.is_hung;
                first = first.filter(|_| !is_hung).or(Some(silence));
            }
        }
    }
    (seed, first.map(|it| it.account(&shell, patience, "it")))
}

async fn ask(shell: &Path, seed: &Environment, way: Way, patience: Duration) -> Result<Environment, Silence> {
    // The same words in every shell. A space in front keeps them out of most histories.
    let listing = format!("echo {MARK}; {UMASK}=$(umask) /usr/bin/env -0; echo {MARK}");
    let script = format!(" /bin/sh -c '{listing}'\n");
    let mut command = Command::new(shell);
    seed.give_to(command.as_std_mut());
    let home = seed.variables.get(OsStr::new("HOME")).map(Path::new).filter(|home| home.is_dir());
    command.current_dir(home.unwrap_or("/".as_ref())).stdout(Stdio::piped()).stderr(Stdio::piped());
    // These take -l only as their sole argument.
    let is_csh = shell.ends_with("csh") || shell.ends_with("tcsh");
    match way {
        _ if is_csh => command.arg("-l"),
        Way::NotInteractive => command.args(["-l", "-c", &script]),
        _ => command.args(["-l", "-i", "-c", &script]),
    };
    if way == Way::Staying {
        command.envs(STAYING);
    }
    command.stdin(if is_csh || way == Way::Input { Stdio::piped() } else { Stdio::null() });
    child::detach(command.as_std_mut());
    let unheard = |cause: std::io::Error| Silence { is_hung: false, output: vec![cause.to_string()] };
    let mut child = command.spawn().map_err(unheard)?;
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(script.as_bytes()).await;
    }

    let mut stdout = child.stdout.take().expect("it is piped").take(MOST_OUTPUT);
    let mut stderr = child.stderr.take().expect("it is piped").take(MOST_OUTPUT);
    let (mut said, mut complained) = (Vec::new(), Vec::new());
    // Something that the profile started may hold the pipes open, so their end is not awaited.
    let listen = async {
        loop {
            tokio::select! {
                biased;
                Ok(1..) = stdout.read_buf(&mut said) => {}
                Ok(1..) = stderr.read_buf(&mut complained) => continue,
                // Its last output may not have been noticed yet.
                _ = async { (child.wait().await, tokio::time::sleep(Duration::from_millis(100)).await) } => {
                    return None;
                }
            }
            if let Some(found) = between_marks(&said) {
                return Some(found);
            }
        }
    };
    let heard = tokio::time::timeout(patience, listen).await;
    if let (Err(_), Some(leader)) = (&heard, child.id()) {
        child::signal_group(leader, child::Signal::KILL);
    }
    tokio::spawn(async move { child.wait().await });
    let Ok(Some(mut variables)) = heard else {
        let last = |bytes: &Vec<u8>| plain::lines(&bytes[bytes.len().saturating_sub(512)..]);
        return Err(Silence {
            is_hung: heard.is_err(),
            output: [said, complained].iter().flat_map(last).collect(),
        });
    };
    variables.retain(|name, _| STAYING.iter().all(|(set, _)| name != set));
    let umask = variables.remove(OsStr::new(UMASK));
    Ok(Environment { variables, umask: umask.and_then(|it| u32::from_str_radix(it.to_str()?, 8).ok()) })
}

fn between_marks(said: &[u8]) -> Option<Variables> {
    let mark = format!("{MARK}\n");
    let start = said.windows(mark.len()).position(|window| window == mark.as_bytes())? + mark.len();
    let mut found = Variables::new();
    for entry in said[start..].split(|byte| *byte == 0) {
        if entry.starts_with(mark.as_bytes()) {
            return Some(found);
        }
        found.extend(child::variable(entry));
    }
    None
}

impl Silence {
    fn account(self, shell: &Path, patience: Duration, lost: &str) -> String {
        let fault = match self.is_hung {
            true => format!("did not finish within {} s", patience.as_secs()),
            false => "ends or replaces the shell when there is no terminal".into(),
        };
        let output = if self.output.is_empty() { "nothing".into() } else { self.output.join("; ") };
        format!(
            "the login profile of {} {fault}, so workers lack what {lost} sets. It printed: {output}",
            shell.display()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn log_in(shell: &str, profile: (&str, &str), patience: Duration) -> (Environment, Option<String>) {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(profile.0);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("echo Welcome; echo A=banner\n{}\n", profile.1)).unwrap();
        let own = [("SHELL", shell), ("HOME", home.path().to_str().unwrap()), ("PATH", child::PLAIN_PATH)];
        let variables = own.map(|(name, value)| (name.into(), value.into())).into();
        probe(Environment { variables, umask: Some(0o022) }, patience).await
    }

    /// Each profile sets PATH and the umask, and then does `last`.
    async fn gives_all(shell: &str, file: &str, last: &str) {
        let path = match shell {
            "fish" => "set -x PATH '/my tools' $PATH",
            "tcsh" => r#"setenv PATH "/my tools:$PATH""#,
            _ => r#"PATH="/my tools:$PATH""#,
        };
        let profile = format!("{path}\numask 027\n{last}");
        let (Environment { variables, umask }, lack) = log_in(shell, (file, &profile), 3 * PATIENCE).await;
        let path = variables[OsStr::new("PATH")].to_str().unwrap();
        assert!(path.split(':').any(|it| it == "/my tools"), "{shell}, {last}: {variables:?}");
        assert_eq!((umask, lack), (Some(0o027), None), "{shell}, {last}");
        let is_stray = |name: &str| {
            ["A", "TMUX", UMASK].contains(&name) || name.contains("Welcome") || name.contains('%')
        };
        assert!(!variables.keys().any(|name| is_stray(&name.to_string_lossy())), "{variables:?}");
    }

    #[tokio::test]
    async fn a_profile_that_prints_reads_or_replaces_the_shell_gives_all() {
        for last in ["read -r answer", "exec /bin/sh", r#"[ -n "$TMUX" ] || exec false"#] {
            gives_all("/bin/sh", ".profile", last).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs bash, zsh, fish and tcsh"]
    async fn every_login_shell_gives_all() {
        for last in ["", "exec fish", "exec false", "read -r answer; exec zsh -f"] {
            gives_all("bash", ".bash_profile", last).await;
        }
        gives_all("zsh", ".zshrc", "").await;
        gives_all("fish", ".config/fish/config.fish", "").await;
        gives_all("tcsh", ".login", "").await;
    }

    #[tokio::test]
    async fn a_profile_that_hangs_for_people_gives_the_rest_and_its_output() {
        let profile = "export EARLY=1; case $- in *i*) echo Unlocking the keychain >&2; sleep 600; esac";
        let (found, lack) = log_in("/bin/sh", (".profile", profile), Duration::from_secs(5)).await;
        assert_eq!(found.variables[OsStr::new("EARLY")], "1");
        let lack = lack.unwrap();
        assert!(
            lack.contains("did not finish within 5 s") && lack.ends_with("Unlocking the keychain"),
            "{lack}"
        );
    }

    #[tokio::test]
    async fn a_profile_that_always_exits_is_named() {
        let (found, lack) = log_in("/bin/sh", (".profile", "exit 3"), 3 * PATIENCE).await;
        assert_eq!(found.variables[OsStr::new("PATH")], child::PLAIN_PATH);
        assert!(lack.unwrap().starts_with("the login profile of /bin/sh ends or replaces the shell"));
    }

    #[tokio::test]
    async fn an_account_with_no_usable_shell_keeps_the_seed() {
        for shell in ["false", "/no/such/shell"] {
            let (found, lack) = log_in(shell, (".profile", ""), 3 * PATIENCE).await;
            assert_eq!((found.variables[OsStr::new("PATH")].to_str(), lack), (Some(child::PLAIN_PATH), None));
        }
    }

    #[test]
    fn fuzzed_output_of_a_profile_around_the_marks_changes_no_variable() {
        let listed = format!("{MARK}\nPATH=/my tools\0EMPTY=\0LINES=a\nB=c\0{MARK}\n");
        let expected = between_marks(listed.as_bytes()).unwrap();
        assert_eq!(expected.len(), 3);
        towline_fuzz::cases(|case| {
            let [before, after] =
                [(); 2].map(|()| case.bytes(&["Welcome\nPATH=/banner\0", "towline-login\n"]));
            // A profile is the user's own, and has no cause to forge a mark.
            if String::from_utf8_lossy(&before).contains(MARK) {
                return;
            }
            assert_eq!(
                between_marks(&[&before, listed.as_bytes(), &after].concat()).as_ref(),
                Some(&expected)
            );
            assert_eq!(between_marks(&[&before, &listed.as_bytes()[..listed.len() - 1]].concat()), None);
        });
    }
}
