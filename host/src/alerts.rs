//! Takes each of the core's notifications to its target. No error or log line here holds a URL or a token.

mod command;
mod web;

use std::time::Duration;

use tokio::time::timeout;
use towline_core::{Input, NotifyFailure};
use towline_proto::alerts::{Notification, Target, TargetKind};
use towline_relay::Home;

use crate::engine::Engine;

const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn begin(home: Home, engine: Engine, target: Target, notification: Notification) {
    tokio::spawn(async move {
        let sending = async {
            match target.kind {
                TargetKind::Command => {
                    command::run(&target.command, &notification).await.map_err(NotifyFailure::from)
                }
                _ => web::post(&home, &target, &notification).await,
            }
        };
        let late = |_| Err(format!("it did not answer within {} s", PATIENCE.as_secs()).into());
        let outcome = timeout(PATIENCE, sending).await.unwrap_or_else(late);
        if let Err(NotifyFailure { message, .. }) = &outcome {
            tracing::warn!("an alert to {} was not sent: {message}", target.kind);
        }
        engine.submit(Input::Notified { id: notification.id, outcome });
    });
}
