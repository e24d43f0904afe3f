//! Carrying out the host's orders: in order, and once.

use tokio::sync::mpsc;
use towline_proto::LaunchId;
use towline_proto::codec::Json;
use towline_proto::link::Up;
use towline_proto::work::{Event, Order};

use super::state::{Daemon, Numbered};
use crate::prelude::*;

const DISK_RETRY: Duration = Duration::from_secs(1);

pub(super) async fn obey_all(daemon: Arc<Daemon>, mut orders: mpsc::UnboundedReceiver<Numbered>) {
    while let Some(Numbered { link, seq, order }) = orders.recv().await {
        if seq > daemon.marks.get().order_mark {
            let parsed = order.parse();
            // These have no key that a repeat could be known by, so a crash loses rather than doubles them.
            if matches!(parsed, Ok(Order::Turn { .. })) {
                save_mark(&daemon, seq).await;
            }
            let obeyed = match parsed {
                Ok(order) => obey(&daemon, order).await,
                Err(unreadable) => Err(unreadable),
            };
            if let Err(cause) = obeyed {
                give_up(&daemon, seq, &order, cause).await;
            }
            save_mark(&daemon, seq).await;
        }
        daemon.uplink.send(link, Up::Applied { mark: daemon.marks.get().order_mark });
    }
}

async fn save_mark(daemon: &Daemon, seq: u64) {
    while let Err(cause) = daemon.marks.save(move |marks| marks.order_mark = seq).await {
        tracing::error!("orders wait: {cause}");
        tokio::time::sleep(DISK_RETRY).await;
    }
}

/// The host never gives an order twice, so one that cannot be recorded waits for a full disk to clear.
/// Two do not hold up those behind them: a start, whose failure is told, and the removal of old files.
async fn obey(daemon: &Daemon, mut order: Order) -> Result<(), Error> {
    if let Some(consent) = &daemon.consent {
        order = consent.judge_order(order, &|actor| daemon.launch_of(actor))?;
    }
    let may_fail = matches!(order, Order::Start(_) | Order::Forget { .. });
    loop {
        match daemon.launches.obey(order.clone()).await {
            Err(cause) if cause.code == Code::IoFailed && !may_fail => {
                tracing::error!("orders wait: {cause}");
                tokio::time::sleep(DISK_RETRY).await;
            }
            result => return result,
        }
    }
}

/// The host hears of a start that will never happen, even one that only a newer version can read.
async fn give_up(daemon: &Daemon, seq: u64, order: &Json<Order>, cause: Error) {
    #[derive(Deserialize)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Outline {
        Start { id: LaunchId },
    }

    // The cause of an unreadable order may quote it, and orders hold `--env` values.
    tracing::error!(seq, code = %cause.code, "an order was not carried out");
    if let Ok(Outline::Start { id }) = serde_json::from_str(order.as_str()) {
        daemon.record(&Event::StartFailed { launch: id, stage: "spawn".into(), error: cause.message }).await;
    }
}
