//! The two shapes of a verb's rule. Both take a resolved [`Caller`], so none can forget to check one.

use std::fmt::Display;
use std::time::Duration;

use towline_proto::work::{Answer, Query};

use crate::auth::Caller;
use crate::prelude::*;

/// A verb that is answered at once. An error discards its writes.
pub(crate) trait Rule: Call {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<Self::Reply>;

    /// What must still be recorded after a refusal.
    fn refused(&self, _cx: &mut Cx, _caller: &Caller, _error: &Error) -> Result<()> {
        Ok(())
    }
}

/// What a step of the verb `C` gives.
pub(crate) type Next<C> = Result<Step<<C as Call>::Reply>>;

/// A verb that may have to wait. Each step commits by itself; an error discards only that step.
pub(crate) trait Flow: Call {
    /// A field of the result that is secret, and so null in the receipt.
    const UNSTORED: Option<&str> = None;

    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)
    }

    /// `progress` is what the last step left, and survives a restart in the receipt.
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self>;

    fn effect(&self) -> Effect {
        Self::EFFECT
    }

    fn after_refusal(&self, _cx: &mut Cx, _caller: &Caller, _error: &Error) -> Result<()> {
        Ok(())
    }
}

impl<R: Rule> Flow for R {
    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, _: Wakeup) -> Next<Self> {
        self.apply(cx, caller).map(Step::Done)
    }

    fn after_refusal(&self, cx: &mut Cx, caller: &Caller, error: &Error) -> Result<()> {
        self.refused(cx, caller, error)
    }
}

pub(crate) enum Step<R> {
    Done(R),
    /// A refusal whose writes stand, because they undo an earlier step.
    Undone(Error),
    Later {
        progress: Progress,
        awaiting: Awaiting,
    },
}

pub(crate) enum Awaiting {
    Job(SnapshotJob),
    Hosting(Box<HostingJob>),
    /// A change to any of `topics`, until `patience` after the call began. A caller has one wait
    /// `for_mail` at a time.
    Change {
        topics: Vec<String>,
        patience: Duration,
        for_mail: bool,
    },
    Answer {
        machine: MachineId,
        query: Box<Query>,
        /// Without it, the wait lasts as long as the link.
        patience: Option<Duration>,
    },
    Dial {
        route: Box<Route>,
        accept_new_host_key: bool,
    },
}

impl<R> Step<R> {
    /// Waits for a change to the record whose id is `id`.
    pub(crate) fn watch(id: impl Display, patience_ms: u64) -> Self {
        let patience = Duration::from_millis(patience_ms);
        let awaiting = Awaiting::Change { topics: vec![id.to_string()], patience, for_mail: false };
        Self::Later { progress: Progress::Begun, awaiting }
    }

    pub(crate) fn ask(machine: MachineId, query: Query) -> Self {
        Self::Later {
            progress: Progress::Begun,
            awaiting: Awaiting::Answer { machine, query: query.into(), patience: None },
        }
    }

    pub(crate) fn remembering(self, progress: Progress) -> Self {
        match self {
            Self::Later { awaiting, .. } => Self::Later { progress, awaiting },
            other => other,
        }
    }

    pub(crate) fn map<T>(self, change: impl FnOnce(R) -> Result<T>) -> Result<Step<T>> {
        Ok(match self {
            Self::Done(reply) => Step::Done(change(reply)?),
            Self::Undone(error) => Step::Undone(error),
            Self::Later { progress, awaiting } => Step::Later { progress, awaiting },
        })
    }
}

/// Why a flow goes on.
pub(crate) enum Wakeup {
    /// Something may have changed, or the call was made again with its retry key.
    Changed,
    TimedOut,
    /// By a newer wait for mail.
    Replaced,
    Answered(Result<Answer>),
    Dialled(Result<()>),
    JobDone(Result<serde_json::Value>),
}

impl Wakeup {
    pub(crate) fn is_timeout(&self) -> bool {
        matches!(self, Self::TimedOut)
    }

    /// The part that `pick` finds in a machine's answer.
    pub(crate) fn answer<T>(self, pick: impl FnOnce(Answer) -> Option<T>) -> Result<T> {
        let answer = match self {
            Self::Answered(answer) => Some(answer?),
            _ => None,
        };
        answer
            .and_then(pick)
            .ok_or_else(|| Error::new(Code::VersionMismatch, "the relay's answer does not fit"))
    }
}
