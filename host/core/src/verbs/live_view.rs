//! What a live view needs beside the listings: word of a change, and a chat's visuals.

use towline_proto::work::{Answer, Query};

use super::processes::{FOLLOW_MS, Process};
use crate::auth::Caller;
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::prelude::*;

impl Flow for Changes {
    fn resume(&self, cx: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        // The count starts again with each host, and the seed tells one from the next.
        let cursor = digest(&["changes", &hex::encode(cx.host.setup.seed), &cx.host.changes.to_string()]);
        if self.cursor.as_ref() == Some(&cursor) && !wakeup.is_timeout() {
            return Ok(Step::watch(ANYTHING, FOLLOW_MS));
        }
        Ok(Step::Done(ChangesReply { cursor }))
    }
}

impl Flow for ChatVisual {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let Process { actor, launch } = Process::at(cx, caller, &self.id, ActorKind::Chat)?;
        Self::check_name(&self.file)?;
        let chat = actor.address().trim_start_matches("session:").into();
        Ok(Step::ask(launch.machine, Query::Visual { chat, file: self.file.clone() }))
    }

    fn resume(&self, _: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let html =
            wakeup.answer(|answer| if let Answer::Visual { html } = answer { Some(html) } else { None })?;
        limits::check("the visual", &html, limits::VISUAL)?;
        Ok(Step::Done(ChatVisualReply { html }))
    }
}
