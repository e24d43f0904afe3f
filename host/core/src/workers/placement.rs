//! Where a process runs: from `--on`, `--cwd`, `--worktree` and `--repo` to a machine and a folder.
//!
//! What only git knows takes one question to one machine, asked before anything is recorded.

pub(crate) mod deferred;
pub(crate) mod new_worktree;
pub(crate) mod search;

use self::search::{Flags, Place, Search};
use crate::auth::Caller;
use crate::calls::{Flow, Step, Wakeup, receipts};
use crate::prelude::*;

/// Finds the place of `call` and goes `on` with it. Call it again when the flow resumes with [`Progress::Placing`].
pub(crate) fn then<C: Flow>(
    call: &C,
    cx: &mut Cx,
    caller: &Caller,
    flags: Flags,
    wakeup: Wakeup,
    on: impl FnOnce(&mut Cx, Place) -> Result<Step<C::Reply>>,
) -> Result<Step<C::Reply>> {
    let mut answers = None;
    if matches!(wakeup, Wakeup::Answered(_)) {
        // A retry asks again, and only the first answer may start anything.
        let receipt = receipts::find(cx, &caller.id, &caller.request_id)?;
        match receipt.filter(|_| call.effect() != Effect::Read).map(|it| it.state) {
            Some(ReceiptState::Pending(progress)) if progress != Progress::Placing => {
                return call.resume(cx, caller, &progress, Wakeup::Changed);
            }
            Some(ReceiptState::Completed(result)) => {
                return serde_json::from_value(result).map(Step::Done).map_err(Error::io("bad receipt"));
            }
            _ => answers = Some(search::checkouts(wakeup)?),
        }
    }
    match Search::new(cx, caller, flags)?.run(cx, answers)? {
        Step::Done(place) => on(cx, place),
        waiting => waiting.remembering(Progress::Placing).map(|_| unreachable!("it is not done")),
    }
}

/// The caller's own machine and folder.
pub(crate) fn here(cx: &Cx, caller: &Caller) -> Result<Place> {
    let search = Search::new(cx, caller, Flags::default())?;
    Ok(search.at(search.own.clone()))
}
