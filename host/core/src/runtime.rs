//! Inputs in, outputs out. This room runs each call, and follows up the effects that the others leave.

pub(crate) mod connections;
mod inputs;
mod launch_events;
mod outbox;
mod reading;
pub(crate) mod running;

pub use inputs::{Core, Loss, begin_epoch};
pub use reading::{ReadOutcome, Reading};
