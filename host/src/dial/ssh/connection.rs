//! The built-in client's connection.

use std::fmt;
use std::net::Shutdown;
use std::sync::{Arc, OnceLock};

use russh::client::{self, DisconnectReason, Handle, Session};
use russh::keys::PublicKeyOrCertificate;
use tokio::sync::mpsc;
use towline_proto::link::Note;
use towline_proto::{Code, Error, Result};

use super::known_hosts::HostKey;
use super::target::Ssh;

/// A connection whose keys are agreed. Dropping it closes the socket, which ends russh's task.
pub(crate) struct Connection {
    pub(super) handle: Handle<Listener>,
    pub(super) heard: Arc<Heard>,
    pub(super) _socket: Socket,
}

pub(crate) struct Socket(pub(super) std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

#[derive(Default)]
pub(crate) struct Heard {
    pub(super) host_key: OnceLock<HostKey>,
    farewell: OnceLock<String>,
}

pub(crate) struct Listener {
    pub(super) heard: Arc<Heard>,
    /// Weak, so that a link does not keep its caller's channel open.
    pub(super) notes: Option<mpsc::WeakUnboundedSender<Note>>,
}

impl client::Handler for Listener {
    type Error = russh::Error;

    /// Only keeps the key. `trust` judges it, and may ask the user, before any login is tried.
    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let key = HostKey { key: key.public_key(), certificate: key.certificate().cloned() };
        Ok(self.heard.host_key.set(key).is_ok())
    }

    /// Some servers say here where to approve the login.
    async fn auth_banner(&mut self, banner: &str, _: &mut Session) -> Result<(), Self::Error> {
        if let Some(notes) = self.notes.take().and_then(|notes| notes.upgrade()) {
            let _ = notes.send(Note::Step { text: format!("{:.4096}", banner.trim()) });
        }
        Ok(())
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Self::Error>) -> Result<(), Self::Error> {
        match reason {
            DisconnectReason::ReceivedDisconnect(said) => drop(self.heard.farewell.set(said.message)),
            DisconnectReason::Error(error) => return Err(error),
        }
        Ok(())
    }
}

impl Connection {
    /// What the server said, if it was the one to hang up.
    pub(super) fn farewell(&self) -> Option<&str> {
        self.heard.farewell.get().map(String::as_str)
    }
}

pub(crate) fn unreachable_host(ssh: &Ssh<'_>, cause: impl fmt::Display) -> Error {
    let (host, port) = (ssh.settings.host_name(), ssh.settings.text("port").unwrap_or_default());
    Error::new(Code::LinkDown, format!("cannot reach {} ({host} port {port}): {cause}", ssh.destination))
}
