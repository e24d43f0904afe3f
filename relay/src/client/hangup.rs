use std::net::Shutdown;
use std::sync::{Arc, Mutex};

use towline_proto::{Code, Error, Result};

use crate::{locked, sys};

/// Ends a request from another thread, just as the end of the calling process would.
#[derive(Clone, Default)]
pub struct Hangup(Arc<Mutex<Line>>);

#[derive(Default)]
struct Line {
    is_cut: bool,
    socket: Option<Arc<sys::Socket>>,
}

impl Hangup {
    /// Ends the request that is under way, and every later one.
    pub fn cut(&self) {
        let mut line = locked(&self.0);
        line.is_cut = true;
        if let Some(socket) = line.socket.take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        if locked(&self.0).is_cut {
            return Err(Error::new(Code::Other("cancelled".to_owned()), "the caller gave up waiting"));
        }
        Ok(())
    }

    /// Runs `converse`, which a cut interrupts.
    pub(super) fn during<T>(
        &self,
        socket: sys::Socket,
        converse: impl FnOnce(&sys::Socket) -> Result<T>,
    ) -> Result<T> {
        let socket = Arc::new(socket);
        locked(&self.0).socket = Some(socket.clone());
        let outcome = self.check().and_then(|()| converse(&socket));
        locked(&self.0).socket = None;
        outcome.or_else(|error| self.check().and(Err(error)))
    }
}
