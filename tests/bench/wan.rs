//! A long way between the host and an [`Sshd`]: bytes take their time, but any number are under way.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use towline_tests::Sshd;

/// The round trip, or none while no connection is let through.
#[derive(Clone)]
pub(crate) struct Wan(Arc<Mutex<Option<Duration>>>);

impl Wan {
    /// Points the client's config of `server` at it. It begins with no delay.
    pub(crate) fn before(server: &Sshd) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, target) = (listener.local_addr().unwrap().port(), server.port);
        server.connect_with(&format!("Port {port}\nHostKeyAlias [127.0.0.1]:{target}"));
        let wan = Self(Arc::new(Mutex::new(Some(Duration::ZERO))));
        let shared = wan.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| shared.round_trip().is_some()) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
                shared.carry(client.try_clone().unwrap(), server.try_clone().unwrap());
                shared.carry(server, client);
            }
        });
        wan
    }

    pub(crate) fn set(&self, round_trip: Option<Duration>) {
        *self.0.lock().unwrap() = round_trip;
    }

    fn round_trip(&self) -> Option<Duration> {
        *self.0.lock().unwrap()
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let (wan, (under_way, arriving)) = (self.clone(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = vec![0; 256 * 1024];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                let due = Instant::now() + wan.round_trip().unwrap_or_default() / 2;
                _ = under_way.send((due, buffer[..count].to_vec()));
            }
        });
        thread::spawn(move || {
            _ = to.set_nodelay(true);
            _ = arriving.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Both)
        });
    }
}
