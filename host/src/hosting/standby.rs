//! Watching the database until this machine may be the host.

use std::time::{Duration, Instant};

use towline_core::Tx;
use towline_proto::{Code, Error, Result};
use towline_relay::{Home, Relay};
use towline_store::{Candidate, Head, LAPSE, Postgres};

use super::{Role, database};
use crate::engine::blocking;

const LOOK: Duration = Duration::from_millis(250);

/// Lasts as long as one connection, so that after the database was away its last host has time to come back.
struct Watch {
    candidate: Candidate,
    head: Head,
    /// Since when the head has been seen not to change.
    since: Instant,
}

enum Sight {
    Waiting(Box<Watch>),
    Taken(Box<Postgres>),
    /// Another machine was quicker.
    Lost,
}

/// A machine that the database names takes it at once, unless it `gives_way`: it has just failed to serve, or has
/// been pushed out under its own name by a copy of its home.
pub(crate) async fn take_over(role: &Role, relay: &Relay, mut gives_way: bool) -> Postgres {
    let (mut watch, mut last_error) = (None, None);
    loop {
        let (home, earlier) = (role.home.clone(), watch.take());
        match blocking(move || look(&home, earlier, gives_way)).await {
            Ok(Sight::Taken(store)) => return *store,
            Ok(Sight::Waiting(now)) => {
                gives_way &= now.head.holder == role.home.machine;
                (watch, last_error) = (Some(now), None);
            }
            Ok(Sight::Lost) => {}
            Err(cause) => {
                if last_error.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::warn!("{cause}");
                }
                relay.explain_outage(&as_outage(cause));
                tokio::time::sleep(LOOK).await;
            }
        }
        tokio::time::sleep(LOOK).await;
    }
}

/// Commands that wait go on waiting through this.
pub(crate) fn as_outage(cause: Error) -> Error {
    let mut error =
        Error::new(Code::LinkDown, format!("the host is waiting for its store: {}", cause.message));
    error.data.next_steps = cause.data.next_steps;
    error.next("It goes on by itself once that is mended")
}

fn look(home: &Home, earlier: Option<Box<Watch>>, gives_way: bool) -> Result<Sight> {
    let mut watch = match earlier {
        Some(watch) => watch,
        None => {
            let mut candidate = database::connect(home, &database::url(home)?)?;
            Box::new(Watch { head: candidate.look()?, since: Instant::now(), candidate })
        }
    };
    let (asked, head) = (Instant::now(), watch.candidate.look()?);
    if head != watch.head {
        (watch.head, watch.since) = (head, Instant::now());
    }
    let silence = asked.saturating_duration_since(watch.since);
    let is_due = if watch.head.holder == home.machine {
        !gives_way || silence >= 2 * LAPSE
    } else {
        silence >= LAPSE && watch.head.is_whole && {
            // It may have been out of touch when it ceased to be a standby.
            watch.since = Instant::now();
            towline_core::is_standby(&Tx::new(&watch.candidate.records()), &home.machine)?
        }
    };
    if !is_due {
        return Ok(Sight::Waiting(watch));
    }
    Ok(watch.candidate.take(&watch.head)?.map_or(Sight::Lost, |store| Sight::Taken(store.into())))
}
