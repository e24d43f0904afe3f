//! GitHub, behind [`towline_proto::forge`]. The host's bot uses the same client.

mod address;
mod answering;
mod client;
mod pulls;
mod token;

pub(crate) use self::address::Address;
pub(crate) use self::answering::{Forge, Forges, SharedForge};
pub use self::client::{Cache, Client, now};
pub use self::pulls::{login, remark, text, time};
