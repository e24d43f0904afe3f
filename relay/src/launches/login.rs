//! The user's login environment. A relay is started by sshd or the like, without the PATH that
//! the user's profile builds.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use towline_proto::{Code, Error, Result};

use super::environment::Variables;
use super::{plain, unix};

pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const MARK: &str = "towline-login-environment";
/// A profile that writes more than this is left to block.
const MOST_OUTPUT: u64 = 4 * 1024 * 1024;

pub(super) fn shell(variables: &Variables) -> PathBuf {
    let named = variables.get(OsStr::new("SHELL")).filter(|shell| !shell.is_empty());
    named.map_or_else(|| unix::PLAIN_SHELL.into(), PathBuf::from)
}

/// Runs the login shell in `own` and gives what it ends up with.
pub(super) async fn probe(own: Variables, patience: Duration) -> Result<Variables> {
    let shell = shell(&own);
    // The same words in every shell.
    let script = format!("echo {MARK}; /usr/bin/env -0; echo {MARK}\n");
    // These take -l only as their sole argument.
    let reads_stdin = shell.file_name().is_some_and(|name| name == "csh" || name == "tcsh");
    let mut command = Command::new(&shell);
    command.arg("-l").env_clear().envs(&own).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.current_dir(
        own.get(OsStr::new("HOME")).map(Path::new).filter(|home| home.is_dir()).unwrap_or("/".as_ref()),
    );
    if reads_stdin {
        command.stdin(Stdio::piped());
    } else {
        command.args(["-c", &script]).stdin(Stdio::null());
    }
    unix::detach(command.as_std_mut());
    let Ok(mut child) = command.spawn() else { return Ok(unchanged(&shell, own)) };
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
                Ok(1..) = stdout.read_buf(&mut said) => {}
                Ok(1..) = stderr.read_buf(&mut complained) => continue,
                else => return None,
            }
            if let Some(found) = between_marks(&said) {
                return Some(found);
            }
        }
    };
    let heard = tokio::time::timeout(patience, listen).await;
    match heard {
        Ok(Some(found)) => {
            tokio::spawn(async move { child.wait().await });
            Ok(found)
        }
        Ok(None) if tokio::time::timeout(patience, child.wait()).await.is_ok() => Ok(unchanged(&shell, own)),
        _ => {
            if let Some(leader) = child.id() {
                unix::signal_group(leader, unix::Signal::KILL);
            }
            let _ = child.wait().await;
            Err(hung(&shell, patience, &[said, complained]))
        }
    }
}

/// An account may have no usable login shell, as in many containers.
fn unchanged(shell: &Path, own: Variables) -> Variables {
    tracing::warn!("{} gave no login environment, so workers get the relay's", shell.display());
    own
}

fn between_marks(said: &[u8]) -> Option<Variables> {
    let mark = format!("{MARK}\n");
    let start = said.windows(mark.len()).position(|window| window == mark.as_bytes())? + mark.len();
    let mut found = Variables::new();
    for entry in said[start..].split(|byte| *byte == 0) {
        if entry.starts_with(mark.as_bytes()) {
            return Some(found);
        }
        found.extend(unix::variable(entry));
    }
    None
}

fn hung(shell: &Path, patience: Duration, outputs: &[Vec<u8>]) -> Error {
    let last = |bytes: &Vec<u8>| plain::lines(&bytes[bytes.len().saturating_sub(2048)..]);
    let lines: Vec<_> = outputs.iter().flat_map(last).collect();
    let output = if lines.is_empty() { " nothing".to_owned() } else { format!(":\n{}", lines.join("\n")) };
    let (shell, seconds) = (shell.display(), patience.as_secs());
    let message =
        format!("the login shell {shell} did not finish its profile within {seconds} s. It printed{output}");
    Error::new(Code::LaunchFailed, message)
        .next("Make the profile finish when it has no terminal, then try again")
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn log_in(shell: &str, profile: (&str, &str), patience: Duration) -> Result<Variables> {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(profile.0);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("echo Welcome; echo A=banner\n{}\n", profile.1)).unwrap();
        let own = [("SHELL", shell), ("HOME", home.path().to_str().unwrap()), ("PATH", unix::PLAIN_PATH)];
        probe(own.map(|(name, value)| (name.into(), value.into())).into(), patience).await
    }

    async fn gives_its_path(shell: &str, profile: (&str, &str)) {
        let found = log_in(shell, profile, 3 * PATIENCE).await.unwrap();
        assert!(found[OsStr::new("PATH")].to_str().unwrap().starts_with("/my tools:"), "{shell}: {found:?}");
        assert!(!found.keys().any(|name| name == "A" || name.to_string_lossy().contains("Welcome")));
    }

    #[tokio::test]
    async fn a_noisy_profile_gives_its_path() {
        gives_its_path("/bin/sh", (".profile", r#"read -r answer; PATH="/my tools:$PATH""#)).await;
    }

    #[tokio::test]
    #[ignore = "needs bash, zsh, fish and tcsh"]
    async fn every_login_shell_gives_its_path() {
        gives_its_path("bash", (".bash_profile", r#"PATH="/my tools:$PATH""#)).await;
        gives_its_path("zsh", (".zprofile", r#"PATH="/my tools:$PATH""#)).await;
        gives_its_path("fish", (".config/fish/config.fish", "set -x PATH '/my tools' $PATH")).await;
        gives_its_path("tcsh", (".login", r#"setenv PATH "/my tools:$PATH""#)).await;
    }

    #[tokio::test]
    async fn a_profile_that_hangs_times_out_with_its_output() {
        let profile = (".profile", "echo Unlocking the keychain >&2; sleep 600");
        let error = log_in("/bin/sh", profile, Duration::from_secs(5)).await.unwrap_err();
        assert!(error.message.ends_with("Welcome\nA=banner\nUnlocking the keychain"), "{error}");
    }

    #[tokio::test]
    async fn an_account_with_no_usable_shell_keeps_the_relays_environment() {
        for shell in ["false", "/no/such/shell"] {
            let found = log_in(shell, (".profile", ""), 3 * PATIENCE).await.unwrap();
            assert_eq!(found[OsStr::new("PATH")], unix::PLAIN_PATH);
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
            assert_eq!(
                between_marks(&[&before, listed.as_bytes(), &after].concat()).as_ref(),
                Some(&expected)
            );
            assert_eq!(between_marks(&[&before, &listed.as_bytes()[..listed.len() - 1]].concat()), None);
        });
    }
}
