//! An agent at a terminal. Its [`Turns`] are a chat's, but its keys belong to a person, so it is
//! heard and woken through a socket of the keeper's: by its [`hooks`], or as [`codex`]'s server.
//!
//! Each connection is a numbered peer. A protocol hears `{"peer": N, SOURCE: message}` and sends
//! `{"to": N, "message": …}`.

mod codex;
mod hooks;
mod peers;
mod usage;
mod watch;

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::{Value, json};
use towline_proto::agents::Handed;
use towline_proto::work::Event;
use towline_proto::{DeliveryId, Error, Result};

pub(in crate::launches::keeper) use self::peers::Socket;
use super::turns::{Action, Phase, Protocol, Turns};
use super::{BACKLOG, Input, Logs, record};
use crate::launches::folder::{Folder, Process};
use crate::launches::log::Writer;
use crate::launches::protocol::{AgentPlan, Decision, Link};

pub(in crate::launches::keeper) struct TerminalAgent {
    turns: Turns,
    peers: HashMap<u64, Input>,
    /// Only a chat in its terminal view has one.
    transcript: Option<Writer>,
    /// Where Claude says what each of its processes is doing, and the conversation to look for.
    status: Option<(PathBuf, Value)>,
    transcripts: usage::Transcripts,
    /// Claude writes an answer down a moment after its hooks have run, so its files are due another look.
    may_write: bool,
}

fn addressed(peer: u64, message: Value) -> Value {
    json!({"to": peer, "message": message})
}

impl TerminalAgent {
    /// None unless the plan is a terminal agent's.
    pub(in crate::launches::keeper) fn new(
        plan: &AgentPlan,
        folder: &Folder,
        process: &Process,
    ) -> Result<Option<Self>> {
        let Some(terminal) = &plan.terminal else { return Ok(None) };
        let protocol: Box<dyn Protocol> = match terminal.link {
            Some(Link::Codex { .. }) => Box::new(codex::CodexView::new(plan.clone(), terminal.prompted)),
            // With no link it hears nothing, and so is never idle.
            Some(Link::Hooks) | None => Box::new(hooks::Hooks::new(terminal.prompted)),
        };
        let turns = Turns::new(protocol, folder.launch(), process.started(folder.launch()));
        let transcript = Some(folder.transcript()).filter(|path| path.exists()).map(Writer::create);
        let transcript = transcript.transpose().map_err(Error::io("cannot open the transcript"))?;
        Ok(Some(Self {
            turns,
            peers: HashMap::new(),
            transcript,
            status: None,
            transcripts: Default::default(),
            may_write: false,
        }))
    }

    pub(in crate::launches::keeper) fn is_busy(&self) -> bool {
        self.turns.phase == Phase::Busy
    }

    pub(in crate::launches::keeper) fn is_full(&self) -> bool {
        self.turns.held_bytes() >= BACKLOG
    }

    pub(in crate::launches::keeper) fn transcript_end(&self) -> Option<u64> {
        self.transcript.as_ref().map(Writer::end)
    }

    /// A chat's turns are never typed, since an Enter could answer a permission prompt.
    pub(in crate::launches::keeper) fn takes(&self, mail: Option<&DeliveryId>) -> bool {
        self.transcript.is_some() || mail.is_some()
    }

    pub(in crate::launches::keeper) fn give(
        &mut self,
        text: String,
        mail: Option<DeliveryId>,
        logs: &mut Logs,
    ) {
        self.turns.give(text, mail);
        self.perform(logs);
    }

    pub(in crate::launches::keeper) fn decide(&mut self, decision: &Decision, logs: &mut Logs) {
        self.turns.decide(decision);
        self.perform(logs);
    }

    pub(in crate::launches::keeper) fn confirm(&mut self, mail: Vec<Handed>, logs: &mut Logs) {
        self.turns.confirm(mail);
        self.perform(logs);
    }

    /// The process has ended.
    pub(in crate::launches::keeper) fn end(&mut self, logs: &mut Logs) {
        self.count(usage::Transcripts::look_again);
        self.turns.close();
        self.perform(logs);
    }

    fn count(&mut self, look: impl FnOnce(&mut usage::Transcripts) -> Vec<Value>) {
        let answers = look(&mut self.transcripts);
        if !answers.is_empty() {
            self.turns.hear(&json!({"usage": answers}).to_string());
        }
    }

    pub(in crate::launches::keeper) fn perform(&mut self, logs: &mut Logs) {
        let mut events: Vec<Event> = Vec::new();
        for action in self.turns.actions() {
            match action {
                Action::Send(send) => {
                    if let Some(peer) = send["to"].as_u64().and_then(|peer| self.peers.get(&peer)) {
                        peer.write(format!("{}\n", send["message"]).into_bytes());
                    }
                }
                Action::Record(role, text) => {
                    self.transcript.iter_mut().for_each(|transcript| record(role, &text, transcript));
                }
                Action::Tell(event) => events.push(event),
            }
        }
        logs.tell(&events);
    }
}

#[cfg(test)]
mod tests;
