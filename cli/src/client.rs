//! Calls to the host, for any front. A [`Client`] is the only way to make one, and needs a [`Caller`].

pub(super) mod call;
mod caller;
mod context;
mod deadline;
mod environment;
mod following;
pub(crate) mod project;
mod tool;
mod waits;

use towline_proto::Result;
use towline_proto::calls::*;

pub(crate) use self::call::{Answer, Attendant, Checked, Client, RequestId};
pub(crate) use self::caller::Caller;
pub(crate) use self::deadline::Deadline;
pub(crate) use self::following::{Observer, Starting, Unobserved};
pub(crate) use self::tool::AgentTool;

macro_rules! checked {
    (@ $call:ident Queued) => {
        impl Checked for $call {
            fn check(&self) -> Result<()> {
                self.validate()
            }
        }
    };
    (@ $call:ident $effect:ident) => {
        impl Checked for $call {}
    };
    ($($call:ident = $verb:literal, $effect:ident, $reply:ident, $topic:ident;)*) => {
        $(checked!(@ $call $effect);)*
    };
}
towline_proto::with_verbs!(checked);
