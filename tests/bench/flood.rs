//! Calls straight onto a relay's socket, many at a time from one thread, as `redis-benchmark` makes its own.

use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};
use towline_proto::codec::{self, HEADER, Json};
use towline_proto::link::{Context, Hello};
use towline_proto::local::{LocalCall, Outage, Request, Response};
use towline_proto::{Claim, fresh_request_id};
use towline_relay::Home;
use towline_tests::{Shell, World, wait_until};

use crate::timing::Samples;
use crate::{Setup, Table, host};

const CONNECTIONS: usize = 64;

/// Each as often as the guides use it.
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let guides = [include_str!("../../docs/guides/agents.md"), include_str!("../../docs/guides/machines.md")];
    let words = guides.into_iter().flat_map(|text| text.split(|it: char| !it.is_ascii_alphabetic()));
    words.filter(|word| !word.is_empty()).collect()
});

/// One call as the CLI would make it. It is encoded once, so that the driver takes little of the CPU.
pub(crate) struct Call {
    socket: PathBuf,
    opening: Vec<u8>,
    /// Where the request id is.
    id: Range<usize>,
    /// Where the body is, if each call is to have another.
    prose: Option<Range<usize>>,
}

impl Call {
    pub(crate) fn new(shell: &Shell, verb: &str, body: Value) -> Self {
        const BLANK: &str = "req_########################";
        let call = LocalCall {
            verb: verb.into(),
            request_id: BLANK.into(),
            claim: Claim { name: Some(shell.env["TOWLINE_ACTOR"].clone()), ..Claim::default() },
            body: Json::new(&body),
            context: Json::new(&Context::default()),
            outage: if verb == "send" { Outage::Queue } else { Outage::Fail },
        };
        let mut opening = codec::encode(&Hello::new(Ok(&()))).unwrap();
        opening.extend(codec::encode(&Request::Call(Box::new(call))).unwrap());
        let id = opening.windows(BLANK.len()).position(|bytes| bytes == BLANK.as_bytes()).unwrap();
        let socket = Home::open(&shell.home()).unwrap().socket();
        Self { socket, opening, id: id..id + BLANK.len(), prose: None }
    }

    pub(crate) fn send(shell: &Shell, to: &str) -> Self {
        Self::new(shell, "send", json!({"to": to, "subject": "hello"}))
    }

    /// A send whose body is `length` bytes of English, and different each time.
    pub(crate) fn send_prose(shell: &Shell, to: &str, length: usize) -> Self {
        let blank = "~".repeat(length);
        let call = Self::new(shell, "send", json!({"to": to, "subject": "hello", "body": blank}));
        let at = call.opening.windows(length).position(|bytes| bytes == blank.as_bytes()).unwrap();
        Self { prose: Some(at..at + length), ..call }
    }

    /// Makes the call on a new connection.
    pub(crate) fn open(&mut self) -> Connection {
        let mut connection =
            Connection { socket: UnixStream::connect(&self.socket).unwrap(), heard: Vec::new() };
        self.begin(&mut connection);
        connection
    }

    /// Makes the call, with a fresh request id.
    fn begin(&mut self, connection: &mut Connection) {
        let id = fresh_request_id(SystemTime::now().into(), fastrand::u64(..));
        self.opening[self.id.clone()].copy_from_slice(id.as_bytes());
        if let Some(place) = self.prose.clone() {
            let prose =
                std::iter::repeat_with(|| fastrand::choice(&*WORDS).unwrap().bytes().chain(*b" ")).flatten();
            self.opening[place].iter_mut().zip(prose).for_each(|(byte, new)| *byte = new);
        }
        connection.heard.clear();
        connection.socket.write_all(&self.opening).unwrap();
    }

    /// Makes it `count` times, over [`CONNECTIONS`] at once, and gives the calls a second. Every
    /// response must be of the kind of `expected`.
    pub(crate) fn flood(&mut self, count: usize, expected: &Response) -> f64 {
        let expected = codec::encode(expected).unwrap();
        // The variant, and within a result whether it is a success.
        let kind = &expected[HEADER..expected.len().min(HEADER + 2)];
        let start = Instant::now();
        let mut open = Vec::from_iter((0..count.min(CONNECTIONS)).map(|_| self.open()));
        let mut left = count - open.len();
        while !open.is_empty() {
            for at in readable(&open).into_iter().rev() {
                let Some(response) = open[at].read() else { continue };
                assert!(response.starts_with(kind), "{:?}", codec::decode::<Response>(response));
                if left == 0 {
                    open.swap_remove(at);
                } else {
                    left -= 1;
                    self.begin(&mut open[at]);
                }
            }
        }
        count as f64 / start.elapsed().as_secs_f64()
    }

    /// As [`Call::flood`], for calls that the host commits.
    pub(crate) fn commit(&mut self, count: usize) -> f64 {
        self.flood(count, &Response::Done(Ok(Json::new(&Value::Null))))
    }
}

fn readable(open: &[Connection]) -> Vec<usize> {
    let mut polled: Vec<_> = open.iter().map(|it| PollFd::new(&it.socket, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut polled, None)).unwrap();
    (0..polled.len()).filter(|at| !polled[*at].revents().is_empty()).collect()
}

pub(crate) struct Connection {
    socket: UnixStream,
    heard: Vec<u8>,
}

impl Connection {
    /// Reads once, and gives the frame behind the greeting if that is whole.
    pub(crate) fn read(&mut self) -> Option<&[u8]> {
        fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
            let (header, rest) = bytes.split_first_chunk()?;
            rest.split_at_checked(u32::from_be_bytes(*header) as usize)
        }
        let mut buffer = [0; 4096];
        let count = self.socket.read(&mut buffer).unwrap();
        assert!(count > 0, "the relay hung up after {:?}", String::from_utf8_lossy(&self.heard));
        self.heard.extend_from_slice(&buffer[..count]);
        Some(split_frame(split_frame(&self.heard)?.1)?.0)
    }

    /// Whether the relay has taken the call and not answered it.
    pub(crate) fn is_waiting(&mut self) -> bool {
        self.read().is_none()
    }
}

fn redis_rate(world: &World, socket: &str, count: usize) -> f64 {
    let flags = format!("-s {socket} -c {CONNECTIONS} -n {count} --csv XADD reader * subject hello");
    let report = world.running("redis-benchmark").plain(flags);
    let rate = report.lines().last().and_then(|line| line.split(',').nth(1)?.trim_matches('"').parse().ok());
    rate.unwrap_or_else(|| panic!("no rate in {report}"))
}

/// The sends a second that a new host takes in one round.
pub(crate) fn send_rate(setup: &Setup) -> f64 {
    Call::send(&host(), "reader").commit(setup.scaled(30_000))
}

pub(crate) fn rate(setup: &Setup, table: &mut Table) {
    let world = host();
    let socket = world.path("redis.sock");
    let flags = "--port 0 --save '' --appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0";
    let _redis = world.running("redis-server").spawn(format!("--unixsocket {socket} {flags}"));
    wait_until("Redis to listen", || UnixStream::connect(&socket).is_ok());
    let [mut ours, mut theirs]: [Samples; 2] = Default::default();
    for _ in 0..5 {
        theirs.0.push(redis_rate(&world, &socket, setup.scaled(100_000)));
        ours.0.push(send_rate(setup));
    }
    let (ours, theirs) = (ours.median(), theirs.median());
    let measured = format!("{:.2} of it: {ours:.0} a second against {theirs:.0}", ours / theirs);
    table.target("Durable sends over 64 connections", "A third of Redis", measured, ours >= theirs / 3.0);
}
