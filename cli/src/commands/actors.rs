use crate::prelude::*;
use crate::verb::Ids;

impl Verb for Whoami {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.address]));

    fn render(&self, reply: &WhoamiReply, page: &mut Page) {
        page.line(format!("{}  a {} on {}", reply.address, reply.kind, reply.machine));
        page.fields([("Run", or_blank(&reply.run_id)), ("Dispatch", or_blank(&reply.dispatch_id))]);
    }
}

impl Verb for ActorAdd {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.actor.address]));

    fn render(&self, ActorReply { actor }: &ActorReply, page: &mut Page) {
        page.line(format!("{} has a mailbox", actor.address));
        page.fields([("Wake", or_blank(&actor.wake))]);
        page.line(format!("Read it: towline check --from {}", self.name));
    }
}

impl Verb for ActorList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.actors.iter().map(|actor| &actor.address)));

    fn render(&self, reply: &ActorListReply, page: &mut Page) {
        let rows = reply.actors.iter().map(|actor| {
            [
                actor.address.clone(),
                actor.kind.to_string(),
                actor.machine.to_string(),
                gist(&or_blank(&actor.wake)),
            ]
        });
        let none = "No actors. Add a name: towline actor add NAME";
        page.table(["ADDRESS", "KIND", "MACHINE", "WAKE"], rows, none);
        page.more(&reply.next_cursor);
    }
}
