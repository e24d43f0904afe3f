//! Windows' names for the folders of a WSL distro.

use std::collections::BTreeMap;

use crate::auth::claims;
use crate::prelude::*;

/// Where WSL mounts the drives unless `wsl.conf` says otherwise.
const DRIVES: &str = "/mnt/";

/// Where each distro has the Windows drives.
#[derive(Clone, Default)]
pub(crate) struct Drives(pub(crate) BTreeMap<MachineId, String>);

/// A path as `machine` knows it. Only a distro's differs from what was given.
pub(crate) fn path_on(cx: &Cx, machine: &MachineRecord, path: &str) -> Result<String> {
    let Some(distro) = claims::distro(machine) else { return Ok(path.to_owned()) };
    translate(path, distro, cx.memory::<Drives>().0.get(&machine.id).map_or(DRIVES, String::as_str))
}

/// `--remote-home` as the distro knows it. A drive is refused before anything is written to it.
pub(crate) fn home_in(distro: &str, path: &str) -> Result<String> {
    if matches!(parse(&path.replace('\\', "/")), Form::Drive(..)) {
        let path = clipped(path, 200);
        let message =
            format!("{path} is on a Windows drive, where a distro's locks and syncs cannot be trusted");
        return Err(Error::new(towline_proto::Code::InvalidHome, message)
            .next("Leave out --remote-home, or name a folder on the distro's own disk"));
    }
    translate(path, distro, DRIVES)
}

enum Form<'a> {
    /// The letter, and what follows the colon.
    Drive(char, &'a str),
    /// The server, and what follows it.
    Share(&'a str, &'a str),
    Other,
}

fn parse(slashed: &str) -> Form<'_> {
    let verbatim = slashed.strip_prefix("//?/");
    let mut chars = verbatim.unwrap_or(slashed).chars();
    if let (Some(letter), Some(':')) = (chars.next().filter(char::is_ascii_alphabetic), chars.next()) {
        return Form::Drive(letter.to_ascii_lowercase(), chars.as_str());
    }
    let share = verbatim.and_then(|rest| rest.strip_prefix("UNC/")).or(slashed.strip_prefix("//"));
    share.map_or(Form::Other, |share| {
        let (server, rest) = share.split_once('/').unwrap_or((share, ""));
        Form::Share(server, rest)
    })
}

fn translate(path: &str, distro: &str, drives: &str) -> Result<String> {
    // What PowerShell's `$PWD` puts before a share.
    let plain = path.strip_prefix(r"Microsoft.PowerShell.Core\FileSystem::").unwrap_or(path);
    let refuse = |why: String| Err(Error::invalid(format!("{} {why}", clipped(path, 200))));
    match parse(&plain.replace('\\', "/")) {
        Form::Drive(letter, rest) if rest.starts_with('/') => {
            Ok(format!("{drives}{letter}{}", rest.trim_end_matches('/')))
        }
        Form::Drive(..) => refuse("is relative to a drive's current folder; give the whole path".into()),
        Form::Share(server, rest) if ["wsl.localhost", "wsl$"].contains(&&*server.to_ascii_lowercase()) => {
            let (named, folder) = rest.split_once('/').unwrap_or((rest, ""));
            if !named.eq_ignore_ascii_case(distro) {
                return refuse(format!("is in the distro {}, not in {distro}", clipped(named, 80)));
            }
            Ok(format!("/{}", folder.trim_end_matches('/')))
        }
        Form::Share(..) if plain.starts_with('\\') => {
            refuse(format!("is a network share; mount it in {distro} and give its path there"))
        }
        Form::Share(..) | Form::Other => Ok(path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_windows_spelling_of_a_folder_becomes_the_distros() {
        for (given, expected) in [
            (r"C:\Users\Zoë\My Code\", "/mnt/c/Users/Zoë/My Code"),
            ("d:/src", "/mnt/d/src"),
            (r"C:\", "/mnt/c"),
            (r"\\?\C:\src", "/mnt/c/src"),
            (r"\\wsl.localhost\Ubuntu\home\me", "/home/me"),
            (r"\\WSL$\ubuntu\home\me\", "/home/me"),
            (r"\\wsl$\Ubuntu", "/"),
            ("//wsl.localhost/Ubuntu/srv", "/srv"),
            (r"\\?\UNC\wsl.localhost\Ubuntu\srv", "/srv"),
            (r"Microsoft.PowerShell.Core\FileSystem::\\wsl.localhost\Ubuntu\srv", "/srv"),
        ] {
            assert_eq!(translate(given, "Ubuntu", DRIVES).as_deref(), Ok(expected), "{given}");
        }
    }

    #[test]
    fn a_linux_path_stays_as_it_is() {
        for path in [r"/srv/a\b", "~/src", "src", "//srv/x", "é:/x", ""] {
            assert_eq!(translate(path, "Ubuntu", DRIVES).as_deref(), Ok(path));
        }
    }

    #[test]
    fn a_folder_that_the_distro_cannot_name_is_refused() {
        for (given, why) in [
            (r"\\wsl$\Debian\home", "in the distro Debian, not in Ubuntu"),
            (r"\\nas\code", "network share"),
            ("C:src", "give the whole path"),
        ] {
            assert!(translate(given, "Ubuntu", DRIVES).unwrap_err().message.contains(why), "{given}");
        }
    }

    #[test]
    fn a_fuzzed_path_is_refused_or_left_or_made_a_linux_path() {
        let samples = [r"C:\Users\Zoë\", r"\\?\UNC\wsl.localhost\Ubuntu\srv", "//wsl$/Ubuntu/home", "/srv/a"];
        towline_fuzz::cases(|case| {
            let given = case.text(&samples);
            match translate(&given, "Ubuntu", DRIVES) {
                Ok(path) => {
                    assert!(path == given || (path.starts_with('/') && !path.contains('\\')), "{path}")
                }
                Err(refusal) => assert!(refusal.message.len() < 2000, "{refusal}"),
            }
        });
    }
}
