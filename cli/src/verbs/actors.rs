use towline_proto::calls::*;

use super::{Verb, ids, or_blank};
use crate::commands::Topic;
use crate::output::{Page, gist};

impl Verb for Whoami {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, reply: &WhoamiReply, page: &mut Page) {
        page.line(format!("{}  a {} on {}", reply.address, reply.kind, reply.machine));
        page.fields([("Run", or_blank(&reply.run_id)), ("Dispatch", or_blank(&reply.dispatch_id))]);
    }

    fn ids(reply: &WhoamiReply) -> Option<Vec<String>> {
        ids([&reply.address])
    }
}

impl Verb for ActorAdd {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, ActorReply { actor }: &ActorReply, page: &mut Page) {
        page.line(format!("{} has a mailbox", actor.address));
        page.fields([("Wake", or_blank(&actor.wake))]);
        page.line(format!("Read it: towline check --from {}", self.name));
    }

    fn ids(reply: &ActorReply) -> Option<Vec<String>> {
        ids([&reply.actor.address])
    }
}

impl Verb for ActorList {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, reply: &ActorListReply, page: &mut Page) {
        let rows = reply.actors.iter().map(|actor| {
            [
                actor.address.clone(),
                actor.kind.to_string(),
                actor.machine.to_string(),
                gist(&or_blank(&actor.wake)),
            ]
        });
        page.table(
            ["ADDRESS", "KIND", "MACHINE", "WAKE"],
            rows,
            "No actors. Add a name: towline actor add NAME",
        );
        page.more(&reply.next_cursor);
    }

    fn ids(reply: &ActorListReply) -> Option<Vec<String>> {
        ids(reply.actors.iter().map(|actor| &actor.address))
    }
}
