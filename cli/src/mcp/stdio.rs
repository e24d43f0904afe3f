//! The transport. It acknowledges taken mail only once the result that holds it has been written.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Stdin, Stdout};
use tokio::sync::{RwLock, watch};

use super::tools::Taken;
use crate::output::console;

/// What the transport and the calls share.
#[derive(Default)]
pub(super) struct Session {
    unwritten: Mutex<HashMap<RequestId, Taken>>,
    /// Held for reading from before taken mail is written until it is acknowledged.
    taking: RwLock<()>,
    closed: watch::Sender<bool>,
}

impl Session {
    fn unwritten(&self) -> MutexGuard<'_, HashMap<RequestId, Taken>> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn acknowledge_after(&self, request: RequestId, taken: Taken) {
        self.unwritten().insert(request, taken);
    }

    /// Waits until the mail that the client has seen is acknowledged, so that it does not come again.
    pub(super) async fn settled(&self) {
        drop(self.taking.write().await);
    }

    pub(super) async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }
}

pub(super) struct Stdio {
    lines: AsyncRwTransport<RoleServer, Stdin, Stdout>,
    session: Arc<Session>,
}

impl Stdio {
    pub(super) fn new(session: Arc<Session>) -> Self {
        Self { lines: AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout()), session }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let taken = match &message {
            JsonRpcMessage::Response(response) => self.session.unwritten().remove(&response.id),
            _ => None,
        };
        let (write, session) = (self.lines.send(message), self.session.clone());
        async move {
            let Some(taken) = taken else { return write.await };
            let _taking = session.taking.read().await;
            write.await?;
            if let Err(cause) = tokio::task::spawn_blocking(|| taken.acknowledge()).await? {
                console::tell(format!("mail may not be acknowledged, and then comes again: {cause}\n"));
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.lines.receive().await;
        if message.is_none() {
            self.session.closed.send_replace(true);
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.lines.close().await
    }
}
