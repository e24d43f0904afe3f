//! Codex's terminal view as the client of a server of its own. Left alone, all views share one
//! server, whose commands run with the first view's environment and so with its identity.

use crate::process::{Folder, Link};

/// A socket's address holds about this many bytes.
const LONGEST_SOCKET: usize = 100;

pub(crate) fn wire(
    program: &[String],
    arguments: &[String],
    folder: &Folder,
) -> Result<(Vec<String>, Option<Link>), String> {
    let Some((settings, own)) = split(arguments) else {
        let is_alone = arguments.iter().any(|word| word == "--no-daemon");
        let alone = Vec::from_iter((!is_alone).then(|| "--no-daemon".to_owned()));
        return Ok(([program, &alone, arguments].concat(), None));
    };
    let mut socket = folder.agent_socket().to_string_lossy().into_owned();
    if socket.len() > LONGEST_SOCKET {
        socket = format!("/tmp/towline-{:032x}", crate::random().map_err(|error| error.message)?);
    }
    let view = [program, &["--remote".into(), format!("unix://{socket}")], &own].concat();
    let server = [&program[program.len().min(1)..], &settings, &["app-server".into()]].concat();
    Ok((view, Some(Link::Codex { server, socket: socket.into() })))
}

/// The arguments for the server and those for the view, which refuses permissions when it resumes.
/// None if one is not known to mean the same with the two apart.
fn split(arguments: &[String]) -> Option<(Vec<String>, Vec<String>)> {
    let (mut server, mut view) = (Vec::new(), Vec::new());
    let mut words = arguments.iter().cloned();
    while let Some(word) = words.next() {
        let joined = word.split_once('=').filter(|_| word.starts_with("--"));
        let (flag, joined) = joined.map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
        let mut value = || joined.map(str::to_owned).or_else(|| words.next());
        let mut set = |setting: String| server.extend(["-c".to_owned(), setting]);
        match flag {
            "-c" | "--config" => {
                let setting = value()?;
                if setting.starts_with("tui.") {
                    view.extend(["-c".to_owned(), setting.clone()]);
                }
                set(setting);
            }
            "--enable" => set(format!("features.{}=true", value()?)),
            "--disable" => set(format!("features.{}=false", value()?)),
            "-s" | "--sandbox" => set(format!("sandbox_mode={}", value()?)),
            "-a" | "--ask-for-approval" => set(format!("approval_policy={}", value()?)),
            "--dangerously-bypass-approvals-and-sandbox" | "--yolo" => {
                set("sandbox_mode=danger-full-access".into());
                set("approval_policy=never".into());
            }
            "-m" | "--model" | "-i" | "--image" => view.extend([flag.to_owned(), value()?]),
            "--no-daemon" => {}
            "--" => view.extend(std::iter::once(word.clone()).chain(words.by_ref())),
            _ if flag == "--no-alt-screen" || !flag.starts_with('-') => view.push(word.clone()),
            _ => return None,
        }
    }
    Some((server, view))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The view's command and the server's arguments.
    fn wired(arguments: &str, folder: &str) -> (String, Option<String>) {
        let arguments = shlex::split(arguments).unwrap();
        let (view, link) = wire(&["codex".into()], &arguments, &Folder(folder.into())).unwrap();
        let server = link.map(|link| if let Link::Codex { server, .. } = link { server } else { Vec::new() });
        (view.join(" "), server.map(|server| server.join(" ")))
    }

    #[test]
    fn settings_go_to_the_server_and_the_rest_to_the_view() {
        let (view, server) = wired("-c a=1 --sandbox=read-only -m big resume ID -- -s", "/l");
        assert_eq!(view, "codex --remote unix:///l/agent -m big resume ID -- -s");
        assert_eq!(server.unwrap(), "-c a=1 -c sandbox_mode=read-only app-server");
    }

    #[test]
    fn with_any_other_option_it_runs_whole_and_still_shares_no_server() {
        for arguments in ["-c a=1 --add-dir /x", "resume --last", "-m"] {
            assert_eq!(wired(arguments, "/l"), (format!("codex --no-daemon {arguments}"), None));
        }
    }

    #[test]
    fn a_deep_folder_is_reached_by_a_short_name() {
        assert!(wired("", &"/deep".repeat(30)).0.len() < LONGEST_SOCKET);
    }

    #[test]
    fn of_fuzzed_arguments_the_server_gets_only_settings() {
        let samples =
            ["-c a=1 --sandbox=read-only -m big resume ID -- -s", "--yolo --enable x -a never -c tui.a=1"];
        towline_fuzz::cases(|case| {
            let arguments = Vec::from_iter(case.text(&samples).split(' ').map(String::from));
            let Some((server, _)) = split(&arguments) else { return };
            assert!(server.chunks(2).all(|pair| pair.len() == 2 && pair[0] == "-c"), "{server:?}");
        });
    }
}
