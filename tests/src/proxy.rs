use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Sshd;

/// A network between the host and an [`Sshd`] that fails when it is told to.
pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    weather: Weather,
    connections: Vec<Arc<Connection>>,
    attempts: usize,
    /// A read of at least this many bytes from the server is the last to pass.
    tripwire: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Weather {
    #[default]
    Clear,
    Refusing,
    Swallowing,
    Over,
}

struct Connection {
    /// The client's socket, then the server's if it was reached.
    ends: Vec<TcpStream>,
    frozen: AtomicBool,
}

impl Proxy {
    /// Points the client's config of `server` at a new proxy.
    pub fn before(server: &Sshd) -> Self {
        let proxy = Self::to(server.port);
        server.connect_with(&format!("Port {}\nHostKeyAlias [127.0.0.1]:{}", proxy.port, server.port));
        proxy
    }

    /// In front of any port of loopback.
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let port = listener.local_addr().unwrap().port();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                state.attempts += 1;
                let server = match state.weather {
                    Weather::Over => return,
                    Weather::Refusing => continue,
                    Weather::Swallowing => None,
                    Weather::Clear => TcpStream::connect(("127.0.0.1", target)).ok(),
                };
                let ends: Vec<_> = [client].into_iter().chain(server).collect();
                let connection = Arc::new(Connection { ends, frozen: false.into() });
                if connection.ends.len() == 2 {
                    for from in [0, 1] {
                        let (connection, shared) = (connection.clone(), shared.clone());
                        thread::spawn(move || connection.pump(from, &shared));
                    }
                }
                state.connections.push(connection);
            }
        });
        Self { port, state }
    }

    /// Closes every connection, and each new one at once.
    pub fn refuse(&self) {
        self.state.lock().unwrap().weather = Weather::Refusing;
        self.reset();
    }

    /// Closes every connection, and lets new ones through as before.
    pub fn reset(&self) {
        self.state.lock().unwrap().connections.drain(..).for_each(|connection| connection.close());
    }

    /// Passes nothing and tells nobody. No connection that is open or made meanwhile ever works again.
    pub fn swallow(&self) {
        self.state.lock().unwrap().swallow();
    }

    /// As [`Proxy::swallow`], right behind the next burst of `bytes` or more from the server.
    pub fn swallow_after(&self, bytes: usize) {
        self.state.lock().unwrap().tripwire = Some(bytes);
    }

    /// Lets new connections through.
    pub fn clear(&self) {
        self.state.lock().unwrap().weather = Weather::Clear;
    }

    /// How many connections the host has tried to make.
    pub fn attempts(&self) -> usize {
        self.state.lock().unwrap().attempts
    }
}

impl State {
    fn swallow(&mut self) {
        self.weather = Weather::Swallowing;
        self.connections.iter().for_each(|connection| connection.frozen.store(true, SeqCst));
    }
}

impl Connection {
    fn pump(&self, from: usize, state: &Mutex<State>) {
        let (mut source, mut sink) = (&self.ends[from], &self.ends[1 - from]);
        _ = sink.set_nodelay(true);
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            if self.frozen.load(SeqCst) {
                continue;
            }
            let mut state = state.lock().unwrap();
            if state.tripwire.take_if(|bytes| from == 1 && count >= *bytes).is_some() {
                state.swallow();
            }
            drop(state);
            if sink.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        if !self.frozen.load(SeqCst) {
            self.close();
        }
    }

    fn close(&self) {
        self.ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().weather = Weather::Over;
        self.reset();
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
