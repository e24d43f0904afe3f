//! Whoever watches a dial, if anyone does.

use tokio::sync::mpsc;
use towline_core::DialCaller;
use towline_proto::link::Note;
use towline_proto::{Code, Error, Result};

pub(crate) struct Prompter<'a> {
    attendant: Option<&'a mut DialWatcher>,
    has_answered: bool,
}

impl<'a> Prompter<'a> {
    pub(super) fn new(attendant: Option<&'a mut DialWatcher>) -> Self {
        Self { attendant, has_answered: false }
    }

    pub(super) fn is_present(&self) -> bool {
        self.attendant.is_some()
    }

    pub(super) fn is_interactive(&self) -> bool {
        self.attendant.as_ref().is_some_and(|attendant| attendant.dial_caller.interactive)
    }

    pub(super) fn accepts_new_host_key(&self) -> bool {
        self.attendant.as_ref().is_some_and(|attendant| attendant.dial_caller.accept_new_host_key)
    }

    /// Whether a secret has been typed, which must then not be asked for again.
    pub(super) fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub(super) fn notes(&self) -> Option<mpsc::UnboundedSender<Note>> {
        self.attendant.as_ref().map(|attendant| attendant.notes.clone())
    }

    pub(super) fn note(&self, note: Note) {
        if let Some(notes) = self.notes() {
            let _ = notes.send(note);
        }
    }

    pub(super) fn step(&self, text: impl Into<String>) {
        self.note(Note::Step { text: text.into() });
    }

    pub(super) async fn ask(&mut self, text: String, secret: bool) -> Result<String> {
        let unanswered = || Error::new(Code::LoginFailed, "nobody answered the login's prompt");
        let attendant =
            self.attendant.as_mut().filter(|it| it.dial_caller.interactive).ok_or_else(unanswered)?;
        self.has_answered |= secret;
        attendant.notes.send(Note::Prompt { text, secret }).map_err(|_| unanswered())?;
        attendant.typed.recv().await.ok_or_else(unanswered)
    }
}

/// The caller of `machine add` or `machine connect`, who sees progress and may answer prompts.
pub(crate) struct DialWatcher {
    pub(crate) dial_caller: DialCaller,
    pub(crate) notes: mpsc::UnboundedSender<Note>,
    pub(crate) typed: mpsc::UnboundedReceiver<String>,
}
