use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

/// A client that has heard nothing for this long is forgotten, as by a NAT.
const IDLE: Duration = Duration::from_secs(30);

/// A network between a joined machine and the host that carries only UDP, and loses what it is told to.
pub struct UdpProxy {
    pub address: SocketAddr,
    loss: Arc<AtomicU8>,
    /// Never accepts, and keeps the port's TCP twin from another test.
    _tcp: TcpListener,
}

impl UdpProxy {
    pub fn before(host: SocketAddr) -> Self {
        let (tcp, front) = crate::wait_for("a port that is free for TCP and UDP", || {
            let tcp = TcpListener::bind("127.0.0.1:0").ok()?;
            UdpSocket::bind(tcp.local_addr().ok()?).ok().map(|udp| (tcp, Arc::new(udp)))
        });
        let this = Self { address: tcp.local_addr().unwrap(), loss: Arc::default(), _tcp: tcp };
        let loss = Arc::downgrade(&this.loss);
        thread::spawn(move || {
            let mut clients: HashMap<SocketAddr, Weak<UdpSocket>> = HashMap::new();
            pump(&front, &loss, true, |packet, client| {
                let back = clients.get(&client).and_then(Weak::upgrade).unwrap_or_else(|| {
                    let back = Arc::new(UdpSocket::bind("127.0.0.1:0").expect("a loopback port"));
                    clients.insert(client, Arc::downgrade(&back));
                    let (from, to, loss) = (back.clone(), front.clone(), loss.clone());
                    thread::spawn(move || {
                        pump(&from, &loss, false, |packet, _| _ = to.send_to(packet, client))
                    });
                    back
                });
                _ = back.send_to(packet, host);
            });
        });
        this
    }

    /// Drops this share of the packets, each way.
    pub fn lose(&self, percent: u8) {
        self.loss.store(percent, SeqCst);
    }
}

/// Passes on packets until the proxy is dropped or, unless it is `lasting`, none has come for a while.
fn pump(from: &UdpSocket, loss: &Weak<AtomicU8>, lasting: bool, mut pass: impl FnMut(&[u8], SocketAddr)) {
    from.set_read_timeout(Some(IDLE)).unwrap();
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match (from.recv_from(&mut buffer), loss.upgrade()) {
            (Ok((count, sender)), Some(loss)) if fastrand::u8(..100) >= loss.load(SeqCst) => {
                pass(&buffer[..count], sender);
            }
            (Ok(_), Some(_)) => {}
            (Err(_), Some(_)) if lasting => {}
            _ => return,
        }
    }
}
