//! Following pull requests through the machine that has the user's checkout. `polling` asks, `tasks` acts on the news
//! of a task's own, and `links` mails that of one which a run has attached.

pub(crate) mod links;
pub(crate) mod polling;
mod tasks;
