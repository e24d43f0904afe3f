//! Takes each of the core's notifications to its target. No error or log line here holds a URL or a token.

mod command;
mod web;

use std::time::Duration;

use tokio::time::timeout;
use towline_core::{Input, NotifyFailure};
use towline_proto::alerts::{Notification, Target, TargetKind};
use towline_relay::Home;

pub(crate) use self::web::SECRET_FILE;
use crate::engine::Engine;

const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) async fn send(home: Home, engine: Engine, target: Target, notification: Notification) {
    let sending = async {
        match target.kind {
            TargetKind::Command => {
                command::run(&target.command, &notification).await.map_err(NotifyFailure::from)
            }
            _ => web::post(&home, &target, &notification).await,
        }
    };
    let late = |_| Err(format!("it did not answer within {} s", PATIENCE.as_secs()).into());
    let outcome = timeout(PATIENCE, engine.while_host(sending)).await.unwrap_or_else(late);
    if let Err(NotifyFailure { message, .. }) = &outcome {
        tracing::warn!("an alert to {} was not sent: {message}", target.kind);
    }
    engine.submit(Input::Notified { id: notification.id, outcome });
}

/// Whether this machine could send to a target. Nothing is sent.
pub(crate) async fn examine(target: &Target) -> Result<(), String> {
    match target.command.first() {
        Some(program) => {
            which::which(program).map(drop).map_err(|_| format!("there is no program {program}"))
        }
        None => {
            timeout(PATIENCE, web::examine(target)).await.unwrap_or_else(|_| Err("it did not answer".into()))
        }
    }
}
