//! Messages, mailboxes, questions, and the leases under which mail is handed out.

pub(crate) mod deliveries;
pub(crate) mod leases;
pub(crate) mod loops;
pub(crate) mod mailboxes;
pub(crate) mod messages;
pub(crate) mod notices;
pub(crate) mod questions;
pub(crate) mod recipients;
#[cfg(test)]
mod tests;
pub(crate) mod tool_results;
pub(crate) mod turns;

pub(crate) use self::messages::{Draft, Recipient};
pub(crate) use self::notices::Notice;
