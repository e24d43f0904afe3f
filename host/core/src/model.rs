//! The stored records and their states. A method here reads nothing but its own record.

mod actor;
mod alert;
mod call;
mod dispatch;
mod github;
mod host;
mod landing;
mod launch;
mod machine;
mod mail;
mod repo;
mod review;
mod round;
mod spending;
mod task_move;
mod text;
mod work;

pub use self::github::*;
pub(crate) use self::{
    actor::*, alert::*, call::*, dispatch::*, host::*, landing::*, launch::*, machine::*, mail::*, repo::*,
    review::*, round::*, spending::*, task_move::*, text::*, work::*,
};
