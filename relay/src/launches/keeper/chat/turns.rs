//! What every chat has in common, whatever its [`Protocol`]: one turn at a time, receipts, prompts,
//! and the events that tell the host of them. It does no I/O.

use std::collections::VecDeque;

use serde_json::Value;
use towline_proto::records::{Activity, Role, Usage};
use towline_proto::work::Event;
use towline_proto::{DeliveryId, LaunchId};

/// Of a tool's input or output in the transcript, and of any text in an event.
const EXCERPT: usize = 16 * 1024;
/// Of a conversation. The host keeps no more, and part of an id resumes nothing.
const LONGEST_ID: usize = 256;

/// How one kind of program takes turns and answers.
pub(super) trait Protocol: Send {
    /// The program has just been started.
    fn open(&mut self) -> Vec<Signal>;
    /// The program is idle, and is to get a turn.
    fn say(&mut self, text: &str) -> Vec<Signal>;
    /// The program wrote a line on its stdout.
    fn hear(&mut self, line: &str) -> Vec<Signal>;
    /// Adds a reason to a [`Prompt::deny`], if the protocol has room for one.
    fn explain(&self, _denial: &mut Value, _reason: &str) {}
}

/// What a protocol makes of its program's words.
#[derive(Debug, PartialEq)]
pub(super) enum Signal {
    Send(Value),
    Record(Role, String),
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
    /// It took in a prompt at its terminal.
    Typed(String),
    Used(Usage),
    Asks(Prompt),
    /// It no longer waits for the prompt with this key.
    Withdraws(Value),
    /// It is idle again. The text is its provider's error.
    Ended(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::launches::keeper) enum Failure {
    /// It cannot go on with the conversation that it was given.
    Forgotten(String),
    Refused(String),
}

/// A permission prompt, with the message that gives each answer: null if only its terminal can.
#[derive(Debug, PartialEq)]
pub(super) struct Prompt {
    pub(super) key: Value,
    pub(super) tool: String,
    pub(super) detail: String,
    pub(super) allow: Value,
    pub(super) deny: Value,
}

impl Prompt {
    pub(super) fn at_terminal(key: Value, tool: &str, detail: String) -> Self {
        Self { key, tool: tool.to_owned(), detail, allow: Value::Null, deny: Value::Null }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Write this to the program, as a line.
    Send(Value),
    /// Add this to the transcript.
    Record(Role, String),
    Tell(Event),
}

#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    Starting,
    Idle,
    Busy,
    Away,
    Failed(Failure),
}

pub(super) struct Turns {
    protocol: Box<dyn Protocol>,
    launch: LaunchId,
    /// Told once the program is up.
    started: Event,
    pub(super) phase: Phase,
    /// A turn that came mid-turn would steer some agents, cancel others, and be lost to an interrupt.
    held: VecDeque<(String, Option<DeliveryId>)>,
    unconfirmed: Option<DeliveryId>,
    conversation: Option<String>,
    /// Only a conversation that holds a turn can be resumed, so no other is told.
    has_turn: bool,
    told: Option<String>,
    usage: Usage,
    prompts: Vec<(String, Prompt)>,
    prompted: u64,
    actions: Vec<Action>,
}

impl Turns {
    pub(super) fn new(protocol: Box<dyn Protocol>, launch: LaunchId, started: Event) -> Self {
        let mut turns = Self {
            protocol,
            launch,
            started,
            phase: Phase::Starting,
            held: VecDeque::new(),
            unconfirmed: None,
            conversation: None,
            has_turn: false,
            told: None,
            usage: Usage::default(),
            prompts: Vec::new(),
            prompted: 0,
            actions: Vec::new(),
        };
        let signals = turns.protocol.open();
        turns.take(signals);
        turns
    }

    /// What has become due since the last call.
    pub(super) fn actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held.iter().map(|(text, _)| text.len()).sum()
    }

    pub(super) fn give(&mut self, text: String, mail: Option<DeliveryId>) {
        // It may never be back, and until mail is turned down `check` does not show it.
        if let (Phase::Away, Some(delivery)) = (&self.phase, mail.clone()) {
            return self.tell(|launch| Event::Receipt { launch, delivery, taken: false });
        }
        self.held.push_back((text, mail));
        if self.phase == Phase::Idle {
            self.go_on();
        }
    }

    pub(super) fn hear(&mut self, line: &str) {
        let signals = self.protocol.hear(line);
        self.take(signals);
    }

    /// A prompt that is no longer open is left at that.
    pub(super) fn decide(&mut self, approval: &str, allow: bool, reason: Option<&str>) {
        let Some(mut prompt) = self.close_prompts(|id, _| id == approval).pop() else { return };
        let mut verdict = format!("{} {}", if allow { "Approved" } else { "Denied" }, prompt.tool);
        if let Some(reason) = reason {
            self.protocol.explain(&mut prompt.deny, reason);
            verdict += &format!(": {reason}");
        }
        self.actions.push(Action::Record(Role::System, verdict));
        self.actions.push(Action::Send(if allow { prompt.allow } else { prompt.deny }));
    }

    /// The program has ended. The host takes back its mail, but other turns are kept only here.
    pub(super) fn close(&mut self) {
        for (text, _) in self.held.drain(..).filter(|(_, mail)| mail.is_none()) {
            self.actions.push(Action::Record(Role::System, format!("It ended before this turn: {text}")));
        }
    }

