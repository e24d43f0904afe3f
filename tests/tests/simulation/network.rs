//! Connections: each keeps its order, and may stall or end at any byte.

use std::collections::VecDeque;

use towline_core::LinkId;
use towline_proto::link::{Down, HostHello, RelayHello, Up};

#[derive(Debug)]
pub(crate) enum ToHost {
    Hello(RelayHello),
    Message(Up),
}

#[derive(Debug)]
pub(crate) enum ToRelay {
    Hello(HostHello),
    Message(Down),
}

pub(crate) struct Connection {
    pub(crate) id: LinkId,
    pub(crate) up: VecDeque<ToHost>,
    pub(crate) down: VecDeque<ToRelay>,
    /// Each end learns by itself that the other is gone, and hears what is in flight until then.
    pub(crate) host_open: bool,
    pub(crate) relay_open: bool,
    /// Half-open: nothing passes.
    pub(crate) stalled: bool,
}

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) connections: Vec<Connection>,
    last_id: u64,
}

impl Network {
    pub(crate) fn next_id(&mut self) -> LinkId {
        self.last_id += 1;
        LinkId(self.last_id)
    }

    /// The relay has dropped its older connection, but the host does not know yet.
    pub(crate) fn connect(&mut self, hello: RelayHello) {
        self.connections.retain(|connection| connection.host_open);
        let (id, up) = (self.next_id(), VecDeque::from([ToHost::Hello(hello)]));
        let (host_open, relay_open, stalled) = (true, true, false);
        self.connections.push(Connection { id, up, down: VecDeque::new(), host_open, relay_open, stalled });
    }

    /// The one that the relay uses.
    pub(crate) fn current(&mut self) -> Option<&mut Connection> {
        self.connections.last_mut().filter(|connection| connection.relay_open)
    }

    pub(crate) fn find(&mut self, id: LinkId) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|connection| connection.id == id && connection.host_open)
    }
}
