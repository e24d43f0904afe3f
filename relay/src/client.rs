//! The CLI's end of the local protocol. Blocking: no runtime starts for a call.

use towline_proto::Result;
use towline_proto::link::Note;
use towline_proto::local::{Request, Response};

use crate::Home;

/// Whether to start the host or relay if it is down.
#[derive(Clone, Copy, PartialEq)]
pub enum IfDown {
    Start,
    Fail,
}

/// Makes one request, by socket or else by spool, and gives its last response. `on_note` returns
/// what was typed at a prompt.
pub fn request(
    _home: &Home,
    _request: &Request,
    _if_down: IfDown,
    _on_note: &mut dyn FnMut(Note) -> Option<String>,
) -> Result<Response> {
    todo!()
}
