//! One attempt to reach the host and be let in.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use quinn::crypto::rustls::QuicClientConfig;
use rustls::ClientConfig;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use towline_proto::limits;
use towline_proto::link::{Admission, AdmissionRequest, Fingerprint, Hello};

use super::quic::{self, QuicStream};
use super::{Key, tls};
use crate::prelude::*;
use crate::wire::{self, Stream};

/// QUIC's lead over TCP. It is preferred because it carries on when this machine's address changes.
const HEAD_START: Duration = Duration::from_millis(750);
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_ADDRESSES: usize = 4;

/// Connects to the host whose key is `host_key`, and gives its answer and the stream for a link.
/// `link_down` means that the request was not sent, and `operation_unknown` that no answer came.
pub async fn ask_admission(
    address: &str,
    host_key: &Fingerprint,
    key: &Key,
    request: &AdmissionRequest,
) -> Result<(Admission, Box<dyn Stream>)> {
    let pin = tls::Pin::new(host_key.clone());
    let config = tls::client(key, pin.clone()).map_err(Error::io("cannot set up TLS"))?;
    let mut stream = connect(address, config, &pin).await.map_err(|cause| match pin.met_another() {
        true => Error::new(
            Code::HostKeyMismatch,
            format!("the host at {address} has another key than expected"),
        )
        .next("Check the address. If the host was set up anew, uninstall here and join with a new ticket"),
        false => Error::new(Code::LinkDown, format!("cannot reach the host at {address}: {cause}"))
            .naming_local_network()
            .next("Check that it runs, and that its port is open to UDP or TCP"),
    })?;
    let exchange = async {
        wire::write(&mut stream, &Hello::new(Ok(request))).await?;
        wire::read::<Hello<Admission>>(&mut stream, limits::HELLO).await
    };
    let Ok(Ok(hello)) = timeout(PATIENCE, exchange).await else {
        return Err(Error::new(Code::OperationUnknown, format!("the host at {address} did not answer")));
    };
    Ok((hello.open("the host")?, stream))
}

/// The first of QUIC and TCP to get through, at any of the name's addresses.
async fn connect(address: &str, config: Arc<ClientConfig>, pin: &tls::Pin) -> io::Result<Box<dyn Stream>> {
    let deadline = Instant::now() + PATIENCE;
    let mut attempts = JoinSet::new();
    for address in timeout_at(deadline, lookup_host(address)).await??.take(MOST_ADDRESSES) {
        attempts.spawn(by_quic(address, config.clone()));
        attempts.spawn(by_tcp(address, config.clone()));
    }
    let mut failure = io::ErrorKind::TimedOut.into();
    while let Ok(Some(attempt)) = timeout_at(deadline, attempts.join_next()).await {
        match attempt? {
            Ok(stream) => return Ok(stream),
            Err(cause) if pin.met_another() => return Err(cause),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

async fn by_quic(address: SocketAddr, config: Arc<ClientConfig>) -> io::Result<Box<dyn Stream>> {
    // Bound to no address, so that packets leave from whichever this machine has at the time.
    let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let endpoint = quinn::Endpoint::client(SocketAddr::new(any, 0))?;
    let crypto = QuicClientConfig::try_from(config).map_err(io::Error::other)?;
    let mut config = quinn::ClientConfig::new(Arc::new(crypto));
    config.transport_config(quic::transport(0, quic::WINDOW));
    let connection =
        endpoint.connect_with(config, address, tls::SERVER_NAME).map_err(io::Error::other)?.await?;
    let (send, receive) = connection.open_bi().await?;
    Ok(Box::new(QuicStream { connection, send, receive }))
}

async fn by_tcp(address: SocketAddr, config: Arc<ClientConfig>) -> io::Result<Box<dyn Stream>> {
    sleep(HEAD_START).await;
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let name = tls::SERVER_NAME.try_into().map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(config).connect(name, socket).await?))
}
