//! `move`.

use crate::prelude::*;

impl Verb for MoveTask {
    const IS_ATTENDED: bool = true;

    fn render(&self, reply: &MoveReply, page: &mut Page) {
        let name = &reply.task.name;
        page.line(match reply.is_moving {
            true => format!("The time ran out, and the move of {name} goes on"),
            false => format!("{name} is on {}", reply.machine),
        });
        page.block(&or_blank(&reply.detail));
        page.suggest(&reply.next);
    }

    fn succeeded(reply: &MoveReply) -> bool {
        !reply.is_moving
    }
}
