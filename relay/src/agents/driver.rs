//! What each agent's protocol gives to, and takes from, the turns that all have in common.

use serde_json::Value;
use towline_proto::agents::AgentQuestion;
use towline_proto::records::{Role, Usage};

use super::quota::{Refusal, Window};

/// How one kind of program takes turns and answers.
pub(crate) trait Driver: Send {
    /// The program has just been started.
    fn open(&mut self) -> Vec<Signal>;
    /// The program is idle, and is to get a turn.
    fn say(&mut self, text: &str) -> Vec<Signal>;
    /// The program wrote a line on its stdout.
    fn hear(&mut self, line: &str) -> Vec<Signal>;
    /// Adds a reason to a [`Prompt::deny`], if the protocol has room for one.
    fn explain(&self, _denial: &mut Value, _reason: &str) {}
    /// The message that gives a prompt the answers to its questions.
    fn answer(&self, prompt: &Prompt, _answers: &[String]) -> Value {
        prompt.deny.clone()
    }
    /// Whether [`Driver::steer`] ever takes a message.
    fn can_steer(&self) -> bool {
        false
    }

    /// Gives the turn under way a message, which [`Signal::Steered`] confirms by its number. One that is not confirmed
    /// by [`Signal::Ended`] must never reach the model. Empty if it cannot be given just now.
    fn steer(&mut self, _number: u64, _text: &str) -> Vec<Signal> {
        Vec::new()
    }

    /// Ends the turn under way. Unless it `ends_commands`, those that run may be left to finish. Empty if that cannot
    /// be done just now.
    fn interrupt(&mut self, _ends_commands: bool) -> Vec<Signal> {
        Vec::new()
    }

    /// Says whether there is a limit on what it uses. True if it then gives a [`Signal::Step`] before each further
    /// call of its model.
    fn count_steps(&mut self, _is_limited: bool) -> bool {
        false
    }

    /// Whether a person can start its turns too.
    fn has_keyboard(&self) -> bool {
        false
    }

    /// Whether work of its own runs on that will start a turn when it ends.
    fn has_background(&self) -> bool {
        false
    }
}

/// What a protocol makes of its program's words.
#[derive(Debug, PartialEq)]
pub(crate) enum Signal {
    Send(Value),
    /// Type this into its terminal.
    Press(&'static str),
    Record(Role, String),
    /// A piece of the reply that a [`Signal::Record`] is to give whole.
    Writes(String),
    /// It is ready for its first turn, or is back from being away.
    Up,
    /// It is at a terminal and cannot be reached just now.
    Away,
    /// It never will be.
    Failed(Failure),
    Conversation(String),
    /// A turn has begun, perhaps one of its own.
    Busy,
    /// What it was last told is in its conversation.
    Taken,
    /// The same for a steer.
    Steered(u64),
    /// It took in a prompt at its terminal.
    Typed(String),
    /// It has used this much more.
    Used(Usage),
    /// It has used this much in all.
    UsedInAll(Usage),
    /// All that it has used is counted, and it calls its model again only once it is sent `go`.
    Step {
        go: Value,
        stop: Value,
    },
    Quota(Window),
    /// What the error that ends this turn means.
    Refused(Refusal),
    /// From now on its protocol gives [`Signal::Calls`] and [`Signal::Given`].
    Confirms,
    /// Its model has begun another call of a tool.
    Calls,
    /// Its model is given this result of a tool.
    Given(String),
    Asks(Box<Prompt>),
    /// It no longer waits for the prompt with this key.
    Withdraws(Value),
    /// It is idle again. The text is its provider's error.
    Ended(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Failure {
    /// It cannot go on with the conversation that it was given.
    Forgotten(String),
    Refused(String),
}

/// A permission prompt, with the message that gives each answer: null if only its terminal can.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Prompt {
    pub(crate) key: Value,
    pub(crate) tool: String,
    pub(crate) detail: String,
    pub(crate) allow: Value,
    pub(crate) deny: Value,
    /// Whatever else the agent says of it, as lines.
    pub(crate) context: String,
    /// If there are any, `form` is what [`Driver::answer`] fills in.
    pub(crate) questions: Vec<AgentQuestion>,
    pub(crate) form: Value,
}

impl Prompt {
    pub(crate) fn at_terminal(key: Value, tool: &str, detail: String) -> Self {
        Self { key, tool: tool.to_owned(), detail, ..Self::default() }
    }
}
