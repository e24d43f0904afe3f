//! A browser's requests, as bare HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use towline_tests::{Fields, Shell};

pub(crate) struct Reply {
    pub(super) status: u16,
    head: String,
    pub(super) body: String,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.head))
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// The headers that a browser would send.
#[derive(Clone)]
pub(crate) struct Visit {
    pub(super) address: String,
    pub(super) link: String,
    pub(super) headers: Vec<(&'static str, String)>,
}

impl Visit {
    pub(crate) fn invited(shell: &Shell, flags: &str) -> Self {
        let reply = shell.ok(format!("dashboard --no-open {flags}"));
        let (address, url) = (reply.text("listening"), reply.text("url"));
        let link = url.strip_prefix(&format!("http://{address}")).unwrap().to_owned();
        let headers = vec![("host", address.clone()), ("origin", format!("http://{address}"))];
        Self { address, link, headers }
    }

    pub(crate) fn signed_in(shell: &Shell) -> Self {
        let visit = Self::invited(shell, "");
        let entered = visit.get(&visit.link);
        let (cookie, _) = entered.header("set-cookie").split_once(';').unwrap();
        let (_, key) = entered.header("refresh").split_once("#key=").unwrap();
        visit.with("cookie", cookie).with("x-towline-key", key)
    }

    pub(crate) fn without(&self, name: &str) -> Self {
        let mut visit = self.clone();
        visit.headers.retain(|(other, _)| *other != name);
        visit
    }

    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut visit = self.without(name);
        visit.headers.push((name, value.to_owned()));
        visit
    }

    pub(crate) fn value(&self, name: &str) -> &str {
        &self.headers.iter().find(|(other, _)| *other == name).unwrap().1
    }

    pub(crate) fn send(&self, line: &str, body: &str) -> Reply {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    pub(crate) fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "")
    }

    pub(crate) fn call(&self, verb: &str, arguments: Value) -> Reply {
        self.send("POST /api/call", &json!({"verb": verb, "arguments": arguments}).to_string())
    }

    pub(crate) fn status(&self) -> u16 {
        self.call("status", json!({})).status
    }
}
