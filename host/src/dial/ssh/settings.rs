//! The user's ssh settings for one destination.

use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use tokio::process::Command;
use tokio::time::timeout;
use towline_proto::{Code, Error, Result};
use wildmatch::WildMatch;

use crate::dial::bootstrap::PATIENCE;
use crate::dial::os::ProcessGroup;

/// What OpenSSH would assume, for a machine that does not have it.
const DEFAULTS: [(&str, &[&str]); 4] = [
    ("port", &["22"]),
    ("identityfile", &["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"]),
    ("userknownhostsfile", &["~/.ssh/known_hosts ~/.ssh/known_hosts2"]),
    ("globalknownhostsfile", &["/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"]),
];

const PROGRAM_DATA: &str = "__PROGRAMDATA__";

/// Keywords in lower case, with their values. The first of a keyword counts.
#[derive(Default)]
pub(super) struct Settings(Vec<(String, String)>);

/// ssh pastes parts of a destination into proxy commands, which a shell then reads.
pub(super) fn check_destination(destination: &str) -> Result<()> {
    let (user, host, _) = split(destination);
    let plain = |part: &str, more: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('\\')
            && part.chars().all(|c| c.is_alphanumeric() || "._-+:%/=#".contains(c) || more.contains(c))
    };
    // ssh would look the whole of `box:2222` up as a name.
    let has_port = host.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if !has_port
        && plain(host, "")
        && user.is_none_or(|user| plain(user, "@\\"))
        && plain(destination, "@\\[]")
    {
        return Ok(());
    }
    Err(Error::invalid(format!("{destination:?} is not an SSH destination"))
        .next("Give an alias, user@host or ssh://user@host:port"))
}

/// The user, host and port that a destination spells out.
pub(super) fn split(destination: &str) -> (Option<&str>, &str, Option<&str>) {
    let uri = destination.strip_prefix("ssh://").map(|rest| rest.trim_end_matches('/'));
    let rest = uri.unwrap_or(destination);
    let (user, host) = rest.rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
    let (host, port) = match host.rsplit_once(':') {
        Some((host, port)) if uri.is_some() && !port.ends_with(']') => (host, Some(port)),
        _ => (host, None),
    };
    (user, host.trim_start_matches('[').trim_end_matches(']'), port)
}

/// OpenSSH's rule for a list of patterns: one must match, and no negated one.
pub(super) fn matches<'a>(patterns: impl IntoIterator<Item = &'a str>, name: &str) -> bool {
    let name = name.to_lowercase();
    let mut matched = false;
    for pattern in patterns {
        let negated = pattern.strip_prefix('!');
        if WildMatch::new(&negated.unwrap_or(pattern).to_lowercase()).matches(&name) {
            if negated.is_some() {
                return false;
            }
            matched = true;
        }
    }
    matched
}

