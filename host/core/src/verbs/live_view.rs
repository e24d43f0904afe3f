//! What a live view needs beside the listings: word of a change, and a chat's visuals.

use towline_proto::calls::*;
use towline_proto::work::{Answer, Query};
use towline_proto::{ActorKind, Result};

use super::processes::{FOLLOW_MS, Process};
use crate::auth::caller::Caller;
use crate::calls::rule::{Flow, Step, Wakeup};
use crate::context::{ANYTHING, Cx};
use crate::model::{Progress, digest};

impl Flow for Changes {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<ChangesReply>> {
        self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Result<Step<ChangesReply>> {
        // The count starts again with each host, and the seed tells one from the next.
        let cursor = digest(&["changes", &hex::encode(cx.host.setup.seed), &cx.host.changes.to_string()]);
        if self.cursor.as_ref() == Some(&cursor) && !wakeup.is_timeout() {
            return Ok(Step::watch(ANYTHING, FOLLOW_MS));
        }
        Ok(Step::Done(ChangesReply { cursor }))
    }
}

impl Flow for ChatVisual {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<ChatVisualReply>> {
        let Process { actor, launch } = Process::at(cx, caller, &self.id, ActorKind::Chat)?;
        Self::check_name(&self.file)?;
        let chat = actor.address().trim_start_matches("session:").into();
        Ok(Step::ask(launch.machine, Query::Visual { chat, file: self.file.clone() }))
    }

    fn resume(&self, _: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Result<Step<ChatVisualReply>> {
        let html =
            wakeup.answer(|answer| if let Answer::Visual { html } = answer { Some(html) } else { None })?;
        towline_proto::limits::check("the visual", &html, towline_proto::limits::VISUAL)?;
        Ok(Step::Done(ChatVisualReply { html }))
    }
}
