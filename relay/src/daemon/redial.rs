//! A joined machine keeps itself linked, since its host cannot dial through a NAT.
//!
//! As on the host, nothing waits on a connection that may be black-holed: a silent link is kept while
//! a new one is dialled, and a hanging attempt while the next one starts.

use std::sync::atomic::Ordering;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use towline_proto::link::{AdmissionRequest, Backoff};

use super::link;
use super::state::Daemon;
use crate::launch;
use crate::prelude::*;
use crate::team::{self, Key, Membership};
use crate::wire::Stream;

pub(super) async fn keep_linked(daemon: Arc<Daemon>, membership: Membership, key: Key) {
    let (mut pace, mut in_touch) = (Backoff::default(), daemon.in_touch.subscribe());
    loop {
        let stream = tokio::select! {
            stream = dial(&daemon, &membership, &key, &mut pace) => Some(stream),
            _ = in_touch.wait_for(|in_touch| *in_touch) => None,
        };
        if let Some(stream) = stream {
            daemon.barred.store(false, Ordering::Relaxed);
            daemon.in_touch.send_replace(true);
            link::replace(&daemon, stream);
        }
        let linked = Instant::now();
        let _ = in_touch.wait_for(|in_touch| !in_touch).await;
        sleep(pace.after_loss(linked.elapsed())).await;
    }
}

/// Tries for ever.
async fn dial(daemon: &Daemon, membership: &Membership, key: &Key, pace: &mut Backoff) -> Box<dyn Stream> {
    let began = Instant::now();
    let (mut attempts, mut next, mut last_error) = (JoinSet::new(), began, None);
    loop {
        tokio::select! {
            () = sleep_until(next) => {
                let Membership { address, host_key, accepts_work, .. } = membership.clone();
                let (key, request) = (key.clone(), AdmissionRequest { join: None, accepts_work, queued: daemon.status().queued });
                attempts.spawn(async move { team::ask_admission(&address, &host_key, &key, &request).await });
                next = Instant::now() + Backoff::overlap(began.elapsed());
            }
            Some(Ok(attempt)) = attempts.join_next() => match attempt {
                Ok((_, stream)) => return stream,
                Err(error) => {
                    if attempts.is_empty() {
                        next = Instant::now() + pace.after_failure(began.elapsed());
                    }
                    if last_error.as_ref() != Some(&error) {
                        tracing::warn!("cannot link: {:?}", error.message);
                        tell_callers(daemon, &error);
                        last_error = Some(error);
                    }
                }
            },
        }
    }
}

/// A refusal takes the place of `link_down` in what callers are told.
fn tell_callers(daemon: &Daemon, error: &Error) {
    if matches!(error.code, Code::LinkDown | Code::OperationUnknown) {
        return;
    }
    // Only a revocation is final. After any other refusal, what is queued may yet be applied.
    daemon.barred.store(error.code == Code::Forbidden, Ordering::Relaxed);
    if error.code == Code::Forbidden {
        launch::delete_all_secrets(&daemon.home.path);
    }
    daemon.uplink.unlinked(daemon.uplink.next_link(), Some(error.clone()));
    daemon.greeted.send_replace(true);
}
