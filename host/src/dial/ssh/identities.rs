//! The keys that the built-in client can offer, in the order in which OpenSSH would.

use std::fs;
use std::path::{Path, PathBuf};

use russh::keys::agent::AgentIdentity;
use russh::keys::{PrivateKey, PublicKey, decode_secret_key, load_openssh_certificate, load_public_key};

use super::settings::Settings;

pub(super) struct Identity {
    /// None for an old kind of file that hides even its public half behind a passphrase.
    pub(super) public: Option<AgentIdentity>,
    pub(super) holder: Holder,
}

#[derive(Clone)]
pub(super) enum Holder {
    Agent,
    File(PathBuf),
}

impl Identity {
    pub(super) fn label(&self) -> String {
        match (&self.holder, &self.public) {
            (Holder::File(path), _) => path.display().to_string(),
            (Holder::Agent, public) => {
                format!("the agent's key {:?}", public.as_ref().map_or("", AgentIdentity::comment))
            }
        }
    }
}

pub(super) fn gather(settings: &Settings, in_agent: &[AgentIdentity]) -> Vec<Identity> {
    let same = |one: &AgentIdentity, other: &AgentIdentity| {
        one.public_key().key_data() == other.public_key().key_data()
    };
    let paths = settings.files("identityfile");
    let files = paths.iter().filter_map(|path| match public_half(path) {
        None if !path.exists() => None,
        public => Some((public.map(AgentIdentity::from), Holder::File(path.clone()))),
    });
    let files: Vec<_> = files.collect();
    let is_configured =
        |key: &AgentIdentity| files.iter().flat_map(|(public, _)| public).any(|it| same(it, key));
    let (configured, others): (Vec<_>, Vec<_>) = in_agent.iter().partition(|key| is_configured(key));
    let others = others.into_iter().filter(|_| !settings.is_on("identitiesonly"));
    let held = configured.into_iter().chain(others).map(|key| (Some(key.clone()), Holder::Agent));
    let is_held = |key: &AgentIdentity| {
        in_agent.iter().any(|it| matches!(it, AgentIdentity::PublicKey { .. }) && same(it, key))
    };
    let unheld = files.iter().filter(|(public, _)| !public.as_ref().is_some_and(is_held)).cloned();
    let keys: Vec<_> = held.chain(unheld).collect();

    let mut certificates = settings.files("certificatefile");
    if certificates.is_empty() {
        certificates = paths.iter().map(|path| format!("{}-cert.pub", path.display()).into()).collect();
    }
    let certified = certificates.iter().filter_map(|path| {
        let certificate = AgentIdentity::Certificate {
            certificate: load_openssh_certificate(path).ok()?,
            comment: String::new(),
        };
        let (_, holder) =
            keys.iter().find(|(public, _)| public.as_ref().is_some_and(|it| same(it, &certificate)))?;
        Some((Some(certificate), holder.clone()))
    });
    certified.chain(keys.iter().cloned()).map(|(public, holder)| Identity { public, holder }).collect()
}

/// An identity file may also be a public key alone, which picks one of the agent's.
fn public_half(path: &Path) -> Option<PublicKey> {
    let private = fs::read_to_string(path).unwrap_or_default();
    let inside = PrivateKey::from_openssh(&private).ok().or_else(|| decode_secret_key(&private, None).ok());
    let beside =
        || [path, &path.with_added_extension("pub")].into_iter().find_map(|path| load_public_key(path).ok());
    inside.map(|key| key.public_key().clone()).or_else(beside)
}
