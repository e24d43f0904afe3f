//! Judges a host key as OpenSSH does. russh's own check accepts revoked keys and misses wildcards.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey};
use towline_proto::{Error, Result};

use super::settings::{Settings, matches};
use crate::dial::os::make_private_folders;

pub(super) struct HostKey {
    pub(super) key: PublicKey,
    pub(super) certificate: Option<Certificate>,
}

/// With the file and line that says so.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Known,
    Unknown,
    Changed(String),
    Revoked(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Marker {
    Plain,
    Authority,
    Revoked,
}

struct Entry {
    marker: Marker,
    key: KeyData,
    place: String,
}

/// What the known_hosts files say of one destination.
pub(super) struct KnownHosts<'a> {
    settings: &'a Settings,
    /// As it is written in those files.
    pub(super) name: String,
    /// As it is written in a certificate.
    principal: String,
    entries: Vec<Entry>,
    /// A key that is listed without a port is good for every port that lists none of its own.
    portless: Vec<Entry>,
}

impl<'a> KnownHosts<'a> {
    pub(super) fn load(settings: &'a Settings) -> Result<Self> {
        let alias = settings.text("hostkeyalias");
        let principal = alias.map_or_else(|| settings.host_name(), str::to_owned).to_lowercase();
        let name = match settings.port()? {
            port if port != 22 && alias.is_none() => format!("[{principal}]:{port}"),
            _ => principal.clone(),
        };
        let mut this = Self { settings, name, principal, entries: Vec::new(), portless: Vec::new() };
        for path in
            ["userknownhostsfile", "globalknownhostsfile"].iter().flat_map(|list| settings.file_list(list))
        {
            let bytes = fs::read(&path).unwrap_or_default();
            for (index, line) in String::from_utf8_lossy(&bytes).lines().enumerate() {
                let place = || format!("{}:{}", path.display(), index + 1);
                this.entries.extend(entry(line, &this.name, place));
                this.portless.extend(entry(line, &this.principal, place));
            }
        }
        Ok(this)
    }

    /// Whether a key of this type is listed. A server that has several must be asked for such a one.
    pub(super) fn lists(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        let mut listed =
            self.entries.iter().filter(|it| it.marker == Marker::Plain).map(|it| it.key.algorithm());
        listed.any(|listed| listed == *algorithm || (is_rsa(&listed) && is_rsa(algorithm)))
    }

    pub(super) fn has_authority(&self) -> bool {
        self.entries.iter().chain(&self.portless).any(|entry| entry.marker == Marker::Authority)
    }

    pub(super) fn judge(&self, offered: &HostKey) -> Verdict {
        let is_known_without_port = self.judge_by(&self.portless, offered) == Verdict::Known;
        match self.judge_by(&self.entries, offered) {
            Verdict::Unknown if is_known_without_port => Verdict::Known,
            // For a certificate, OpenSSH looks there before it compares the bare key.
            Verdict::Changed(_) if is_known_without_port && offered.certificate.is_some() => Verdict::Known,
            verdict => verdict,
        }
    }

    fn judge_by(&self, entries: &[Entry], offered: &HostKey) -> Verdict {
        let find =
            |marker, key: &KeyData| entries.iter().find(|entry| entry.marker == marker && entry.key == *key);
        let (key, certificate) = (&offered.key, offered.certificate.as_ref());
        let mut involved = [key.key_data()].into_iter().chain(certificate.map(Certificate::signature_key));
        if let Some(entry) = involved.find_map(|key| find(Marker::Revoked, key)) {
            return Verdict::Revoked(entry.place.clone());
        }
        let vouched =
            |it: &Certificate| find(Marker::Authority, it.signature_key()).is_some() && self.is_valid(it);
        if certificate.is_some_and(vouched) || find(Marker::Plain, key.key_data()).is_some() {
            return Verdict::Known;
        }
        let other = entries.iter().rfind(|entry| entry.marker == Marker::Plain);
        other.map_or(Verdict::Unknown, |entry| Verdict::Changed(entry.place.clone()))
    }

    fn is_valid(&self, certificate: &Certificate) -> bool {
        let principals = certificate.valid_principals();
        certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && (principals.is_empty() || principals.contains(&self.principal))
            && self.settings.allows("casignaturealgorithms", certificate.signature().algorithm().as_str())
            && certificate.validate([&certificate.signature_key().fingerprint(HashAlg::Sha256)]).is_ok()
    }

    /// Adds a key to the user's first file, and gives that file.
    pub(super) fn record(&self, key: &PublicKey) -> Result<Option<PathBuf>> {
        let Some(path) = self.settings.file_list("userknownhostsfile").into_iter().next() else {
            return Ok(None);
        };
        let append = || -> io::Result<()> {
            let mut name = self.name.clone();
            if self.settings.is_on("hashknownhosts") {
                let mut salt = [0; 20];
                getrandom::fill(&mut salt).map_err(|cause| io::Error::other(cause.to_string()))?;
                name = hashed(&name, &salt);
            }
            let key = PublicKey::from(key.key_data().clone()).to_openssh().map_err(io::Error::other)?;
            path.parent().map(make_private_folders).transpose()?;
            let is_open_line =
                fs::read(&path).is_ok_and(|bytes| bytes.last().is_some_and(|last| *last != b'\n'));
            let line = format!("{}{name} {key}\n", if is_open_line { "\n" } else { "" });
            OpenOptions::new().append(true).create(true).open(&path)?.write_all(line.as_bytes())
        };
        append().map_err(Error::io(format!("cannot record the host key in {}", path.display())))?;
        Ok(Some(path))
    }
}

/// A line's entry, if it is well formed and is about `name`.
fn entry(line: &str, name: &str, place: impl Fn() -> String) -> Option<Entry> {
    let mut words = line.split_ascii_whitespace();
    let (marker, hosts) = match words.next()? {
        "@cert-authority" => (Marker::Authority, words.next()?),
        "@revoked" => (Marker::Revoked, words.next()?),
        other if other.starts_with(['@', '#']) => return None,
        hosts => (Marker::Plain, hosts),
    };
    let is_named = match hosts.strip_prefix("|1|") {
        Some(rest) => hashed(name, &STANDARD.decode(rest.split_once('|')?.0).ok()?) == hosts,
        None => matches(hosts.split(','), name),
    };
    if !is_named {
        return None;
    }
    let key = PublicKey::from_openssh(&format!("{} {}", words.next()?, words.next()?)).ok()?;
    Some(Entry { marker, key: key.key_data().clone(), place: place() })
}

fn hashed(name: &str, salt: &[u8]) -> String {
    let hash = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes());
    format!("|1|{}|{}", STANDARD.encode(salt), STANDARD.encode(hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_line_vouches_only_for_a_key_that_it_spells_and_never_past_a_marker() {
        let samples = towline_fuzz::fixture_lines("ssh/known_hosts");
        let read = |line: &str| entry(line, "box.example", String::new);
        assert_eq!(samples.iter().filter_map(|line| read(line)).count(), 5);
        towline_fuzz::cases(|case| {
            let line = case.text(&samples);
            let Some(Entry { marker, key, .. }) = read(&line) else { return };
            let spelled = PublicKey::from(key).to_openssh().unwrap();
            assert!(spelled.split(' ').all(|word| line.contains(word)), "{spelled}");
            assert_eq!(marker == Marker::Plain, !line.trim_ascii_start().starts_with(['@', '#']));
        });
    }
}
