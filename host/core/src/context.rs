//! What a rule works with: the transaction, the time, and the outputs and effects that it asks for.

mod cx;
mod effects;
mod github;
mod hosting;
mod io;
mod listener;
mod memory;

pub(crate) use self::cx::*;
pub(crate) use self::effects::*;
pub use self::{github::*, hosting::*, io::*, listener::*};