impl Settings {
    /// Asks `ssh -G`, the only sure reader of `Include` and `Match`.
    pub(super) async fn ask(mut ssh: Command, destination: &str) -> Result<Self> {
        ssh.args(["-G", "-T", "--", destination])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (child, _group) = ProcessGroup::spawn(&mut ssh).map_err(Error::io("cannot run ssh"))?;
        let output = timeout(PATIENCE, child.wait_with_output()).await;
        let output =
            output.map_err(|_| Error::new(Code::LinkDown, "ssh timed out while reading its config"))?;
        let output = output.map_err(Error::io("cannot run ssh"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::new(
                Code::InvalidConfig,
                format!("ssh cannot use its config: {}", said.trim()),
            ));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Ok(Self(pairs.map(|(keyword, value)| (keyword.to_lowercase(), value.to_owned())).collect()))
    }

    /// Stands in for `ssh -G` where there is no ssh: plain `Host` blocks over the defaults.
    pub(super) fn read(config: Option<&str>, destination: &str) -> Result<Self> {
        let read = |path| fs::read_to_string(path).map_err(Error::io(format!("cannot read {path}")));
        Self::parse(&config.map(read).transpose()?.unwrap_or_default(), destination)
    }

    fn parse(config: &str, destination: &str) -> Result<Self> {
        let (user, host, port) = split(destination);
        let mut this = Self::default();
        for (keyword, value) in [("host", Some(host)), ("user", user), ("port", port)] {
            this.add_missing(keyword, value.as_slice());
        }
        let mut applies = true;
        for line in config.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let bad = |why| Error::new(Code::InvalidConfig, format!("{line:?} in the ssh config {why}"));
            let (keyword, value) = line.split_once([' ', '\t', '=']).ok_or_else(|| bad("has no value"))?;
            // To ssh, a backslash before a letter is itself, as in a Windows path.
            let mut value = value.trim_start_matches([' ', '\t', '=']).to_owned();
            for (at, _) in value.clone().rmatch_indices('\\').filter(|_| !line.contains('\'')) {
                if !value[at + 1..].starts_with(['\\', '"', ' ']) && !value[..at].ends_with('\\') {
                    value.insert(at, '\\');
                }
            }
            let words = shlex::split(&value).ok_or_else(|| bad("has an open quote"))?;
            match keyword.to_lowercase().as_str() {
                "host" => applies = matches(words.iter().map(String::as_str), host),
                "match" | "include" => return Err(bad("needs OpenSSH's client, which is not installed")),
                keyword if applies => this.0.push((keyword.to_owned(), words.join(" "))),
                _ => {}
            }
        }
        this.add_missing("hostname", &[host]);
        this.add_missing("user", local_user().as_deref().as_slice());
        DEFAULTS.iter().for_each(|(keyword, values)| this.add_missing(keyword, values));
        Ok(this)
    }

    fn add_missing(&mut self, keyword: &str, values: &[&str]) {
        if !self.has(keyword) {
            self.0.extend(values.iter().map(|value| (keyword.to_owned(), (*value).to_owned())));
        }
    }

