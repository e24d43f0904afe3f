//! Carrying out the host's orders.

use towline_proto::Result;
use towline_proto::work::Order;

use super::ledger::Delivery;
use super::state::Launches;
use super::supervisor::random_hex;
use crate::environments;
use crate::process::Decision;

impl Launches {
    /// Returns once the order will be carried out even if the relay is killed. Called in order,
    /// so it never waits on a process.
    pub(crate) async fn obey(&self, order: Order) -> Result<()> {
        match order {
            Order::Environment { id, keep } => environments::settle(&self.0.planner.home.path, &id, keep),
            Order::Start(launch) => self.start(*launch).await,
            Order::Assign { actor, assignment, inject } => self.assign(actor, assignment, inject).await,
            Order::Turn { launch, text, is_urgent } => {
                let turn = Delivery::Turn { key: random_hex()?, text, is_urgent };
                self.change(launch, |record| record.deliveries.push_back(turn)).await
            }
            Order::Mail { launch, delivery, text, is_urgent } => {
                self.change(launch, move |record| {
                    record.deliveries.push_back(Delivery::Mail { delivery, text, is_urgent })
                })
                .await
            }
            Order::Decide { launch, approval, allow, reason } => {
                self.change(launch, move |record| {
                    record.decisions.push_back(Decision { approval, allow, reason, answers: Vec::new() })
                })
                .await
            }
            Order::Answer { launch, approval, answers } => {
                let decision = Decision { approval, allow: false, reason: None, answers };
                self.change(launch, |record| record.decisions.push_back(decision)).await
            }
            Order::Confirm { launch, mail } => {
                self.change(launch, |record| record.deliveries.push_back(Delivery::Confirm { mail })).await
            }
            Order::Control { launch, control } => {
                let control = Delivery::Control { key: random_hex()?, control };
                self.change(launch, |record| {
                    record.is_controlled = true;
                    record.deliveries.push_back(control);
                })
                .await
            }
            Order::Proceed { launch, arrival, brief } => self.proceed(launch, arrival, brief).await,
            Order::Stop { launch } => self.stop(launch).await,
            Order::DeleteSecrets { launch } => self.delete_secrets(launch).await,
            Order::Forget { launch } => self.forget(launch).await,
            Order::Wake { actor, command } => {
                let launches = self.clone();
                tokio::spawn(async move {
                    match launches.0.planner.wake(&actor, &command).await {
                        Ok(status) if status.success() => {}
                        Ok(status) => tracing::warn!("the wake command of {actor:?} ended with {status}"),
                        Err(error) => tracing::warn!("the wake command of {actor:?} did not run: {error}"),
                    }
                });
                Ok(())
            }
        }
    }
}