    pub(super) fn take(&mut self, signals: Vec<Signal>) {
        signals.into_iter().for_each(|signal| self.act_on(signal));
        if self.has_turn && self.told != self.conversation {
            self.told.clone_from(&self.conversation);
            let id = self.told.clone().unwrap_or_default();
            self.tell(|launch| Event::Conversation { launch, id });
        }
    }

    fn act_on(&mut self, signal: Signal) {
        match (signal, &self.phase) {
            (Signal::Send(message), _) => self.actions.push(Action::Send(message)),
            (Signal::Record(_, text), _) if text.is_empty() && self.phase == Phase::Busy => {}
            (Signal::Record(Role::Tool, text), _) => {
                self.actions.push(Action::Record(Role::Tool, excerpt(text)));
            }
            (Signal::Record(role, text), _) => self.actions.push(Action::Record(role, text)),
            (Signal::Conversation(id), _) if id.len() <= LONGEST_ID => self.conversation = Some(id),
            (Signal::Conversation(_), _) => {}
            (Signal::Up, Phase::Starting) => {
                self.phase = Phase::Idle;
                self.actions.push(Action::Tell(self.started.clone()));
                self.go_on();
            }
            (Signal::Failed(failure), Phase::Starting) => self.phase = Phase::Failed(failure),
            (Signal::Up, Phase::Away) => {
                self.phase = Phase::Idle;
                self.go_on();
            }
            (Signal::Away, Phase::Starting | Phase::Idle | Phase::Busy) => {
                self.phase = Phase::Away;
                self.close_prompts(|_, _| true);
                self.activity(Activity::Unknown);
                self.receipt(false);
            }
            (Signal::Typed(text), _) => {
                self.has_turn = true;
                self.actions.push(Action::Record(Role::User, text));
            }
            (Signal::Busy, Phase::Idle | Phase::Away) => {
                self.phase = Phase::Busy;
                self.activity(Activity::Working);
            }
            (Signal::Taken, _) => {
                self.has_turn = true;
                self.receipt(true);
            }
            (Signal::Used(used), _) => {
                let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
                add(&mut self.usage.input_tokens, used.input_tokens);
                add(&mut self.usage.cached_input_tokens, used.cached_input_tokens);
                add(&mut self.usage.output_tokens, used.output_tokens);
            }
            // Nobody could be asked yet, and it would wait for ever.
            (Signal::Asks(prompt), Phase::Starting) => self.actions.push(Action::Send(prompt.deny)),
            (Signal::Asks(prompt), _) => self.ask(prompt),
            (Signal::Withdraws(key), _) => drop(self.close_prompts(|_, prompt| prompt.key == key)),
            (Signal::Ended(error), Phase::Busy) => self.end(error.map(excerpt)),
            (Signal::Up | Signal::Away | Signal::Failed(_) | Signal::Busy | Signal::Ended(_), _) => {}
        }
    }

    /// Gives the next turn, or says that there is none. Some protocols take one without falling busy.
    fn go_on(&mut self) {
        while self.phase == Phase::Idle {
            let Some((text, mail)) = self.held.pop_front() else { return self.activity(Activity::Done) };
            self.unconfirmed = mail;
            let signals = self.protocol.say(&text);
            self.actions.push(Action::Record(Role::User, text));
            self.take(signals);
        }
    }

    fn end(&mut self, error: Option<String>) {
        self.close_prompts(|_, _| true);
        self.phase = Phase::Idle;
        self.receipt(false);
        self.actions.extend(error.clone().map(|error| Action::Record(Role::System, error)));
        if self.held.is_empty() {
            let usage = self.usage;
            self.tell(|launch| Event::TurnEnded { launch, error, usage });
        }
        self.go_on();
    }

    fn ask(&mut self, prompt: Prompt) {
        self.prompted += 1;
        let (id, tool, detail) =
            (self.prompted.to_string(), excerpt(prompt.tool.clone()), excerpt(prompt.detail.clone()));
        let answerable = !prompt.allow.is_null();
        self.prompts.push((id.clone(), prompt));
        self.tell(|launch| Event::Approval { launch, id, tool, detail, answerable });
        self.activity(Activity::Blocked);
    }

    fn close_prompts(&mut self, which: impl Fn(&str, &Prompt) -> bool) -> Vec<Prompt> {
        let closed = self.prompts.extract_if(.., |(id, prompt)| which(id, prompt));
        let (ids, prompts): (Vec<_>, Vec<_>) = closed.unzip();
        ids.into_iter().for_each(|id| self.tell(|launch| Event::ApprovalClosed { launch, id }));
        if !prompts.is_empty() && self.prompts.is_empty() {
            self.activity(match self.phase {
                Phase::Busy => Activity::Working,
                Phase::Away => Activity::Unknown,
                _ => Activity::Done,
            });
        }
        prompts
    }

    fn receipt(&mut self, taken: bool) {
        if let Some(delivery) = self.unconfirmed.take() {
            self.tell(|launch| Event::Receipt { launch, delivery, taken });
        }
    }

    fn activity(&mut self, activity: Activity) {
        self.tell(|launch| Event::Activity { launch, activity });
    }

    fn tell(&mut self, event: impl FnOnce(LaunchId) -> Event) {
        self.actions.push(Action::Tell(event(self.launch.clone())));
    }
}

pub(super) fn excerpt(mut text: String) -> String {
    let (whole, kept) = (text.len(), text.floor_char_boundary(EXCERPT));
    if kept < whole {
        text.replace_range(kept.., &format!("… ({} more bytes)", whole - kept));
    }
    text
}
