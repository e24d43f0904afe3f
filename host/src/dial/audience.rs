//! Whoever watches a dial, if anyone does.

use towline_proto::link::Note;

use super::Attendant;

pub(super) struct Audience<'a> {
    attendant: Option<&'a mut Attendant>,
}

impl<'a> Audience<'a> {
    pub(super) fn new(attendant: Option<&'a mut Attendant>) -> Self {
        Self { attendant }
    }

    pub(super) fn note(&self, note: Note) {
        if let Some(attendant) = &self.attendant {
            let _ = attendant.notes.send(note);
        }
    }

    pub(super) fn step(&self, text: impl Into<String>) {
        self.note(Note::Step { text: text.into() });
    }
}
