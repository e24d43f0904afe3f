//! Transactions, typed tables and pages. Nothing here knows what a record means.

mod paging;
mod table;
mod tx;

pub(crate) use self::paging::*;
pub(crate) use self::table::*;
pub use self::tx::*;
