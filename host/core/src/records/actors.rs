//! Chats, terminals and names.

use crate::prelude::*;

impl ActorRecord {
    pub(crate) fn save(&mut self, cx: &mut Cx) -> Result<()> {
        if !self.is_saved() {
            self.seq = cx.next_seq()?;
            ACTORS_BY_KIND.put(cx.tx, In(self.actor.kind(), self.seq), &self.id);
            if let Actor::Name(name) = &self.actor {
                ACTORS_BY_NAME.put(cx.tx, In(name, &self.machine), &self.id);
            }
        }
        ACTORS.put(cx.tx, &self.id, self);
        cx.changed(&self.id);
        Ok(())
    }
}

/// A chat or a terminal, whose id is the same on every machine.
pub(crate) fn launched(cx: &Cx, actor: &Actor) -> Result<Option<ActorRecord>> {
    ACTORS.get(cx.tx, ActorId::new(actor, &MachineId::default()))
}

/// Those with this name, on any machine.
pub(crate) fn named(cx: &Cx, name: &Name) -> Result<Vec<ActorRecord>> {
    ACTORS.listed(cx.tx, ACTORS_BY_NAME.within(name))
}

pub(crate) fn set_conversation(cx: &mut Cx, id: &ActorId, conversation: &str) -> Result<()> {
    let Some(mut actor) = ACTORS.get(cx.tx, id)? else { return Ok(()) };
    ACTORS_BY_CONVERSATION.put(cx.tx, In(&actor.machine, digest(&[conversation])), id);
    actor.conversation = Some(conversation.to_owned());
    actor.save(cx)
}

pub(crate) fn with_conversation(
    cx: &Cx,
    machine: &MachineId,
    conversation: &str,
) -> Result<Option<ActorRecord>> {
    let id = ACTORS_BY_CONVERSATION.get(cx.tx, In(machine, digest(&[conversation])))?;
    ACTORS.find(cx.tx, id)
}
