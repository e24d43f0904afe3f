//! Reaching a machine: logging in, installing the relay there and attaching to it.

use tokio::sync::mpsc;
use towline_proto::Result;
use towline_proto::link::Note;
use towline_relay::Home;
use towline_relay::wire::Stream;

use crate::core::{Attendance, Route};

/// The caller of `machine add` or `machine connect`, who sees progress and may answer prompts.
pub(crate) struct Attendant {
    pub(crate) attendance: Attendance,
    pub(crate) notes: mpsc::UnboundedSender<Note>,
    pub(crate) typed: mpsc::UnboundedReceiver<String>,
}

/// A stream whose first frame is the relay's hello. Dropping it ends all that it started here.
/// `login_failed`, `host_key_unknown` and `host_key_mismatch` mean that only a person can help.
pub(crate) async fn dial(
    _home: &Home,
    _route: &Route,
    _attendant: Option<&mut Attendant>,
) -> Result<Box<dyn Stream>> {
    todo!()
}
