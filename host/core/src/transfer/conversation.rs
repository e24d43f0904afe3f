//! Bringing a moved task's conversation to its next launch. The host holds one chunk at a time, and only in memory.

use towline_proto::files::FileChunk;
use towline_proto::moving::{LARGEST_CONVERSATION, MoveAnswer, MoveQuery};
use towline_proto::transfer::CHUNK;

use crate::prelude::*;

/// A [`ConversationPlan`] that is under way.
#[derive(Clone)]
pub(crate) struct ConversationCopy {
    plan: ConversationPlan,
    offset: u64,
    /// Read, and still to be written.
    chunk: Option<FileChunk>,
}

impl ConversationCopy {
    pub(crate) fn new(plan: ConversationPlan) -> Self {
        Self { plan, offset: 0, chunk: None }
    }

    pub(crate) fn restart(&mut self) {
        (self.offset, self.chunk) = (0, None);
    }

    /// None while the next question is for the receiver.
    pub(crate) fn sender(&self) -> Option<&MachineId> {
        self.chunk.is_none().then_some(&self.plan.from)
    }

    pub(crate) fn question(&self) -> MoveQuery {
        match self.chunk.clone() {
            None => MoveQuery::Read { source: self.plan.source.clone(), offset: self.offset },
            Some(chunk) => MoveQuery::Write { launch: self.plan.to.clone(), offset: self.offset, chunk },
        }
    }

    /// Whether all of it has arrived. None if the answer does not fit the question.
    pub(crate) fn hear(&mut self, answer: MoveAnswer) -> Option<bool> {
        match (self.chunk.take(), answer) {
            (None, MoveAnswer::Chunk { chunk }) => {
                let fits =
                    if chunk.is_last { chunk.bytes.len() <= CHUNK } else { chunk.bytes.len() == CHUNK };
                self.chunk = Some(FileChunk { is_executable: false, ..chunk });
                (fits && self.offset <= LARGEST_CONVERSATION).then_some(false)
            }
            (Some(written), MoveAnswer::Done) => {
                self.offset += written.bytes.len() as u64;
                Some(written.is_last)
            }
            _ => None,
        }
    }
}