    fn all(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(known, _)| known == keyword).map(|(_, value)| value.as_str())
    }

    pub(super) fn has(&self, keyword: &str) -> bool {
        self.all(keyword).next().is_some()
    }

    pub(super) fn text(&self, keyword: &str) -> Option<&str> {
        self.all(keyword).next().filter(|value| *value != "none")
    }

    pub(super) fn is_off(&self, keyword: &str) -> bool {
        matches!(self.text(keyword), Some("no" | "false" | "off"))
    }

    pub(super) fn is_on(&self, keyword: &str) -> bool {
        self.text(keyword).is_some() && !self.is_off(keyword)
    }

    /// Zero is as good as unset.
    pub(super) fn number(&self, keyword: &str) -> Option<u64> {
        self.text(keyword)?.parse().ok().filter(|number| *number > 0)
    }

    /// Whether a comma list, such as that of the ciphers, has `name`. An absent one has everything.
    pub(super) fn allows(&self, keyword: &str, name: &str) -> bool {
        self.text(keyword).is_none_or(|list| matches(list.split(','), name))
    }

    pub(super) fn host_name(&self) -> String {
        self.text("hostname").unwrap_or_default().replace("%h", self.text("host").unwrap_or_default())
    }

    pub(super) fn port(&self) -> Result<u16> {
        let port = self.text("port").unwrap_or_default();
        port.parse().map_err(|_| Error::invalid(format!("{port:?} is not a port")))
    }

    /// Each file of a keyword that may be given many times.
    pub(super) fn files(&self, keyword: &str) -> Vec<PathBuf> {
        self.all(keyword).filter(|path| *path != "none").map(|path| self.expand(path)).collect()
    }

    /// Each file of a keyword that lists them on one line. `ssh -G` drops the quotes around a path
    /// with spaces, so only a word that starts like a path starts a new one.
    pub(super) fn file_list(&self, keyword: &str) -> Vec<PathBuf> {
        let mut paths: Vec<String> = Vec::new();
        for word in self.text(keyword).into_iter().flat_map(|list| list.split(' ')) {
            match paths.last_mut() {
                Some(path) if !starts_a_path(word) => *path = format!("{path} {word}"),
                _ => paths.push(word.to_owned()),
            }
        }
        paths.iter().map(|path| self.expand(path)).collect()
    }

    /// The agent's socket, given the one that the environment names.
    pub(super) fn agent(&self, usual: Option<PathBuf>) -> Option<PathBuf> {
        match self.all("identityagent").next() {
            None | Some("SSH_AUTH_SOCK" | "$SSH_AUTH_SOCK") => usual,
            Some("none") => None,
            Some(other) => other
                .strip_prefix('$')
                .map_or(Some(self.expand(other)), |name| env::var_os(name).map(PathBuf::from)),
        }
    }

    fn expand(&self, path: &str) -> PathBuf {
        let home = env::home_dir().unwrap_or_default().display().to_string();
        // OpenSSH for Windows prints this name in place of the folder.
        let path =
            path.replace(PROGRAM_DATA, &env::var("ProgramData").unwrap_or_default().replace('%', "%%"));
        let path = path
            .strip_prefix("~/")
            .or(path.strip_prefix("~\\"))
            .map_or(path.clone(), |rest| format!("%d/{rest}"));
        let setting = |keyword| self.text(keyword).unwrap_or_default().to_owned();
        let (mut expanded, mut characters) = (String::new(), path.chars());
        while let Some(character) = characters.next() {
            expanded += &match (character, if character == '%' { characters.next() } else { None }) {
                (_, Some('d')) => home.clone(),
                (_, Some('h')) => self.host_name(),
                (_, Some('n')) => setting("host"),
                (_, Some('p')) => setting("port"),
                (_, Some('r')) => setting("user"),
                (_, Some('u')) => local_user().unwrap_or_default(),
                (plain, None | Some('%')) => plain.to_string(),
                (_, Some(other)) => format!("%{other}"),
            };
        }
        expanded.into()
    }

    /// A setting that decides where to connect or whom to trust, and so must not be passed over.
    pub(super) fn only_openssh_obeys(&self) -> Option<&'static str> {
        let binding = [
            "ProxyJump",
            "ProxyCommand",
            "BindAddress",
            "BindInterface",
            "KnownHostsCommand",
            "RevokedHostKeys",
        ];
        binding.into_iter().find(|keyword| self.is_on(&keyword.to_lowercase()))
    }

    /// GSSAPIAuthentication is not among these, since distributions turn it on for every host.
    pub(super) fn openssh_does_better(&self) -> Option<&'static str> {
        let keywords = [
            "ControlPath",
            "PKCS11Provider",
            "GSSAPIKeyExchange",
            "GSSAPIDelegateCredentials",
            "HostbasedAuthentication",
            "VerifyHostKeyDNS",
            "NoHostAuthenticationForLocalhost",
            "AddKeysToAgent",
            "UseKeychain",
            "SetEnv",
        ];
        let is_security_key = |path: &PathBuf| {
            let public = fs::read(path.with_added_extension("pub")).unwrap_or_default();
            path.exists() && (public.starts_with(b"sk-") || path.to_string_lossy().ends_with("_sk"))
        };
        let keyword = keywords.into_iter().find(|keyword| self.is_on(&keyword.to_lowercase()));
        keyword.or_else(|| self.files("identityfile").iter().any(is_security_key).then_some("security key"))
    }
}

