//! A machine that nobody dials keeps itself linked: a joined one, or a first host that has handed the role on.
//!
//! As on the host, nothing waits on a connection that may be black-holed: a silent link is kept while
//! a new one is dialled, and a hanging attempt while the next one starts.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::atomic::Ordering;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use towline_proto::MachineKind;
use towline_proto::link::{AdmissionRequest, Backoff};

use super::boundary::OWN_DIAL;
use super::link;
use super::state::Daemon;
use crate::launch;
use crate::prelude::*;
use crate::team::{self, Key, Membership};
use crate::wire::Stream;

/// One attempt at one place where the host may be.
pub type Dial = Pin<Box<dyn Future<Output = Result<Box<dyn Stream>>> + Send>>;

pub(super) async fn keep_joined(daemon: Arc<Daemon>, membership: Membership, key: Key) {
    let dials = || {
        let others = Membership::open(&daemon.home.path).map(|now| now.other_addresses).unwrap_or_default();
        let dial = |address: String| -> Dial {
            let (host_key, key, accepts_work) =
                (membership.host_key.clone(), key.clone(), membership.accepts_work);
            let request = AdmissionRequest { join: None, accepts_work, queued: daemon.status().queued };
            Box::pin(async move { Ok(team::ask_admission(&address, &host_key, &key, &request).await?.1) })
        };
        [membership.address.clone()].into_iter().chain(others).map(dial).collect()
    };
    keep_linked(&daemon, dials).await;
}

pub(super) async fn keep_linked(daemon: &Arc<Daemon>, mut dials: impl FnMut() -> Vec<Dial>) {
    let (mut pace, mut in_touch) = (Backoff::default(), daemon.in_touch.subscribe());
    loop {
        let stream = tokio::select! {
            biased;
            _ = in_touch.wait_for(|in_touch| *in_touch) => None,
            stream = dial(daemon, &mut dials, &mut pace) => Some(stream),
        };
        if let Some(stream) = stream {
            daemon.barred.store(false, Ordering::Relaxed);
            daemon.in_touch.send_replace(true);
            link::replace(daemon, stream);
        }
        let linked = Instant::now();
        let _ = in_touch.wait_for(|in_touch| !in_touch).await;
        sleep(pace.after_loss(linked.elapsed())).await;
    }
}

/// Tries for ever.
async fn dial(daemon: &Daemon, dials: &mut impl FnMut() -> Vec<Dial>, pace: &mut Backoff) -> Box<dyn Stream> {
    let began = Instant::now();
    let (mut attempts, mut next, mut logged) = (JoinSet::new(), began, BTreeSet::new());
    loop {
        tokio::select! {
            () = sleep_until(next) => {
                dials().into_iter().for_each(|dial| _ = attempts.spawn(dial));
                next = Instant::now() + Backoff::overlap(began.elapsed());
            }
            Some(Ok(attempt)) = attempts.join_next() => match attempt {
                Ok(stream) => return stream,
                Err(error) => {
                    if attempts.is_empty() {
                        next = Instant::now() + pace.after_failure(began.elapsed());
                    }
                    if logged.len() < 64 && logged.insert(error.message.clone()) {
                        tracing::warn!("cannot link: {:?}", error.message);
                    }
                    let is_refusal = !matches!(error.code, Code::LinkDown | Code::OperationUnknown);
                    let is_hopeless = attempts.is_empty() || began.elapsed() > OWN_DIAL;
                    if is_refusal || (is_hopeless && daemon.home.is_first_host()) {
                        tell_callers(daemon, &error);
                    }
                }
            },
        }
    }
}

/// It takes the place of a bare `link_down` in what callers are told.
pub(super) fn tell_callers(daemon: &Daemon, error: &Error) {
    // Only a revocation is final. After any other refusal, what is queued may yet be applied.
    let is_revoked = error.code == Code::Forbidden && daemon.home.kind == MachineKind::Team;
    if !daemon.barred.swap(is_revoked, Ordering::Relaxed) && is_revoked {
        launch::delete_all_secrets(&daemon.home.path);
    }
    daemon.uplink.unlinked(daemon.uplink.next_link(), Some(error.clone()));
    daemon.greeted.send_replace(true);
}
