//! What every chat has in common, whatever its [`Driver`]: one turn at a time, steers, receipts, prompts, pauses,
//! and the events that tell the host of them. It does no I/O.

use std::collections::VecDeque;
use std::time::SystemTime;

use serde_json::Value;
use towline_proto::agents::{AgentQuestion, Handed};
use towline_proto::budget::{Measure, Pause};
use towline_proto::records::{Activity, Role, Usage};
use towline_proto::work::{Control, Event};
use towline_proto::{DeliveryId, LaunchId, MessageId, limits};

use super::driver::{Driver, Failure, Prompt, Signal};
use super::pauses::Pauses;
use super::quota::{self, Refusal, Window};
use super::seen::Seen;
use crate::process::Decision;

/// The turn that follows one which a pause or an error cut short.
const GO_ON: &str = "From Towline: your last turn was cut short, and you can now go on from where you were. A command \
that was running then may not have finished, so look before you rely on it.";
/// Of a tool's input or output in the transcript, and of most text in an event.
const EXCERPT: usize = 16 * 1024;
/// Of a prompt's questions, and of the options of each.
const MOST_CHOICES: usize = 16;
/// Of a conversation. The host keeps no more, and part of an id resumes nothing.
const LONGEST_ID: usize = 256;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// Write this to the program, as a line.
    Send(Value),
    /// Type this into its terminal.
    Press(&'static str),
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

/// Something for the agent to read.
pub(crate) struct Message {
    pub(crate) text: String,
    pub(crate) mail: Option<DeliveryId>,
    /// It goes into the turn that is running.
    pub(crate) is_urgent: bool,
}

/// What is known of the turn that is running.
#[derive(Default)]
struct Turn {
    /// Its first message, until the agent has confirmed that.
    unconfirmed: Option<Message>,
    /// The same for its steers, by their numbers.
    steers: Vec<(u64, Message)>,
    /// A caller waits for its end.
    is_interrupted: bool,
    /// The agent has been told to end it.
    is_cut: bool,
    /// That was for a pause.
    was_paused: bool,
    refusal: Option<Refusal>,
}

pub(crate) struct Turns {
    protocol: Box<dyn Driver>,
    launch: LaunchId,
    /// Told once the program is up.
    started: Event,
    pub(crate) phase: Phase,
    /// A turn that came mid-turn would steer some agents, cancel others, and be lost to an interrupt.
    held: VecDeque<Message>,
    turn: Turn,
    steered: u64,
    /// A turn that its provider refused before the agent had confirmed it. It is given again on a resume.
    refused: Option<Message>,
    pub(crate) pauses: Pauses,
    /// Its last turn did not end by itself.
    is_unfinished: bool,
    /// Its last turn is its user's own, at a terminal, and so is not Towline's to repeat.
    pub(crate) is_typed: bool,
    /// How often in a row its provider has set a limit.
    tries: u32,
    window: Option<Window>,
    conversation: Option<String>,
    /// Only a conversation that holds a turn can be resumed, so no other is told.
    has_turn: bool,
    told: Option<String>,
    prompts: Vec<(String, Prompt)>,
    prompted: u64,
    /// Set once its protocol shows what the model is given.
    seen: Option<Seen>,
    /// It is being ended, so the end of its turn starts no other and is no news.
    stopping: bool,
    /// The start of the reply that it is writing. It is shown to those who follow, and never stored.
    pub(crate) unfinished: String,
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
            turn: Turn::default(),
            steered: 0,
            refused: None,
            pauses: Pauses::default(),
            is_unfinished: false,
            is_typed: false,
            tries: 0,
            window: None,
            conversation: None,
            has_turn: false,
            told: None,
            prompts: Vec::new(),
            prompted: 0,
            seen: None,
            stopping: false,
            unfinished: String::new(),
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
        self.held.iter().chain(self.turn.steers.iter().map(|(_, it)| it)).map(|it| it.text.len()).sum()
    }

    /// Whether its time counts against a budget.
    pub(crate) fn is_at_work(&self) -> bool {
        self.phase == Phase::Busy && self.prompts.is_empty()
    }

    pub(crate) fn give(&mut self, message: Message) {
        // It may never be back, and until mail is turned down `check` does not show it.
        if self.phase == Phase::Away && message.mail.is_some() {
            return self.receipt(message, false);
        }
        // Whoever may give it a turn may also resume it.
        self.pauses.is_interrupted &= message.mail.is_some();
        self.held.push_back(message);
        self.advance();
    }

    pub(crate) fn control(&mut self, control: Control) {
        match control {
            Control::Interrupt { goes_on } => {
                let has_steer = !self.turn.steers.is_empty() || self.held.iter().any(|it| it.is_urgent);
                self.pauses.is_interrupted = !goes_on && (!has_steer || self.pauses.current().is_some());
                self.turn.is_interrupted = self.phase == Phase::Busy;
                if !self.turn.is_interrupted {
                    self.advance();
                    self.tell(|launch| Event::Interrupted { launch });
                }
            }
            Control::Resume => {
                self.pauses.is_interrupted = false;
                self.retry();
            }
            Control::Budget(budget) => self.pauses.budget = budget,
        }
        self.advance();
    }

    /// Has it ask its provider again.
    pub(crate) fn retry(&mut self) {
        self.pauses.limit = None;
        if self.phase == Phase::Idle && self.pauses.current().is_none() {
            self.go_on(true);
        }
        self.advance();
    }

    /// Does what has become possible, or necessary, now that a message, a pause or the phase has changed.
    pub(crate) fn advance(&mut self) {
        let has_steps = self.protocol.count_steps(self.pauses.limits_usage());
        self.pauses.is_counted |= !has_steps || self.phase != Phase::Busy;
        let pause = self.pauses.current();
        if self.phase == Phase::Busy && !self.turn.is_cut && !self.stopping {
            let is_for_usage =
                pause.is_some_and(|it| it.is_budget() && it != Pause::Budget { measure: Measure::Time });
            let is_asked = self.turn.is_interrupted || self.pauses.is_interrupted;
            // Its command is paid for, so that may finish if the next call can be stopped.
            let can_wait =
                is_for_usage && has_steps && self.turn.steers.is_empty() && !self.pauses.was_paused();
            match pause {
                None if !is_asked => self.steer(),
                Some(_) if can_wait && !is_asked => {}
                _ => self.cut(is_asked || !is_for_usage),
            }
        }
        if self.phase == Phase::Idle && pause.is_none() && (self.pauses.was_paused() || !self.held.is_empty())
        {
            self.go_on(self.pauses.was_paused());
        }
        self.tell_pause();
    }

    /// A pause is told once the turn has ended, and its end once the next has begun.
    fn tell_pause(&mut self) {
        let pause = self.pauses.current();
        let is_due =
            matches!(self.phase, Phase::Idle | Phase::Away) || self.phase == Phase::Busy && pause.is_none();
        if is_due && self.pauses.take_news() {
            self.tell(|launch| Event::Paused { launch, pause });
        }
    }

    /// A command such as `/clear` belongs between turns.
    fn steer(&mut self) {
        while let Some(at) = self.held.iter().position(|it| it.is_urgent && !it.text.starts_with('/')) {
            let signals = self.protocol.steer(self.steered + 1, &self.held[at].text);
            let Some(message) = (!signals.is_empty()).then(|| self.held.remove(at)).flatten() else { return };
            self.steered += 1;
            self.turn.steers.push((self.steered, message));
            signals.into_iter().for_each(|signal| self.act_on(signal));
        }
    }

    fn cut(&mut self, ends_commands: bool) {
        let signals = self.protocol.interrupt(ends_commands);
        self.turn.is_cut = !signals.is_empty();
        self.turn.was_paused = self.turn.is_cut && self.pauses.current().is_some();
        signals.into_iter().for_each(|signal| self.act_on(signal));
        // Some agents end no turn while a prompt is open.
        let is_cut = self.turn.is_cut;
        let open = self.close_prompts(|_, prompt| is_cut && !prompt.deny.is_null());
        self.actions.extend(open.into_iter().map(|prompt| Action::Send(prompt.deny)));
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
    pub(crate) fn stop(&mut self) -> bool {
        self.stopping = true;
        if self.phase == Phase::Busy && !self.turn.is_cut {
            self.cut(true);
        }
        self.turn.is_cut
    }

    /// The program has ended. The host takes back its mail, but other turns are kept only here.
    pub(crate) fn close(&mut self) {
        let unread = self.turn.steers.drain(..).map(|(_, it)| it).chain(self.held.drain(..));
        for Message { text, .. } in unread.filter(|it| it.mail.is_none()) {
            self.actions.push(Action::Record(Role::System, format!("It ended before this turn: {text}")));
        }
    }

    pub(crate) fn take(&mut self, signals: Vec<Signal>) {
        signals.into_iter().for_each(|signal| self.act_on(signal));
        self.advance();
        if self.has_turn && self.told != self.conversation {
            self.told.clone_from(&self.conversation);
            let id = self.told.clone().unwrap_or_default();
            self.tell(|launch| Event::Conversation { launch, id });
        }
    }

    fn act_on(&mut self, signal: Signal) {
        if matches!(signal, Signal::Record(Role::Assistant, _) | Signal::Ended(_) | Signal::Away) {
            self.unfinished.clear();
        }
        match (signal, &self.phase) {
            (Signal::Writes(text), _) => {
                let room = limits::OUTPUT_PAGE.saturating_sub(self.unfinished.len());
                self.unfinished += &text[..text.floor_char_boundary(room)];
            }
            (Signal::Send(message), _) => self.actions.push(Action::Send(message)),
            (Signal::Press(keys), _) => self.actions.push(Action::Press(keys)),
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
                self.tell_abilities();
                self.go_on(false);
            }
            (Signal::Failed(failure), Phase::Starting) => self.phase = Phase::Failed(failure),
            (Signal::Up, Phase::Away) => {
                self.phase = Phase::Idle;
                self.go_on(false);
            }
            (Signal::Away, Phase::Starting | Phase::Idle | Phase::Busy) => {
                self.phase = Phase::Away;
                self.close_prompts(|_, _| true);
                self.activity(Activity::Unknown);
                self.leave_turn(false);
                self.watch(|seen| (Vec::new(), seen.ended()));
            }
            (Signal::Typed(text), _) => {
                // The first may be the brief, as an argument.
                self.is_typed |= std::mem::replace(&mut self.has_turn, true);
                self.actions.push(Action::Record(Role::User, text));
            }
            (Signal::Busy, Phase::Idle | Phase::Away) => {
                self.phase = Phase::Busy;
                (self.pauses.limit, self.is_unfinished) = (None, false);
                self.pauses.is_interrupted &= !self.protocol.has_keyboard();
                self.activity(Activity::Working);
            }
            (Signal::Taken, _) => {
                self.has_turn = true;
                self.turn.unconfirmed.take().into_iter().for_each(|message| self.receipt(message, true));
            }
            (Signal::Steered(number), _) => {
                for (_, message) in Vec::from_iter(self.turn.steers.extract_if(.., |(its, _)| *its == number))
                {
                    self.actions.push(Action::Record(Role::User, message.text.clone()));
                    self.receipt(message, true);
                }
            }
            (Signal::Step { go, stop }, _) => {
                self.pauses.is_counted = true;
                let is_paused = self.pauses.current().is_some();
                if is_paused && self.phase == Phase::Busy && !self.turn.is_cut {
                    self.cut(false);
                }
                self.actions.push(Action::Send(if is_paused { stop } else { go }));
            }
            (Signal::Refused(refusal), _) => {
                self.turn.refusal = Some(refusal).filter(|_| self.phase == Phase::Busy)
            }
            // Its start must be the first event.
            (
                Signal::Used(_) | Signal::UsedInAll(_) | Signal::Confirms | Signal::Quota(_),
                Phase::Starting | Phase::Failed(_),
            ) => {}
            (Signal::Used(more), _) => self.used(self.pauses.spent.usage + more),
            (Signal::UsedInAll(usage), _) => self.used(usage),
            (Signal::Quota(window), _) if self.window == Some(window) => {}
            (Signal::Quota(window @ Window { used_percent, resets_at }), _) => {
                self.window = Some(window);
                self.tell(|launch| Event::Quota { launch, used_percent, resets_at });
            }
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

    /// Follows the start.
    pub(crate) fn tell_abilities(&mut self) {
        if self.protocol.can_steer() {
            self.tell(|launch| Event::Steers { launch });
        }
    }

    /// Gives the next turn, or says that there is none. Some protocols take one without falling busy. If it `resumes`,
    /// a turn that was cut short is taken up again.
    fn go_on(&mut self, resumes: bool) {
        if resumes && self.is_unfinished {
            self.refused.take().into_iter().for_each(|message| self.held.push_front(message));
            match self.held.front_mut() {
                None => self.held.push_back(Message { text: GO_ON.into(), mail: None, is_urgent: false }),
                Some(Message { text, mail: Some(_), .. }) if !text.starts_with(GO_ON) => {
                    *text = format!("{GO_ON}\n\n{text}")
                }
                Some(_) => {}
            }
        }
        while self.phase == Phase::Idle && !self.stopping {
            let message = self.pauses.current().is_none().then(|| self.held.pop_front()).flatten();
            let Some(message) = message else { return self.activity(Activity::Done) };
            let signals = self.protocol.say(&message.text);
            self.actions.push(Action::Record(Role::User, message.text.clone()));
            (self.turn.unconfirmed, self.refused, self.is_typed) = (Some(message), None, false);
            signals.into_iter().for_each(|signal| self.act_on(signal));
        }
    }

    /// Holds again what the agent has not confirmed, if it `keeps` that. Otherwise the host takes back its mail.
    fn leave_turn(&mut self, keeps: bool) {
        let Turn { unconfirmed, steers, is_interrupted, .. } = std::mem::take(&mut self.turn);
        for (_, message) in steers.into_iter().rev() {
            match self.phase == Phase::Away && message.mail.is_some() {
                true => self.receipt(message, false),
                false => self.held.push_front(message),
            }
        }
        match unconfirmed {
            Some(message) if keeps => self.held.push_front(message),
            Some(message) => self.receipt(message, false),
            None => {}
        }
        self.pauses.is_counted = true;
        self.tell_pause();
        if is_interrupted {
            self.tell(|launch| Event::Interrupted { launch });
        }
    }

    fn end(&mut self, mut error: Option<String>) {
        self.close_prompts(|_, _| true);
        self.phase = Phase::Idle;
        let Turn { refusal, is_cut, was_paused, .. } = self.turn;
        let refusal = refusal.filter(|_| error.is_some());
        match refusal.filter(|_| !self.is_typed && !self.stopping) {
            Some(Refusal::Limit { until }) => {
                let random = crate::random().unwrap_or_default() as u64;
                self.pauses.limit = quota::pause(until, self.tries, SystemTime::now().into(), random);
                self.tries += 1;
            }
            _ => self.tries = 0,
        }
        self.is_unfinished = is_cut || error.is_some();
        // An agent that has not logged in may not even keep its brief.
        let is_brief = self.turn.unconfirmed.as_ref().is_some_and(|it| it.mail.is_none());
        if refusal.is_some() && self.pauses.limit.is_none() && is_brief {
            self.refused = self.turn.unconfirmed.take();
        }
        self.leave_turn(is_cut || self.pauses.limit.is_some());
        self.watch(|seen| (Vec::new(), seen.ended()));
        if self.stopping {
            return;
        }
        self.actions.extend(error.clone().map(|error| Action::Record(Role::System, error)));
        error.take_if(|_| self.pauses.limit.is_some());
        if self.held.is_empty() || self.pauses.current().is_some() {
            let (usage, background) = (self.pauses.spent.usage, self.protocol.has_background());
            let fault = if let Some(Refusal::Account(fault)) = refusal { Some(fault) } else { None };
            self.tell(|launch| Event::TurnEnded { launch, error, usage, background, fault });
        }
        // The pause may have been lifted while the turn was still ending.
        self.go_on(was_paused && self.pauses.current().is_none());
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
        if std::mem::replace(&mut self.pauses.spent.usage, usage) != usage {
            (self.tries, self.pauses.is_counted) = (0, false);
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

    fn receipt(&mut self, message: Message, taken: bool) {
        if let Some(delivery) = message.mail {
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
