//! The host's port, on UDP and TCP alike.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use quinn::crypto::rustls::QuicServerConfig;
use quinn::{ConnectionError, Endpoint, EndpointConfig, TokioRuntime, TransportErrorCode};
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use towline_proto::calls::Carrier;
use towline_proto::link::Fingerprint;

use super::quic::{self, QuicStream};
use super::{Key, key, tls};
use crate::prelude::*;
use crate::wire::Stream;

/// Bounds on QUIC attempts that have not been looked at yet.
const MOST_INCOMING: usize = 256;
const INCOMING_BYTES: u64 = 16 << 10;

/// Dropping it closes its QUIC connections too.
pub struct Listener {
    address: SocketAddr,
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    quic: Endpoint,
}

/// A connection that has cost nothing yet. `from` is an address that really answers.
pub struct Arrival {
    pub from: SocketAddr,
    handshake: Handshake,
}

enum Handshake {
    Quic(Box<quinn::Incoming>),
    Tls(TcpStream, TlsAcceptor),
}

/// A peer that has proven its key.
pub struct Secured {
    pub key: Fingerprint,
    pub stream: Box<dyn Stream>,
    quic: Option<quinn::Connection>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, key: &Key) -> Result<Self> {
        let bind = async {
            let config = tls::server(key).map_err(io::Error::other)?;
            let crypto = QuicServerConfig::try_from(config.clone()).map_err(io::Error::other)?;
            let mut server = quinn::ServerConfig::with_crypto(Arc::new(crypto));
            server
                .transport_config(quic::transport(1, quic::STRANGERS_WINDOW))
                .max_incoming(MOST_INCOMING)
                .incoming_buffer_size(INCOMING_BYTES);
            let tcp = TcpListener::bind(address).await?;
            let address = tcp.local_addr()?;
            let udp = UdpSocket::bind(address)?;
            let quic = Endpoint::new(EndpointConfig::default(), Some(server), udp, Arc::new(TokioRuntime))?;
            io::Result::Ok(Self { address, tcp, acceptor: config.into(), quic })
        };
        bind.await.map_err(Error::io(format!("cannot listen at {address}")))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where others may reach it, for want of better knowledge.
    pub fn likely_address(&self) -> String {
        match self.address.ip().is_unspecified() {
            true => format!("{}:{}", crate::os::computer(), self.address.port()),
            false => self.address.to_string(),
        }
    }

    /// Safe to cancel.
    pub async fn accept(&self) -> Arrival {
        loop {
            tokio::select! {
                Some(incoming) = self.quic.accept() => {
                    if incoming.remote_address_validated() {
                        let from = incoming.remote_address();
                        return Arrival { from, handshake: Handshake::Quic(incoming.into()) };
                    }
                    // Costs a round trip and keeps nothing, so a false sender's address gets nowhere.
                    let _ = incoming.retry();
                    tokio::task::yield_now().await;
                }
                accepted = self.tcp.accept() => match accepted {
                    Ok((socket, from)) => {
                        return Arrival { from, handshake: Handshake::Tls(socket, self.acceptor.clone()) };
                    }
                    // Out of descriptors, most likely: connections that end will free some.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.quic.close(0u8.into(), b"");
    }
}

impl Arrival {
    /// The handshake, which takes as long as the peer likes. `host_key_mismatch` means that the peer
    /// expected another key of this host.
    pub async fn secure(self) -> Result<Secured> {
        let failed = |wrong_key, cause: &dyn std::fmt::Display| match wrong_key {
            true => Error::new(Code::HostKeyMismatch, "the machine expected another host key"),
            false => Error::new(Code::LinkDown, format!("the handshake failed: {cause}")),
        };
        match self.handshake {
            Handshake::Quic(incoming) => {
                let quic_failed = |cause: ConnectionError| {
                    let alert = TransportErrorCode::crypto(tls::WRONG_KEY.into());
                    let wrong_key = matches!(&cause, ConnectionError::ConnectionClosed(close) if close.error_code == alert);
                    failed(wrong_key, &cause)
                };
                let connection = (*incoming).await.map_err(quic_failed)?;
                let chain =
                    connection.peer_identity().and_then(|it| it.downcast::<Vec<CertificateDer>>().ok());
                let key = key_of(chain.as_deref().map(Vec::as_slice))?;
                let (send, receive) = connection.accept_bi().await.map_err(quic_failed)?;
                let quic = Some(connection.clone());
                Ok(Secured { key, stream: Box::new(QuicStream { connection, send, receive }), quic })
            }
            Handshake::Tls(socket, acceptor) => {
                let _ = socket.set_nodelay(true);
                let stream = acceptor.accept(socket).await.map_err(|cause| {
                    let inner = cause.get_ref().and_then(|inner| inner.downcast_ref());
                    failed(inner == Some(&rustls::Error::AlertReceived(tls::WRONG_KEY)), &cause)
                })?;
                let key = key_of(stream.get_ref().1.peer_certificates())?;
                Ok(Secured { key, stream: Box::new(stream), quic: None })
            }
        }
    }
}

fn key_of(chain: Option<&[CertificateDer]>) -> Result<Fingerprint> {
    let key = chain.and_then(|chain| key::fingerprint(chain.first()?).ok());
    key.ok_or_else(|| Error::new(Code::LinkDown, "the peer showed no key"))
}

impl Secured {
    pub fn carrier(&self) -> Carrier {
        if self.quic.is_some() { Carrier::Quic } else { Carrier::Tls }
    }

    /// Lifts the bounds on a stranger.
    pub fn admit(self) -> Box<dyn Stream> {
        self.quic.inspect(|connection| connection.set_receive_window(quic::WINDOW));
        self.stream
    }
}
