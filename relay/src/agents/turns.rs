//! What every chat has in common, whatever its [`Driver`]: one turn at a time, receipts, prompts,
//! and the events that tell the host of them. It does no I/O.

use std::collections::VecDeque;

use serde_json::Value;
use towline_proto::agents::{AgentQuestion, Handed};
use towline_proto::records::{Activity, Role, Usage};
use towline_proto::work::Event;
use towline_proto::{DeliveryId, LaunchId, MessageId, limits};

use super::seen::Seen;
use crate::process::Decision;

/// Of a tool's input or output in the transcript, and of most text in an event.
const EXCERPT: usize = 16 * 1024;
/// Of a prompt's questions, and of the options of each.
const MOST_CHOICES: usize = 16;
/// Of a conversation. The host keeps no more, and part of an id resumes nothing.
const LONGEST_ID: usize = 256;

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
    /// What ends the turn under way, if only its end tells what it has used.
    fn interrupt(&mut self) -> Option<Value> {
        None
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
    /// It has used this much more.
    Used(Usage),
    /// It has used this much in all.
    UsedInAll(Usage),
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

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// Write this to the program, as a line.
    Send(Value),
    /// Add this to the transcript.
    Record(Role, String),
    Tell(Event),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Phase {
    Starting,
    Idle,
    Busy,
    Away,
    Failed(Failure),
}

pub(crate) struct Turns {
    protocol: Box<dyn Driver>,
    launch: LaunchId,
    /// Told once the program is up.
    started: Event,
    pub(crate) phase: Phase,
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
    /// Set once its protocol shows what the model is given.
    seen: Option<Seen>,
    /// It is being ended, so the end of its turn starts no other and is no news.
    stopping: bool,
    actions: Vec<Action>,
}

impl Turns {
    pub(crate) fn new(protocol: Box<dyn Driver>, launch: LaunchId, started: Event) -> Self {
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
            seen: None,
            stopping: false,
            actions: Vec::new(),
        };
        let signals = turns.protocol.open();
        turns.take(signals);
        turns
    }

    /// What has become due since the last call.
    pub(crate) fn actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held.iter().map(|(text, _)| text.len()).sum()
    }

    pub(crate) fn give(&mut self, text: String, mail: Option<DeliveryId>) {
        // It may never be back, and until mail is turned down `check` does not show it.
        if let (Phase::Away, Some(delivery)) = (&self.phase, mail.clone()) {
            return self.tell(|launch| Event::Receipt { launch, delivery, taken: false });
        }
        self.held.push_back((text, mail));
        if self.phase == Phase::Idle {
            self.go_on();
        }
    }

    pub(crate) fn hear(&mut self, line: &str) {
        let signals = self.protocol.hear(line);
        self.take(signals);
    }

    /// A prompt that is no longer open is left at that.
    pub(crate) fn decide(&mut self, Decision { approval, allow, reason, answers }: &Decision) {
        let fits = |prompt: &Prompt| answers.is_empty() || answers.len() == prompt.questions.len();
        let Some(mut prompt) = self.close_prompts(|id, it| id == approval && fits(it)).pop() else { return };
        if !answers.is_empty() {
            self.actions.push(Action::Record(Role::System, format!("Answered: {}", answers.join("\n"))));
            return self.actions.push(Action::Send(self.protocol.answer(&prompt, answers)));
        }
        let allow = *allow;
        let mut verdict = format!("{} {}", if allow { "Approved" } else { "Denied" }, prompt.tool);
        if let Some(reason) = reason {
            self.protocol.explain(&mut prompt.deny, reason);
            verdict += &format!(": {reason}");
        }
        self.actions.push(Action::Record(Role::System, verdict));
        self.actions.push(Action::Send(if allow { prompt.allow } else { prompt.deny }));
    }

    /// Has the host told whether the model sees this mail, which one of its tools was handed.
    pub(crate) fn confirm(&mut self, mail: Vec<Handed>) {
        let watch = self.seen.get_or_insert_default();
        let seen = watch.expect(mail);
        let missed = if self.phase == Phase::Busy { Vec::new() } else { watch.ended() };
        self.confirmed(seen, missed);
    }

    /// The program is about to be ended. True if it was told to end its turn first.
    pub(crate) fn interrupt(&mut self) -> bool {
        self.stopping = true;
        let message = (self.phase == Phase::Busy).then(|| self.protocol.interrupt()).flatten();
        message.map(|message| self.actions.push(Action::Send(message))).is_some()
    }

    /// The program has ended. The host takes back its mail, but other turns are kept only here.
    pub(crate) fn close(&mut self) {
        for (text, _) in self.held.drain(..).filter(|(_, mail)| mail.is_none()) {
            self.actions.push(Action::Record(Role::System, format!("It ended before this turn: {text}")));
        }
    }

    pub(crate) fn take(&mut self, signals: Vec<Signal>) {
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
                self.watch(|seen| (Vec::new(), seen.ended()));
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
            // Its start must be the first event.
            (
                Signal::Used(_) | Signal::UsedInAll(_) | Signal::Confirms,
                Phase::Starting | Phase::Failed(_),
            ) => {}
            (Signal::Used(more), _) => self.used(self.usage + more),
            (Signal::UsedInAll(usage), _) => self.used(usage),
            (Signal::Confirms, _) if self.seen.is_some() => {}
            (Signal::Confirms, _) => {
                self.seen = Some(Seen::default());
                self.tell(|launch| Event::Confirms { launch });
            }
            (Signal::Calls, _) => self.watch(|seen| (Vec::new(), seen.went_on())),
            (Signal::Given(result), _) => self.watch(|seen| (seen.given(&result), Vec::new())),
            // Nobody could be asked yet, and it would wait for ever.
            (Signal::Asks(prompt), Phase::Starting) => self.actions.push(Action::Send(prompt.deny)),
            (Signal::Asks(prompt), _) => self.ask(*prompt),
            (Signal::Withdraws(key), _) => drop(self.close_prompts(|_, prompt| prompt.key == key)),
            (Signal::Ended(error), Phase::Busy) => self.end(error.map(excerpt)),
            (Signal::Up | Signal::Away | Signal::Failed(_) | Signal::Busy | Signal::Ended(_), _) => {}
        }
    }

    /// Gives the next turn, or says that there is none. Some protocols take one without falling busy.
    fn go_on(&mut self) {
        while self.phase == Phase::Idle && !self.stopping {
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
        self.watch(|seen| (Vec::new(), seen.ended()));
        if self.stopping {
            return;
        }
        self.actions.extend(error.clone().map(|error| Action::Record(Role::System, error)));
        if self.held.is_empty() {
            let (usage, background) = (self.usage, self.protocol.has_background());
            self.tell(|launch| Event::TurnEnded { launch, error, usage, background });
        }
        self.go_on();
    }

    fn ask(&mut self, prompt: Prompt) {
        self.prompted += 1;
        let (id, tool) = (self.prompted.to_string(), excerpt(prompt.tool.clone()));
        let (detail, context) = (cut(prompt.detail.clone(), limits::PROMPT), excerpt(prompt.context.clone()));
        let shortened = |asked: &AgentQuestion| AgentQuestion {
            text: excerpt(asked.text.clone()),
            options: asked
                .options
                .iter()
                .take(MOST_CHOICES)
                .map(|it| cut(it.clone(), limits::SUBJECT))
                .collect(),
        };
        let questions = prompt.questions.iter().filter(|_| prompt.questions.len() <= MOST_CHOICES);
        let questions = Vec::from_iter(questions.map(shortened));
        let activity = if questions.is_empty() { Activity::Blocked } else { Activity::Waiting };
        let answerable = !prompt.allow.is_null();
        self.prompts.push((id.clone(), prompt));
        self.tell(|launch| Event::Approval { launch, id, tool, detail, answerable, context, questions });
        self.activity(activity);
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

    fn used(&mut self, usage: Usage) {
        if std::mem::replace(&mut self.usage, usage) != usage {
            self.tell(|launch| Event::Used { launch, usage });
        }
    }

    /// `look` gives the mail that the model has seen, and that which it has missed.
    fn watch(&mut self, look: impl FnOnce(&mut Seen) -> (Vec<MessageId>, Vec<MessageId>)) {
        let (seen, missed) = self.seen.as_mut().map(look).unwrap_or_default();
        self.confirmed(seen, missed);
    }

    fn confirmed(&mut self, seen: Vec<MessageId>, missed: Vec<MessageId>) {
        if !seen.is_empty() || !missed.is_empty() {
            self.tell(|launch| Event::Confirmed { launch, seen, missed });
        }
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

pub(crate) fn excerpt(text: String) -> String {
    cut(text, EXCERPT)
}

fn cut(mut text: String, most: usize) -> String {
    let (whole, kept) = (text.len(), text.floor_char_boundary(most));
    if kept < whole {
        text.replace_range(kept.., &format!("… ({} more bytes)", whole - kept));
    }
    text
}
