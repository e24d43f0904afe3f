use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use towline_proto::codec::{self, HEADER, Json};
use towline_proto::link::Hello;
use towline_proto::local::{Greeting, RelayStatus, Request, Response};
use towline_proto::{Code, Error};
use towline_relay::Home;

use crate::Shell;

/// Listens in place of a home's host, notes every request, and refuses it as [`Recorder::CODE`].
pub struct Recorder {
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Recorder {
    pub const CODE: &str = "recorded";

    /// Makes the shell's home, which must not be in use.
    pub fn new(shell: &Shell) -> Self {
        let home = Home::make_host(&shell.home()).expect("a new home");
        let listener = UnixListener::bind(home.socket()).expect("the home's socket");
        let requests = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = answer(&mut stream, &home, &sink);
            }
        });
        Self { requests }
    }

    /// The requests since the last time. Each is noted before it is answered.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn answer(stream: &mut UnixStream, home: &Home, requests: &Mutex<Vec<Request>>) -> io::Result<()> {
    read::<Hello<()>>(stream)?;
    let request = read(stream)?;
    let response = match request {
        // Asked before `status` makes its call, and on nobody's behalf.
        Request::Status => {
            let (machine, kind) = (home.name.clone(), home.kind);
            let status = RelayStatus {
                pid: 0,
                machine,
                kind,
                queued: 0,
                running: 0,
                host_pid: Some(0),
                host_machine: None,
                outage: None,
            };
            Response::Status(Json::new(&status))
        }
        _ => Response::Done(Err(Json::new(&Error::new(Code::Other(Recorder::CODE.into()), "noted")))),
    };
    requests.lock().unwrap().push(request);
    let hello = Hello::new(Ok(&Greeting { host: home.host.clone() }));
    stream.write_all(&[codec::encode(&hello).unwrap(), codec::encode(&response).unwrap()].concat())
}

fn read<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let mut body = vec![0; u32::from_be_bytes(header) as usize];
    stream.read_exact(&mut body)?;
    codec::decode(&body).map_err(io::Error::other)
}
