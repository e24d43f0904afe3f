//! TLS 1.3 with no certificate authority: each end proves a key, and is known by that alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    ServerConfig, SignatureScheme,
};
use towline_proto::link::Fingerprint;

use super::{Key, key};

const PROTOCOL: &[u8] = b"towline";
/// TLS wants a name, though nothing checks it.
pub(super) const SERVER_NAME: &str = "towline";
/// What a machine sends to a host whose key is not the pinned one.
pub(super) const WRONG_KEY: AlertDescription = AlertDescription::AccessDenied;

#[allow(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(super) fn server(key: &Key) -> Result<Arc<ServerConfig>, Error> {
    let (chain, private) = key.credentials();
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_single_cert(chain, private)?;
    config.alpn_protocols = vec![PROTOCOL.into()];
    // With no sessions to resume, every connection proves its key afresh and strangers leave no state.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config))
}

pub(super) fn client(key: &Key, pin: Arc<Pin>) -> Result<Arc<ClientConfig>, Error> {
    let (chain, private) = key.credentials();
    let mut config = ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(pin)
        .with_client_auth_cert(chain, private)?;
    config.alpn_protocols = vec![PROTOCOL.into()];
    Ok(Arc::new(config))
}

/// The part of both verifiers that makes a peer prove that it holds the key that it shows.
macro_rules! proof_of_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

/// Accepts one host key.
#[derive(Debug)]
pub(super) struct Pin {
    expected: Fingerprint,
    met_another: AtomicBool,
}

impl Pin {
    pub(super) fn new(expected: Fingerprint) -> Arc<Self> {
        Arc::new(Self { expected, met_another: AtomicBool::new(false) })
    }

    pub(super) fn met_another(&self) -> bool {
        self.met_another.load(Ordering::Relaxed)
    }
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if key::fingerprint(certificate)? == self.expected {
            return Ok(ServerCertVerified::assertion());
        }
        self.met_another.store(true, Ordering::Relaxed);
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    proof_of_key!();
}

/// Accepts any key that is proven. The host's core then says whose it is, if anybody's.
#[derive(Debug)]
struct AnyKey;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    proof_of_key!();
}

#[cfg(test)]
mod tests {
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    /// Shows one key and signs with another.
    fn borrowed(shown: &Key, held: &Key) -> Arc<SingleCertAndKey> {
        let signer = provider().key_provider.load_private_key(held.credentials().1).unwrap();
        Arc::new(CertifiedKey::new(shown.credentials().0, signer).into())
    }

    async fn both_accept(client: ClientConfig, server: ServerConfig) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting = TlsConnector::from(Arc::new(client)).connect(SERVER_NAME.try_into().unwrap(), near);
        let (near, far) = tokio::join!(connecting, TlsAcceptor::from(Arc::new(server)).accept(far));
        near.is_ok() && far.is_ok()
    }

    #[tokio::test]
    async fn a_public_key_is_worthless_without_its_private_half() {
        let [host, laptop, other] = [(); 3].map(|()| Key::generate().unwrap());
        let near = Arc::unwrap_or_clone(client(&laptop, Pin::new(host.fingerprint().clone())).unwrap());
        let far = Arc::unwrap_or_clone(server(&host).unwrap());
        assert!(both_accept(near.clone(), far.clone()).await);

        let mut false_host = far.clone();
        false_host.cert_resolver = borrowed(&host, &other);
        assert!(!both_accept(near.clone(), false_host).await);
        let mut false_laptop = near;
        false_laptop.client_auth_cert_resolver = borrowed(&laptop, &other);
        assert!(!both_accept(false_laptop, far).await);
    }
}
