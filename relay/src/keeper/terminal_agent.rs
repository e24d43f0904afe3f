//! An agent at a terminal. Its [`Turns`] are a chat's, but its keys belong to a person, so it is
//! heard and woken through a socket of the keeper's: by its [`hooks`], or as Codex's server.
//!
//! Each connection is a numbered peer. A protocol hears `{"peer": N, SOURCE: message}` and sends
//! `{"to": N, "message": …}`.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use towline_proto::DeliveryId;
use towline_proto::work::Event;

use super::chat::BACKLOG;
use super::input::Input;
use super::logs::{Logs, record};
pub(crate) use super::peers::Socket;
use crate::agents::claude::transcripts;
use crate::agents::codex::view;
use crate::agents::driver::Driver;
use crate::agents::hooks;
use crate::agents::turns::{Action, Phase, Turns};
use crate::prelude::*;
use crate::process::log::Writer;
use crate::process::{AgentPlan, Folder, Link, Process};

pub(crate) struct TerminalAgent {
    pub(super) turns: Turns,
    /// Without a link, nothing is known of its turns.
    pub(super) is_linked: bool,
    keys: Input,
    pub(super) peers: HashMap<u64, Input>,
    /// Only a chat in its terminal view has one.
    transcript: Option<Writer>,
    /// Where Claude says what each of its processes is doing, and the conversation to look for.
    pub(super) status: Option<(PathBuf, Value)>,
    transcripts: transcripts::Transcripts,
    /// Claude writes an answer down a moment after its hooks have run, so its files are due another look.
    pub(super) may_write: bool,
}

impl TerminalAgent {
    /// None unless the plan is a terminal agent's.
    pub(crate) fn new(
        plan: &AgentPlan,
        folder: &Folder,
        process: &Process,
        keys: &Input,
    ) -> Result<Option<Self>> {
        let Some(terminal) = &plan.terminal else { return Ok(None) };
        let protocol: Box<dyn Driver> = match terminal.link {
            Some(Link::Codex { .. }) => Box::new(view::CodexView::new(plan.clone(), terminal.prompted)),
            // With no link it hears nothing, and so is never idle.
            Some(Link::Hooks) | None => Box::new(hooks::Hooks::new(terminal.prompted)),
        };
        let mut turns = Turns::new(protocol, folder.launch(), process.started(folder.launch()));
        turns.is_typed = !terminal.prompted;
        if terminal.link.is_some() {
            turns.tell_abilities();
        }
        let transcript = Some(folder.transcript()).filter(|path| path.exists()).map(Writer::create);
        let transcript = transcript.transpose().map_err(Error::io("cannot open the transcript"))?;
        Ok(Some(Self {
            turns,
            is_linked: terminal.link.is_some(),
            keys: keys.clone(),
            peers: HashMap::new(),
            transcript,
            status: None,
            transcripts: Default::default(),
            may_write: false,
        }))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.turns.phase == Phase::Busy
    }

    pub(crate) fn is_full(&self) -> bool {
        self.turns.held_bytes() >= BACKLOG
    }

    pub(crate) fn transcript_end(&self) -> Option<u64> {
        self.transcript.as_ref().map(Writer::end)
    }

    /// A chat's turns are never typed, since an Enter could answer a permission prompt.
    pub(crate) fn takes(&self, mail: Option<&DeliveryId>) -> bool {
        self.transcript.is_some() || mail.is_some()
    }

    /// The process has ended.
    pub(crate) fn end(&mut self, logs: &mut Logs) {
        self.count(transcripts::Transcripts::look_again);
        self.turns.close();
        self.perform(logs);
    }

    pub(super) fn count(&mut self, look: impl FnOnce(&mut transcripts::Transcripts) -> Vec<Value>) {
        let answers = look(&mut self.transcripts);
        if !answers.is_empty() {
            self.turns.hear(&json!({"usage": answers}).to_string());
        }
    }

    pub(crate) fn perform(&mut self, logs: &mut Logs) {
        let mut events: Vec<Event> = Vec::new();
        for action in self.turns.actions() {
            match action {
                Action::Send(send) => {
                    if let Some(peer) = send["to"].as_u64().and_then(|peer| self.peers.get(&peer)) {
                        peer.write(format!("{}\n", send["message"]).into_bytes());
                    }
                }
                Action::Press(keys) => self.keys.write(keys.into()),
                Action::Record(role, text) => {
                    self.transcript.iter_mut().for_each(|transcript| record(role, &text, transcript));
                }
                Action::Tell(event) => events.push(event),
            }
        }
        logs.tell(&events);
    }
}
