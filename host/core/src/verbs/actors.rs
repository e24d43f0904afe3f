use crate::auth::{Caller, access, agents};
use crate::calls::Rule;
use crate::mail::recipients;
use crate::prelude::*;
use crate::records::events;

fn view(actor: ActorRecord) -> ActorInfo {
    ActorInfo {
        address: actor.address(),
        kind: actor.actor.kind(),
        machine: actor.machine_name,
        wake: actor.wake,
        created_at: actor.created_at,
    }
}

impl Rule for Whoami {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<WhoamiReply> {
        Ok(WhoamiReply {
            address: caller.address.clone(),
            kind: caller.record(cx)?.actor.kind(),
            machine: caller.machine.name.clone(),
            run_id: recipients::senders_run(cx, caller, None)?.map(|run| run.id),
            dispatch_id: caller.dispatch(cx)?.map(|dispatch| dispatch.id),
        })
    }
}

impl Rule for ActorAdd {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ActorReply> {
        let fresh = ActorRecord::new(Actor::Name(self.name.clone()), &caller.machine, cx.now);
        let mut actor = ACTORS.get(cx.tx, &fresh.id)?.unwrap_or(fresh);
        if let Some(command) = &self.wake {
            agents::require_unrestricted(cx, caller, "set --wake")?;
            limits::check("the wake command", command, 16 * limits::SUBJECT)?;
            actor.wake = Some(command.clone()).filter(|command| !command.is_empty());
        }
        actor.save(cx)?;
        events::log(cx, caller, EventKind::ActorAdded, None, json!({"address": actor.address()}))?;
        Ok(ActorReply { actor: view(actor) })
    }
}

impl Rule for ActorList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ActorListReply> {
        let ranges: Vec<_> = ActorKind::ALL.iter().map(|kind| ACTORS_BY_KIND.within(*kind)).collect();
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = Range::merged_page(&ranges, cx.tx, paging, |id| match ACTORS.get(cx.tx, &id)? {
            Some(actor) if access::drives(cx, caller, &actor)? => Ok(Some(view(actor))),
            _ => Ok(None),
        })?;
        Ok(ActorListReply { next_cursor: page.next_cursor(), actors: page.items })
    }
}