/// On any system.
fn starts_a_path(word: &str) -> bool {
    let has_drive =
        matches!(word.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
    has_drive || word.starts_with(['/', '\\', '~', '%']) || word.starts_with(PROGRAM_DATA)
}

fn local_user() -> Option<String> {
    ["USER", "LOGNAME", "USERNAME"].iter().find_map(|name| env::var(name).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_that_could_be_an_option_or_reach_a_shell_is_refused() {
        for good in [
            "box",
            "me@box.example",
            "ssh://me@box:2222",
            "ssh://[::1]:22",
            "CORP\\me@box",
            "a@b@box",
            "fe80::1%eth0",
        ] {
            assert_eq!(check_destination(good), Ok(()), "{good}");
        }
        for bad in [
            "",
            "-oProxyCommand=x",
            "me@-x",
            "-me@box",
            "ssh://-x",
            "a b",
            "a;b",
            "$(x)",
            "`x`@box",
            "a\nb",
            "me@",
            "me@box:2222",
        ] {
            assert_eq!(check_destination(bad).unwrap_err().code, Code::InvalidArgument, "{bad:?}");
        }
    }

    #[test]
    fn without_ssh_the_destination_outranks_host_blocks_and_those_the_defaults() {
        let config = "# note\nHost other\n Port 1\nHost b* !bad\n HostName=10.0.0.1\n Port 2\n User you\n\
                      IdentityFile \"/my keys/%r\"\n UserKnownHostsFile \"/a b/c\" /d\nHost *\n Port 3\n";
        let settings = Settings::parse(config, "me@box").unwrap();
        assert_eq!((settings.host_name().as_str(), settings.port()), ("10.0.0.1", Ok(2)));
        assert_eq!(settings.files("identityfile"), [PathBuf::from("/my keys/me")]);
        assert_eq!(settings.file_list("userknownhostsfile"), ["/a b/c", "/d"].map(PathBuf::from));
        assert_eq!(Settings::parse(config, "bad").unwrap().port(), Ok(3));
        let plain = Settings::parse("", "ssh://[::1]:2200").unwrap();
        assert_eq!(
            (plain.host_name().as_str(), plain.port(), plain.files("identityfile").len()),
            ("::1", Ok(2200), 3)
        );
        assert!(Settings::parse("Include more", "box").is_err());
    }

    #[test]
    fn windows_paths_with_spaces_are_kept_apart() {
        let paths = [r"C:\Users\Ana Lee/.ssh/known_hosts", r"C:\Users\Ana Lee/.ssh/known_hosts2"];
        let printed = Settings(vec![("userknownhostsfile".into(), paths.join(" "))]);
        let written =
            Settings::parse(&format!("UserKnownHostsFile \"{}\" \"{}\"", paths[0], paths[1]), "box").unwrap();
        for settings in [printed, written] {
            assert_eq!(settings.file_list("userknownhostsfile"), paths.map(PathBuf::from));
        }
        let bare = Settings::parse(r"IdentityFile C:\keys\box", "box").unwrap();
        assert_eq!(bare.files("identityfile"), [PathBuf::from(r"C:\keys\box")]);
    }

    #[test]
    fn a_fuzzed_destination_that_passes_has_nothing_for_ssh_or_a_shell_to_act_on() {
        towline_fuzz::cases(|case| {
            let destination = case.text(&["me@box.example", "ssh://me@[::1]:2222/", "CORP\\me@box"]);
            if check_destination(&destination).is_ok() {
                let (user, host, _) = split(&destination);
                assert!([&destination, user.unwrap_or("me"), host].iter().all(|it| !it.starts_with('-')));
                assert!(
                    !destination.contains(|c: char| c.is_whitespace() || "\"'`$;&|<>(){}*?!".contains(c))
                );
            }
        });
    }

    #[test]
    fn a_fuzzed_config_is_refused_or_yields_to_the_destination() {
        let samples = [towline_fuzz::fixture("ssh/config")];
        towline_fuzz::cases(|case| match Settings::parse(&case.text(&samples), "ssh://me@box:7") {
            Err(refusal) => assert_eq!(refusal.code, Code::InvalidConfig),
            Ok(settings) => {
                assert_eq!((settings.text("user"), settings.port()), (Some("me"), Ok(7)));
                assert!(settings.files("identityfile").len() <= settings.all("identityfile").count());
                let has_list = settings.text("userknownhostsfile").is_some();
                assert_eq!(!settings.file_list("userknownhostsfile").is_empty(), has_list);
            }
        });
    }
}
