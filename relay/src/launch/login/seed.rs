//! What a login has before its shell starts, and the files that the shell then reads.

use crate::environments::{Environment, Variables};
use crate::os::child;
use crate::prelude::*;

/// Of the relay's own variables, those that say who the user is and where their session is. The rest
/// came from whichever shell started the relay.
const OWN: [&str; 11] = [
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "WSL_DISTRO_NAME",
    "WSL_INTEROP",
    "__CF_USER_TEXT_ENCODING",
    "SECURITYSESSIONID",
    if cfg!(target_os = "macos") { "TMPDIR" } else { "HOME" },
];
/// What the system sets for every login.
const SYSTEM: [&str; 3] = ["/etc/environment", "/etc/default/locale", "/etc/locale.conf"];
/// From the user's home.
const PROFILES: &str = "/etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/zsh /etc/paths.d .profile \
    .bash_profile .bash_login .bashrc .bashrc.d .zshenv .zprofile .zshrc .zlogin .config/fish/config.fish \
    .config/fish/conf.d .config/fish/fish_variables .login .cshrc .tcshrc .nvm/alias/default";
const LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };

/// `linked` is what the host's link was given on this machine, as by sshd.
pub(crate) fn seed(linked: Environment) -> Environment {
    let mut variables = Variables::from([("PATH".into(), child::PLAIN_PATH.into())]);
    for text in SYSTEM.iter().filter_map(|file| std::fs::read_to_string(file).ok()) {
        variables.extend(text.lines().filter_map(assignment));
    }
    variables.extend(std::env::vars_os().filter(|(name, _)| OWN.iter().any(|own| name == own)));
    variables.extend(linked.variables);
    if ["LC_ALL", "LC_CTYPE", "LANG"].iter().all(|name| !variables.contains_key(OsStr::new(name))) {
        variables.insert("LANG".into(), LOCALE.into());
    }
    Environment { variables, umask: linked.umask.or(Some(0o022)) }
}

fn assignment(line: &str) -> Option<(OsString, OsString)> {
    let words = shlex::split(line)?;
    let (name, value) = words.iter().find(|word| *word != "export")?.split_once('=')?;
    Some((name.into(), value.into()))
}

/// The files and folders whose change changes a login.
pub(crate) fn profiles(user_home: &Path) -> Vec<PathBuf> {
    PROFILES.split_whitespace().chain(SYSTEM).map(|file| user_home.join(file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_files_are_read_as_pam_reads_them() {
        let text = "# LANG=C\nPATH=\"/a b:/bin\"\n\nexport LANG='de_DE.UTF-8'\nnonsense\n";
        let found = Vec::from_iter(text.lines().filter_map(assignment));
        assert_eq!(found, [("PATH".into(), "/a b:/bin".into()), ("LANG".into(), "de_DE.UTF-8".into())]);
    }
}
