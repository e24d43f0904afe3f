//! What is kept of a call: its receipt, and how far it has come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_proto::calls::{CleanReply, TestedTarget, Warning};
use towline_proto::git::{Checkout, NewWorktree};
use towline_proto::landing::Cleanup;
use towline_proto::{DispatchId, Error, LaunchId, MachineId, MessageId, Result, RunId, TaskId, Time};

use super::actor::ActorId;
use crate::kv::Seq;

/// A pending receipt stores it as text, for a retry to go on from. Where a retry can as well begin again, the
/// text is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum Progress {
    #[default]
    Begun,
    /// It waits to learn where its process is to run.
    Placing,
    Launch(LaunchId),
    Dispatch(DispatchId),
    /// With the number of the order that hands the dispatch over.
    Assigned(DispatchId, u64),
    /// The machine that is being dialled or asked.
    Machine(MachineId),
    /// A comment on its way to GitHub.
    Post(Seq),
    /// A worktree is being made in the repository with this id.
    Making(MachineId, String),
    /// A transfer by its name, and the worktree that is to be made from it.
    Transfer(String, Option<Box<NewWorktree>>),
    Locating(Checkouts),
    /// GitHub is being asked about a pull request for this run.
    Probe(u64, RunId),
    /// How far a follower has looked, so that no event is judged twice for it.
    Following(Seq),
    /// When a wait for mail began and in which run, so that losing that to a takeover is not silent.
    Checking(Seq, Option<RunId>),
    Question(MessageId),
    /// A steer, whose receipt is awaited.
    Sent(MessageId),
    /// The alerts of `notify test`, by their ids.
    Testing(Vec<(String, TestedTarget)>),
    /// `machine doctor` has asked about agents too, or a machine is being asked whether it can be the host.
    Examining,
    /// A new standby is being told so, and these were its checks.
    Announcing(Vec<towline_proto::records::Check>),
    /// The machine that `do` is to use is being asked which agents it has.
    Choosing(Box<Checkout>),
    /// A task is being started, and this is what its caller is to hear besides.
    Starting(TaskId, Vec<Warning>),
    /// The tasks that are waited for.
    Tasks(Vec<TaskId>),
    Cleaning(Box<Cleaning>),
    Listing(Box<TerminalPage>),
    /// The terminals of a worktree, which have been told to stop.
    Closing(Vec<LaunchId>),
}

/// Terminals whose machines are being asked, one by one, for the time of their last output.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TerminalPage {
    pub(crate) launches: Vec<(LaunchId, MachineId)>,
    pub(crate) next_cursor: Option<String>,
    /// The last one has yet to answer.
    pub(crate) asked: Vec<MachineId>,
    pub(crate) times: BTreeMap<LaunchId, Time>,
}

/// How far `clean` has got.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cleaning {
    /// The last one is in hand.
    pub(crate) tasks: Vec<TaskId>,
    /// The questions that are left for that one, of which the last is being asked. None before it is begun.
    pub(crate) questions: Option<Vec<(MachineId, Cleanup)>>,
    /// Something of that one stays.
    pub(crate) is_partial: bool,
    /// The orders that delete logs.
    pub(crate) orders: BTreeMap<MachineId, u64>,
    pub(crate) reply: CleanReply,
}

/// What the caller's machine has said of its repository, for each base that was asked about.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Checkouts {
    pub(crate) known: BTreeMap<String, Result<Checkout>>,
    pub(crate) asked: String,
}

impl Progress {
    pub(crate) fn launch(&self) -> Result<&LaunchId> {
        if let Self::Launch(id) = self { Ok(id) } else { Err(self.unfit()) }
    }

    /// For a call that is resumed with what it cannot have left.
    pub(crate) fn unfit(&self) -> Error {
        Error::io("cannot read the call's receipt")(format!("{self:?}"))
    }
}

impl From<Progress> for String {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Placing => "placing".into(),
            Progress::Launch(id) => id.to_string(),
            Progress::Dispatch(id) => id.to_string(),
            Progress::Assigned(id, order) => format!("{id} {order}"),
            Progress::Starting(id, _) => id.to_string(),
            Progress::Machine(id) => id.to_string(),
            Progress::Sent(id) => id.to_string(),
            Progress::Post(Seq(number)) => number.to_string(),
            _ => Self::new(),
        }
    }
}

impl From<String> for Progress {
    fn from(text: String) -> Self {
        let (first, rest) = text.split_once(' ').unwrap_or((&text, ""));
        match (first.split_inclusive('_').next().unwrap_or_default(), rest.parse()) {
            ("placing", _) => Self::Placing,
            (TaskId::PREFIX, _) => Self::Starting(first.into(), Vec::new()),
            (MessageId::PREFIX, _) => Self::Sent(first.into()),
            (LaunchId::PREFIX, _) => Self::Launch(first.into()),
            (DispatchId::PREFIX, Ok(order)) => Self::Assigned(first.into(), order),
            (DispatchId::PREFIX, _) => Self::Dispatch(first.into()),
            (MachineId::PREFIX, _) if rest.is_empty() => Self::Machine(first.into()),
            _ => text.parse().map_or(Self::Begun, |number| Self::Post(Seq(number))),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    pub(crate) at: Time,
    /// Until the sender has been told by mail.
    pub(crate) untold: Option<Untold>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Untold {
    pub(crate) sender: ActorId,
    pub(crate) verb: String,
    pub(crate) request_id: String,
    pub(crate) arguments: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receipt<R = Value> {
    /// A digest of the verb and its arguments.
    pub(crate) call: String,
    pub(crate) at: Time,
    pub(crate) state: ReceiptState<R>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReceiptState<R = Value> {
    Pending(Progress),
    Completed(R),
    /// A queued call was refused. Its id is free again.
    Refused(Error),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_that_version_1_stored_is_read_and_what_a_retry_needs_is_written_the_same() {
        for (text, progress) in [
            ("", Progress::Begun),
            ("placing", Progress::Placing),
            ("launch_1", Progress::Launch("launch_1".into())),
            ("ctx_1", Progress::Dispatch("ctx_1".into())),
            ("ctx_1 7", Progress::Assigned("ctx_1".into(), 7)),
            ("machine_1", Progress::Machine("machine_1".into())),
            ("12", Progress::Post(Seq(12))),
        ] {
            assert_eq!(Progress::from(text.to_owned()), progress);
            assert_eq!(String::from(progress), text);
        }
        for text in ["door", "12 run_1", "machine_1 repo_1", "journey_1 {}", r#"{"known":{},"asked":"HEAD"}"#]
        {
            assert_eq!(Progress::from(text.to_owned()), Progress::Begun, "{text}");
        }
    }
}
