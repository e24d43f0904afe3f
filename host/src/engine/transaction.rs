//! Running rules against a store and committing what they wrote: for a group, an opening or a repair.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use towline_core::{Core, FENCE_KEY, Loss, Output, Setup, Tx};
use towline_proto::calls::RestoreReply;
use towline_proto::config::Config;
use towline_proto::store::Batch;
use towline_proto::{Code, Error, Name, Result};
use towline_relay::{Home, damage};
use towline_store::{Fault, Fence, Store};

use super::clock::now;
use super::plan_values;

/// Why a group was not committed.
#[derive(Debug)]
pub(super) enum Failure {
    Store(Fault),
    /// The rules could not go on. With a key, it is for want of that record.
    Rules(Error, Option<String>),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Store(fault)
    }
}

/// A core, and its right to commit.
pub(super) type Opened = (Box<Core>, Fence);

pub(crate) fn setup(home: &Home, config: &Config) -> Result<Setup> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(Error::io("cannot get random bytes"))?;
    let (host, machine) = (home.host.clone(), home.machine.clone());
    Ok(Setup { host, machine, pid: std::process::id(), seed, config: config.clone() })
}

/// Treats a database that has lost commits as a backup that was restored.
pub(super) fn accept_rollback(store: &mut dyn Store, home: &Home, config: &Config) -> Result<(), Fault> {
    let mut fence = fence(store)?;
    let begun = transact(store, &mut fence, None, |tx, _| {
        towline_core::begin_epoch(tx, now(), setup(home, config)?, Name::nearest("admin"), Loss::Rollback)
    });
    let (RestoreReply { held_orders, .. }, _) = begun.map_err(|failure| match failure {
        Failure::Store(fault) => fault,
        Failure::Rules(cause, _) => Fault::Clean(cause),
    })?;
    let text = format!(
        "The database has lost commits, so the host goes on as after a restore\nThe last calls before that may be \
         missing, and members who were revoked then are members again. Orders that were not sent: {held_orders}. \
         For what it finds out later: towline inbox --from admin"
    );
    damage::tell(&home.path, &text, None);
    Ok(())
}

fn fence(store: &dyn Store) -> Result<Fence, Fault> {
    Fence::read(store, FENCE_KEY).map_err(|cause| store.check().err().unwrap_or(Fault::Clean(cause)))
}

pub(super) fn open_core(
    store: &mut dyn Store,
    home: &Home,
    config: &Config,
) -> Result<(Opened, Vec<Output>), Failure> {
    let mut fence = fence(store)?;
    let (core, outputs) = transact(store, &mut fence, None, |tx, outputs| {
        let mut core = Box::new(Core::open(tx, now(), setup(home, config)?, outputs)?);
        core.restore_plan_values(plan_values::load(home));
        Ok(core)
    })?;
    Ok(((core, fence), outputs))
}

/// Sets a damaged record aside, and has the store do without it. False if that changes nothing.
pub(super) fn repair(store: &mut dyn Store, home: &Home, key: &str) -> bool {
    let bytes = store.get(key).ok().flatten();
    let aside = bytes.and_then(|bytes| damage::set_aside(&home.path, key, &bytes));
    let repaired =
        Fence::read(store, FENCE_KEY).map_err(|cause| Fault::Clean(cause).into()).and_then(|mut fence| {
            transact(store, &mut fence, None, |tx, _| {
                towline_core::repair(tx, now(), &home.host, &home.machine, key)
            })
        });
    let repaired = repaired.inspect_err(|failure| tracing::error!("cannot repair {key}: {failure:?}"));
    let Ok((Some(cost), _)) = repaired else { return false };
    let kept = aside.map(|aside| format!("\nIt is kept as {}", aside.display())).unwrap_or_default();
    damage::tell(&home.path, &format!("The host's record {key} is damaged\n{cost}{kept}"), None);
    true
}

/// Runs `rules` and commits what they wrote. Their outputs can be had in no other way.
pub(super) fn transact<T>(
    store: &mut dyn Store,
    fence: &mut Fence,
    changes: Option<&mut Batch>,
    rules: impl FnOnce(&mut Tx, &mut Vec<Output>) -> Result<T>,
) -> Result<(T, Vec<Output>), Failure> {
    store.check()?;
    let (mut outputs, mut tx) = (Vec::new(), Tx::new(store));
    let ruled = catch_unwind(AssertUnwindSafe(|| rules(&mut tx, &mut outputs)));
    let damaged = tx.damaged_key();
    let ruled =
        ruled.unwrap_or_else(|panic| Err(bug("a rule", panic))).and_then(|value| Ok((value, tx.finish()?)));
    // A store that has gone away is no fault of any input or record.
    let (value, batch) = ruled
        .map_err(|cause| store.check().map_or_else(Failure::Store, |()| Failure::Rules(cause, damaged)))?;
    changes.into_iter().for_each(|changes| changes.extend(batch.clone()));
    let next = fence.after(&batch);
    catch_unwind(AssertUnwindSafe(|| store.commit(fence, batch))).unwrap_or_else(|panic| {
        let mut error = bug("the store", panic);
        error.data.effects_applied = None;
        Err(Fault::Broken(error))
    })?;
    *fence = next;
    Ok((value, outputs))
}

fn bug(place: &str, panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::new(Code::StoreFailed, format!("the host met a bug in {place}: {}", text.unwrap_or("a panic")))
}

#[cfg(test)]
mod tests {
    use towline_proto::store::Source;
    use towline_store::Embedded;

    use super::*;

    #[test]
    fn a_panic_or_a_failed_read_commits_and_releases_nothing() {
        let home = tempfile::tempdir().unwrap();
        let mut store = Embedded::open(home.path()).unwrap();
        type Mishap = fn(&mut Tx);
        let mishaps: [(Mishap, _); 2] = [
            (|_| panic!("rule 7 is wrong"), "rule 7 is wrong"),
            (|tx| _ = tx.get::<String>("number"), "cannot read number"),
        ];
        for (mishap, reason) in mishaps {
            let mut fence = Fence::read(&store, FENCE_KEY).unwrap();
            let ended = transact(&mut store, &mut fence, None, |tx, outputs| {
                tx.put("number".into(), &1);
                outputs.push(Output::Stop);
                mishap(tx);
                Ok(())
            });
            let Err(Failure::Rules(error, _)) = ended else { panic!("{ended:?}") };
            assert!(error.code == Code::StoreFailed && error.message.contains(reason), "{error}");
            assert_eq!(store.get("number").unwrap(), None);
        }
    }
}
