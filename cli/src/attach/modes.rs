//! What a program's output has changed in the user's terminal, so that exactly that can be undone.

use std::collections::BTreeMap;

use vte::{Params, Parser, Perform};

/// Wrapping and the visible cursor. Every other private mode starts off.
const ON_AT_FIRST: [u16; 2] = [7, 25];
const OTHER_SCREENS: [u16; 3] = [47, 1047, 1049];

#[derive(Default)]
pub(super) struct Modes {
    parser: Parser,
    changes: Changes,
}

#[derive(Default)]
struct Changes {
    /// What undoes each, by the name of what it undoes.
    undo: BTreeMap<String, String>,
    /// The mode by which the other screen was entered.
    other_screen: Option<u16>,
    /// How many keyboard modes have been pushed on the main screen and on the other, which each have a stack.
    pushed: [u32; 2],
}

impl Modes {
    pub(super) fn follow(&mut self, output: &[u8]) {
        self.parser.advance(&mut self.changes, output);
    }

    /// Empty if the output left nothing changed.
    pub(super) fn undoing(self) -> String {
        let Changes { undo, other_screen, pushed: [main, other] } = self.changes;
        let pop = |count: u32| if count > 0 { format!("\x1b[<{count}u") } else { String::new() };
        let screens = match other_screen {
            Some(mode) => format!("{}\x1b[?{mode}l{}", pop(other), pop(main)),
            None => pop(main.saturating_add(other)),
        };
        screens + &String::from_iter(undo.into_values())
    }
}

impl Changes {
    fn set(&mut self, name: &str, is_changed: bool, undo: &str) {
        match is_changed {
            true => self.undo.insert(name.to_owned(), undo.to_owned()),
            false => self.undo.remove(name),
        };
    }

    fn set_private(&mut self, mode: u16, is_on: bool) {
        if OTHER_SCREENS.contains(&mode) {
            self.other_screen = is_on.then_some(mode);
        } else {
            let was_on = ON_AT_FIRST.contains(&mode);
            self.set(
                &format!("?{mode}"),
                is_on != was_on,
                &format!("\x1b[?{mode}{}", if was_on { 'h' } else { 'l' }),
            );
        }
    }
}

impl Perform for Changes {
    fn csi_dispatch(&mut self, params: &Params, lead: &[u8], _: bool, action: char) {
        let numbers = Vec::from_iter(params.iter().map(|param| param[0]));
        let (first, screen) =
            (numbers.first().copied().unwrap_or_default(), usize::from(self.other_screen.is_some()));
        match (lead, action) {
            (b"?", 'h' | 'l') => numbers.iter().for_each(|mode| self.set_private(*mode, action == 'h')),
            (b">", 'u') => self.pushed[screen] = self.pushed[screen].saturating_add(1),
            (b"<", 'u') => self.pushed[screen] = self.pushed[screen].saturating_sub(first.max(1).into()),
            (b"=", 'u') if self.pushed[screen] == 0 => self.set("keyboard", first != 0, "\x1b[=0u"),
            (b">", 'm') if matches!(first, 0 | 4) => {
                self.set("other keys", numbers.get(1).is_some_and(|level| *level != 0), "\x1b[>4m");
            }
            (b"", 'm') => self.set("colours", numbers != [0], "\x1b[0m"),
            // Setting the margins moves the cursor.
            (b"", 'r') => self.set("margins", numbers.iter().any(|line| *line != 0), "\x1b7\x1b[r\x1b8"),
            (b"", 'h' | 'l') if first == 4 => self.set("insertion", action == 'h', "\x1b[4l"),
            (b" ", 'q') => self.set("cursor", first != 0, "\x1b[0 q"),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, lead: &[u8], _: bool, action: u8) {
        match (lead, action) {
            (b"", b'c') => *self = Self::default(),
            (b"", b'=' | b'>') => self.set("keypad", action == b'=', "\x1b>"),
            (b"(", _) => self.set("characters", action != b'B', "\x1b(B"),
            _ => {}
        }
    }

    fn execute(&mut self, byte: u8) {
        const SHIFT_OUT: u8 = 0x0e;
        const SHIFT_IN: u8 = 0x0f;
        if matches!(byte, SHIFT_OUT | SHIFT_IN) {
            self.set("shift", byte == SHIFT_OUT, "\x0f");
        }
    }

    /// The palette, and the colours of the text, the background and the cursor. Each has its reset 100 higher.
    fn osc_dispatch(&mut self, params: &[&[u8]], _: bool) {
        let number = params.first().and_then(|number| str::from_utf8(number).ok()?.parse::<u16>().ok());
        let Some(number @ (4 | 10..=12 | 104 | 110..=112)) = number else { return };
        if params.last().is_some_and(|value| *value != b"?") {
            let undo = format!("\x1b]{}\x1b\\", 100 + number % 100);
            self.set(&undo, number < 100, &undo);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undoing(output: &str) -> String {
        let mut modes = Modes::default();
        output.as_bytes().chunks(3).for_each(|chunk| modes.follow(chunk));
        modes.undoing()
    }

    #[test]
    fn each_change_is_undone_and_nothing_else() {
        for (change, undo) in [
            ("\x1b[?1004h", "\x1b[?1004l"),
            ("\x1b[?25l", "\x1b[?25h"),
            ("\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[>1u", "\x1b[<2u\x1b[?1049l\x1b[<1u"),
            ("\x1b[=5u", "\x1b[=0u"),
            ("\x1b[>4;2m", "\x1b[>4m"),
            ("\x1b[1;31m", "\x1b[0m"),
            ("\x1b[2;9r", "\x1b7\x1b[r\x1b8"),
            ("\x1b[5 q", "\x1b[0 q"),
            ("\x1b=\x1b(0", "\x1b(B\x1b>"),
            ("\x1b]11;#000\x07", "\x1b]111\x1b\\"),
        ] {
            assert_eq!(undoing(change), undo, "{change:?}");
            assert_eq!(undoing(&format!("{change}{undo}")), "", "{change:?}");
        }
        assert_eq!(undoing("text\x1b[2J\x1b]11;?\x07\x1b[?u\x1b[31mred\x1b[m"), "");
    }
}
