//! Correcting, stopping and resuming a worker that keeps its task: `steer`, `interrupt` and `resume`.

use crate::records::{Activity, Budget, TaskName};
use crate::{MessageId, RunId};

arguments! {
    /// Correct a task's agent inside its running turn
    #[command(after_help = "Example:\n  towline steer fix-lexer \"Leave the parser alone\"")]
    pub struct Steer {
        /// The task's name or id, or a chat's id [default: the only one that fits]
        pub task: Option<String>,
        /// What to tell it
        #[arg(value_name = "TEXT")]
        pub text: Option<String>,
    }

    /// End an agent's turn and the command that it runs; it keeps its task
    #[command(after_help = "Examples:\n  towline interrupt fix-lexer\n  towline interrupt fix-lexer \"Run only the lexer's tests\"")]
    pub struct Interrupt {
        /// The task's name or id, or a chat's id [default: the only one that fits]
        pub task: Option<String>,
        /// What it is to do instead [default: it waits for resume]
        #[arg(value_name = "TEXT")]
        pub text: Option<String>,
    }
}

budgeted_arguments! {
    /// Go on after an interrupt or a spent budget; with no new budget, the spent one is granted again
    #[command(after_help = "Examples:\n  towline resume fix-lexer\n  towline resume fix-lexer --max-cost 10\n  towline resume --run run_3f9a --max-time 12h")]
    pub struct Resume {
        /// The task's name or id, or a chat's id [default: the only one that fits]
        pub task: Option<String>,
        /// Renew or change this run's budget instead
        #[arg(long)]
        pub run: Option<RunId>,
        /// Remove the budget
        #[arg(long)]
        #[serde(default)]
        pub no_budget: bool,
    }
}

words! {
    pub enum SteerDelivery {
        /// The agent has confirmed that it is in its conversation
        Delivered = "delivered",
        /// It gets it after the step that it is in, or once its machine is back
        Queued = "queued",
        /// It gets it when its next turn starts
        NextTurn = "next_turn",
    }
}

shapes! {
    pub struct SteerReply {
        /// Null for a chat that has none.
        pub task: Option<TaskName>,
        pub delivery: SteerDelivery,
        /// Null if it went into the brief of a worker that is still to start.
        pub message_id: Option<MessageId>,
    }

    pub struct InterruptReply {
        /// Null for a chat that has none.
        pub task: Option<TaskName>,
        /// Its machine has confirmed that the turn is over. If not, the order still holds.
        pub is_confirmed: bool,
        /// `paused`, unless it goes on with the text or with a steer that it had not read.
        pub activity: Activity,
    }

    pub struct ResumeReply {
        /// Null for a run, or for a chat that has none.
        pub task: Option<TaskName>,
        /// Something was held back, and now goes on.
        pub was_paused: bool,
        /// The task's, counted from its start.
        pub budget: Budget,
        pub run_budget: Budget,
    }
}
