//! `host backup` and `host verify`, which read the whole store and so are done elsewhere.

use serde::de::DeserializeOwned;
use serde_json::json;
use towline_proto::calls::*;
use towline_proto::{Error, MachineKind, Result};

use crate::caller::Caller;
use crate::io::Chore;
use crate::rule::{Awaiting, Flow, News, Step};
use crate::scope::Cx;
use crate::{access, events};

fn step<R: DeserializeOwned>(news: News, chore: Chore) -> Result<Step<R>> {
    match news {
        News::Chored(result) => {
            serde_json::from_value(result?).map(Step::Done).map_err(Error::io("the chore's result"))
        }
        _ => Ok(Step::Later { memo: String::new(), awaiting: Awaiting::Chore(chore) }),
    }
}

impl Flow for HostBackup {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<BackupReply>> {
        access::require_admin(caller, "back the host up")?;
        if caller.machine.kind != MachineKind::Host {
            return Err(Error::forbidden(
                "a backup holds the host's keys, so it is made only on the host's machine",
            ));
        }
        self.resume(cx, caller, "", News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<BackupReply>> {
        step(news, Chore::Backup { file: self.file.clone() })?.map(|reply: BackupReply| {
            events::log(cx, caller, "backup_written", None, json!({"sha256": reply.sha256})).map(|()| reply)
        })
    }
}

impl Flow for HostVerify {
    fn start(&self, _: &mut Cx, caller: &Caller) -> Result<Step<VerifyReply>> {
        access::require_admin(caller, "verify the store")?;
        step(News::Changed, Chore::Verify)
    }

    fn resume(&self, _: &mut Cx, _: &Caller, _: &str, news: News) -> Result<Step<VerifyReply>> {
        step(news, Chore::Verify)
    }
}
