//! `host backup` and `host verify`, which read the whole store and so are done elsewhere.

use serde::de::DeserializeOwned;

use crate::auth::{Caller, access};
use crate::calls::{Awaiting, Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::events;

fn step<R: DeserializeOwned>(wakeup: Wakeup, job: SnapshotJob) -> Result<Step<R>> {
    match wakeup {
        Wakeup::JobDone(result) => {
            serde_json::from_value(result?).map(Step::Done).map_err(Error::io("the job's result"))
        }
        _ => Ok(Step::Later { progress: Progress::Begun, awaiting: Awaiting::Job(job) }),
    }
}

impl Flow for HostBackup {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        access::require_admin(caller, "back the host up")?;
        if caller.machine.id != cx.host.setup.machine {
            return Err(Error::forbidden(
                "a backup holds the host's keys, so it is made only on the host's machine",
            )
            .next(format!("Run it on {}", crate::records::machines::host(cx)?.name)));
        }
        self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        step(wakeup, SnapshotJob::Backup { file: self.file.clone() })?.map(|reply: BackupReply| {
            events::log(cx, caller, EventKind::BackupWritten, None, json!({"sha256": reply.sha256}))
                .map(|()| reply)
        })
    }
}

impl Flow for HostVerify {
    fn start(&self, _: &mut Cx, caller: &Caller) -> Next<Self> {
        access::require_admin(caller, "verify the store")?;
        step(Wakeup::Changed, SnapshotJob::Verify)
    }

    fn resume(&self, _: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        step(wakeup, SnapshotJob::Verify)
    }
}
