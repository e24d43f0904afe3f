//! What the host has a machine do.

use serde::{Deserialize, Serialize};

use super::{Assignment, Launch};
use crate::agents::Handed;
use crate::budget::LaunchBudget;
use crate::transfer::Arrival;
use crate::{Actor, DeliveryId, LaunchId};

/// Waits in the store until its machine has carried it out. Safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Order {
    /// Keeps a caller's saved environment for starts that come later, or else deletes it.
    Environment { id: crate::EnvironmentId, keep: bool },
    /// Leads to [`Event::Announced`](super::Event::Announced) and [`Event::Started`](super::Event::Started), or to [`Event::StartFailed`](super::Event::StartFailed).
    Start(Box<Launch>),
    /// Gives an existing actor a dispatch: its calls are stamped with it from then on. With
    /// `inject`, that happens once the brief is given to it, a chat as a turn and a terminal as
    /// a paste when it is idle, and [`Event::Injected`](super::Event::Injected) follows.
    Assign { actor: Actor, assignment: Assignment, inject: bool },
    /// A turn for a chat, given at most once.
    Turn {
        launch: LaunchId,
        text: String,
        /// It goes into the turn that is running, if the agent can take that.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_urgent: bool,
    },
    /// Ends the whole process tree. [`Event::Exited`](super::Event::Exited) follows, unless it was sent before.
    Stop { launch: LaunchId },
    /// Deletes a launch's variables and environment once it has ended, since nothing will resume it.
    DeleteSecrets { launch: LaunchId },
    /// Deletes an ended launch's folder and output, with those of the launches that it resumed.
    Forget { launch: LaunchId },
    /// Runs a name's wake command through the shell, detached, as that name.
    Wake { actor: Actor, command: String },
    /// Mail for an agent, as a turn of its own, given at most once and never by typing.
    /// [`Event::Receipt`](super::Event::Receipt) follows, unless the launch ends first.
    Mail {
        launch: LaunchId,
        delivery: DeliveryId,
        text: String,
        /// It goes into the turn that is running, if the agent can take that.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_urgent: bool,
    },
    /// Answers the prompt of an [`Event::Approval`](super::Event::Approval).
    Decide { launch: LaunchId, approval: String, allow: bool, reason: Option<String> },
    /// Answers the questions of an [`Event::Approval`](super::Event::Approval), in their order.
    Answer { launch: LaunchId, approval: String, answers: Vec<String> },
    /// Asks whether this mail reaches the agent's model. [`Event::Confirmed`](super::Event::Confirmed) follows by the end of the
    /// turn, unless the launch ends first.
    Confirm { launch: LaunchId, mail: Vec<Handed> },
    /// Ends the wait of a launch whose worktree `awaits` its base, or says why it has none. `brief`
    /// replaces that of its assignment.
    Proceed { launch: LaunchId, arrival: Result<Arrival, String>, brief: Option<String> },
    /// Carried out after the turns and mail that were ordered before it. [`Event::Paused`](super::Event::Paused) tells what it changes.
    Control { launch: LaunchId, control: Control },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Control {
    /// Ends an agent's turn, or suspends any other process. Unless it `goes_on`, or has a steer still to read, it is
    /// then paused. [`Event::Interrupted`](super::Event::Interrupted) follows.
    Interrupt { goes_on: bool },
    /// Ends any pause but that of a budget, and wakes an agent whose provider gave an error.
    Resume,
    /// Replaces its budget, which begins or ends a pause.
    Budget(LaunchBudget),
}
