//! Repositories, and the commits that are to be brought to one.

use serde::{Deserialize, Serialize};
use towline_proto::calls::RepoDefaults;
use towline_proto::moving::ConversationSource;
use towline_proto::transfer::{RepoFolder, Work};
use towline_proto::{DispatchId, Error, LaunchId, MachineId, TaskId};

use crate::kv::Seq;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RepoRecord {
    pub(crate) seq: Seq,
    pub(crate) machine: MachineId,
    pub(crate) path: String,
    pub(crate) is_git: bool,
    pub(crate) origin: Option<String>,
    pub(crate) setup: Option<String>,
    /// By `repo add`, or by a transfer. Only such a one is taken for a repository on another machine.
    pub(crate) added: bool,
    /// Set if its machine was given it: the [`RepoRecord::kin`] of the checkout that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) given: Option<String>,
    /// As its machine was last told. That machine's own record decides.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) unconfined_checks: bool,
    #[serde(default)]
    pub(crate) defaults: RepoDefaults,
}

/// The worktree that a launch was to have made for it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LaunchWorktree {
    pub(crate) repo_id: String,
    pub(crate) is_child: bool,
    /// Set once its machine has made it.
    pub(crate) path: Option<String>,
    /// What it is then given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) labels: Option<Labels>,
}

/// A worktree that the host has made, labelled or started something in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KnownWorktree {
    pub(crate) repo_id: String,
    pub(crate) labels: Labels,
}

/// What callers have noted of a worktree.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Labels {
    pub(crate) display_name: Option<String>,
    pub(crate) comment: Option<String>,
    pub(crate) status: Option<String>,
    pub(crate) issue: Option<u64>,
    /// A worktree's id.
    pub(crate) parent: Option<String>,
}

/// One commit to bring.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TransferItem {
    /// What people call it.
    pub(crate) label: String,
    pub(crate) from: MachineId,
    pub(crate) depot: RepoFolder,
    /// None until the machine has said what a worker that never reported has in its folder.
    pub(crate) work: Option<Work>,
    /// Whose result it is.
    pub(crate) of: Option<(TaskId, DispatchId)>,
    /// Why it is not brought, or not merged.
    pub(crate) missed: Option<Error>,
    /// Nothing on record shows that it is of the repository that it goes to.
    #[serde(default)]
    pub(crate) is_doubtful: bool,
}

/// Where the commits go.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub(crate) machine: MachineId,
    /// A new checkout has no folder until its machine has made it.
    pub(crate) depot: RepoFolder,
    #[serde(rename = "gift")]
    pub(crate) new_checkout: Option<NewCheckout>,
}

/// A checkout for a machine that has none.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NewCheckout {
    pub(crate) name: String,
    pub(crate) kin: String,
    pub(crate) origin: Option<String>,
    pub(crate) setup: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BaseTransfer {
    pub(crate) launch: LaunchId,
    pub(crate) dispatch: DispatchId,
    #[serde(rename = "journey")]
    pub(crate) plan: TransferPlan,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BaseNotes {
    pub(crate) dispatch: DispatchId,
    pub(crate) text: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// One commit out of all. An item that cannot be brought fails the whole.
    Base,
    /// A branch for each that can be brought.
    Branches,
    /// Only the commits, with no ref. Any that cannot be brought fails the whole.
    Commits,
}

/// What a transfer sets out to do. How far it has got is not stored: the machines' answers show that.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TransferPlan {
    pub(crate) to: Destination,
    #[serde(rename = "legs")]
    pub(crate) items: Vec<TransferItem>,
    pub(crate) purpose: Purpose,
    /// Results that conflict are merged with markers, for a worker to resolve. Otherwise they fail it.
    #[serde(default)]
    pub(crate) keeps_conflicts: bool,
    /// Its one item is an earlier worker's part of the same task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) carries_on: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) copies: Option<CopyPlan>,
    /// Set for a task that is being moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) conversation: Option<ConversationPlan>,
}

impl TransferPlan {
    pub(crate) fn new(to: Destination, items: Vec<TransferItem>, purpose: Purpose) -> Self {
        Self {
            to,
            items,
            purpose,
            keeps_conflicts: false,
            carries_on: false,
            copies: None,
            conversation: None,
        }
    }
}

/// The files of `repo set --copy`, to be brought along with the commits.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CopyPlan {
    pub(crate) from: MachineId,
    pub(crate) depot: RepoFolder,
    pub(crate) patterns: Vec<String>,
    pub(crate) key: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConversationPlan {
    pub(crate) from: MachineId,
    pub(crate) source: ConversationSource,
    pub(crate) to: LaunchId,
}
