//! A running task on its way to another machine, as the host asks the two of them about it. Its commits travel as
//! any others do. No path of a conversation is ever sent: each machine finds its own, from the conversation's id.

use serde::{Deserialize, Serialize};

use crate::LaunchId;
use crate::files::FileChunk;
use crate::git::AddRules;
use crate::records::LeftOut;
use crate::transfer::RepoFolder;

pub const LARGEST_CONVERSATION: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MoveQuery {
    /// [`MoveAnswer::Done`], from a relay that can take a task in.
    CanArrive,
    /// [`MoveAnswer::Departure`], while the launch still runs in `depot`.
    CanLeave { source: ConversationSource, depot: RepoFolder },
    /// [`MoveAnswer::Chunk`], once the launch has ended.
    Read { source: ConversationSource, offset: u64 },
    /// [`MoveAnswer::Done`]. Only a launch that has [`moved`](crate::work::Launch::moved), and has yet to start, takes it.
    Write { launch: LaunchId, offset: u64, chunk: FileChunk },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversationSource {
    pub launch: LaunchId,
    /// Set if the agent's own file travels. Otherwise the end of the launch's transcript does.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MoveAnswer {
    Done,
    Departure(Departure),
    Chunk { chunk: FileChunk },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    /// The worker's files that no commit can hold.
    pub left_out: Vec<LeftOut>,
    /// Those that its results are held to.
    pub rules: Option<AddRules>,
    /// The machine's own config names the agent's permission profile.
    pub sets_permissions: bool,
}
