//! Holding a run to its budget, which no one keeper can.

use std::time::Duration;

use super::timers::Timers;
use crate::prelude::*;
use crate::records::{accounts, dispatches};
use crate::workers::budgets;

/// The run has used more, its workers have changed, or its time may be up.
pub(crate) fn judge(cx: &mut Cx, run: &RunId) -> Result<()> {
    cx.memory_mut::<Timers>().budgets.remove(run);
    let mut account = accounts::of_run(cx, run)?;
    let (is_timed, is_spent) = (account.budget().max_time_ms.is_some(), !account.reached(cx.now).is_empty());
    if !is_timed && !is_spent && account.busy_since.is_none() {
        return Ok(());
    }
    let mut is_busy = false;
    for dispatch in dispatches::active(cx, run)? {
        is_busy |=
            is_timed && !is_spent && dispatch.process(cx)?.is_none_or(|launch| launch.pause().is_none());
        if is_spent {
            budgets::impose(cx, &dispatch)?;
        }
    }
    if is_busy != account.busy_since.is_some() {
        (account.spent, account.busy_since) = (account.spent_by(cx.now), is_busy.then_some(cx.now));
        ACCOUNTS.put(cx.tx, run, &account);
    }
    if let Some(left) = account.left(Measure::Time, cx.now).filter(|_| is_busy) {
        let due = cx.now + Duration::from_millis(left.ceil() as u64);
        cx.memory_mut::<Timers>().budgets.insert(run.clone(), due);
    }
    Ok(())
}
