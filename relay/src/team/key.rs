//! A home's own key pair. The private half is in a file, and its copy, that only its user can read.

use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::ParsedCertificate;
use towline_proto::link::Fingerprint;

use crate::checked;
use crate::file_names::TEAM_KEY;
use crate::prelude::*;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(with = "towline_proto::codec::bytes")]
    pkcs8: Vec<u8>,
}

#[derive(Clone)]
pub struct Key {
    pkcs8: Vec<u8>,
    /// Only wraps the public key for TLS; nobody reads its names or dates.
    certificate: CertificateDer<'static>,
    fingerprint: Fingerprint,
}

impl Key {
    pub fn generate() -> Result<Self> {
        let pair =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(Error::io("cannot make a key"))?;
        Self::from_pkcs8(pair.serialize_der()).map_err(Error::io("cannot make a key"))
    }

    pub(super) fn is_in(folder: &Path) -> bool {
        let file = folder.join(TEAM_KEY);
        file.exists() || checked::copy_of(&file).exists()
    }

    /// The key in this folder, which is made if there is none.
    pub fn open_or_make(folder: &Path) -> Result<Self> {
        if Self::is_in(folder) {
            return Self::open(folder);
        }
        let key = Self::generate()?;
        checked::write(&folder.join(TEAM_KEY), &Stored { version: VERSION, pkcs8: key.pkcs8.clone() })?;
        Ok(key)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let file = folder.join(TEAM_KEY);
        let unusable = |why| Error::new(Code::InvalidHome, format!("{} is {why}", file.display()));
        // A parser's complaint may quote the key.
        let stored = checked::read::<Stored>(&file, VERSION)
            .map_err(|error| if error.code == Code::InvalidHome { unusable("damaged") } else { error })?;
        Self::from_pkcs8(stored.ok_or_else(|| unusable("missing"))?.pkcs8).map_err(|_| unusable("damaged"))
    }

    fn from_pkcs8(pkcs8: Vec<u8>) -> Result<Self, Box<dyn std::error::Error>> {
        let pair = rcgen::KeyPair::try_from(pkcs8.as_slice())?;
        let certificate = rcgen::CertificateParams::default().self_signed(&pair)?.der().clone();
        Ok(Self { fingerprint: fingerprint(&certificate)?, certificate, pkcs8 })
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        &self.fingerprint
    }

    pub(super) fn credentials(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![self.certificate.clone()], PrivatePkcs8KeyDer::from(self.pkcs8.clone()).into())
    }
}

pub(super) fn fingerprint(certificate: &CertificateDer) -> Result<Fingerprint, rustls::Error> {
    Ok(Fingerprint::of(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use towline_proto::link::JoinTicket;

    use super::*;

    #[test]
    fn a_version_1_key_opens_with_the_fingerprint_that_its_tickets_carry() {
        let folder = crate::fixture("team/v1");
        let ticket: JoinTicket = fs::read_to_string(folder.join("ticket.txt")).unwrap().parse().unwrap();
        assert_eq!(*Key::open(&folder).unwrap().fingerprint(), ticket.key);
    }

    #[test]
    fn a_key_is_made_once_kept_private_and_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (file, open) = (folder.path().join(TEAM_KEY), || Key::open_or_make(folder.path()));
        assert_eq!(open().unwrap().fingerprint(), open().unwrap().fingerprint());
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        let fingerprint = open().unwrap().fingerprint;
        fs::remove_file(&file).unwrap();
        assert_eq!(open().unwrap().fingerprint, fingerprint);
        fs::remove_file(checked::copy_of(&file)).unwrap();
        for (text, code) in [
            (r#"{"version":2}"#, Code::VersionMismatch),
            (r#"{"version":1,"pkcs8":"AAAA"}"#, Code::InvalidHome),
            (r#"{"version":"private"}"#, Code::InvalidHome),
        ] {
            fs::write(&file, text).unwrap();
            let refusal = open().err().unwrap();
            assert!(refusal.code == code && !refusal.message.contains("private"), "{refusal}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
