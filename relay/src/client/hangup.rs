use std::io::{self, Read};
use std::net::Shutdown;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use towline_proto::{Code, Error, Result, codec};

use crate::{locked, os};

/// Ends a request from another thread, just as the end of the calling process would.
#[derive(Clone, Default)]
pub struct Hangup(Arc<Mutex<Line>>);

#[derive(Default)]
struct Line {
    is_cut: bool,
    socket: Option<Arc<os::Socket>>,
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
        socket: &Arc<os::Socket>,
        converse: impl FnOnce(&os::Socket) -> Result<T>,
    ) -> Result<T> {
        locked(&self.0).socket = Some(socket.clone());
        let outcome = self.check().and_then(|()| converse(socket));
        locked(&self.0).socket = None;
        outcome.or_else(|error| self.check().and(Err(error)))
    }
}

pub(crate) fn read_frame<T: DeserializeOwned>(from: &mut impl Read, limit: usize) -> io::Result<T> {
    let malformed = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut header = [0; codec::HEADER];
    from.read_exact(&mut header)?;
    let mut body = vec![0; codec::body_length(header, limit).map_err(malformed)?];
    from.read_exact(&mut body)?;
    codec::decode(&body).map_err(malformed)
}
