//! What a terminal shows now, for those who attach to it or paste into it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use child::Terminal;
use towline_proto::work::Size;

use crate::os::child;

pub(crate) struct Screen {
    terminal: Terminal,
    /// The size that it was made with.
    own_size: Size,
    parser: vt100::Parser<Answers>,
}

/// What a terminal would say when asked where its cursor is, or what it is.
#[derive(Default)]
struct Answers(Vec<u8>);

impl vt100::Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        private: Option<u8>,
        _: Option<u8>,
        params: &[&[u16]],
        action: char,
    ) {
        let ((row, column), (_, width)) = (screen.cursor_position(), screen.size());
        match (private, params, action) {
            (None, [[6]], 'n') => {
                self.0.extend(format!("\x1b[{};{}R", row + 1, width.min(column + 1)).bytes())
            }
            (None, [] | [[0]], 'c') => self.0.extend(b"\x1b[?1;2c"),
            _ => {}
        }
    }
}

fn blank(rows: u16, cols: u16) -> vt100::Parser<Answers> {
    vt100::Parser::new_with_callbacks(rows, cols, 0, Answers::default())
}

/// Every cell takes memory, and a terminal that does not know its size says zero.
pub(crate) fn bounded(size: Size) -> Size {
    let within = |given: u16, usual, most| if given == 0 { usual } else { given.clamp(2, most) };
    Size { rows: within(size.rows, 24, 500), cols: within(size.cols, 80, 1000) }
}

impl Screen {
    pub(super) fn new(terminal: Terminal, size: Size) -> Self {
        Self { terminal, own_size: size, parser: blank(size.rows, size.cols) }
    }

    /// Gives the answers to any questions among `bytes`.
    pub(super) fn show(&mut self, bytes: &[u8]) -> Vec<u8> {
        // vt100 can panic, as on a wide character that a resize has cut in two. That costs the
        // picture, and must not cost the process.
        if catch_unwind(AssertUnwindSafe(|| self.parser.process(bytes))).is_err() {
            let (rows, cols) = self.parser.screen().size();
            let modes = self.parser.screen().input_mode_formatted();
            self.parser = blank(rows, cols);
            self.parser.process(&modes);
        }
        std::mem::take(&mut self.parser.callbacks_mut().0)
    }

    pub(super) fn resize(&mut self, size: Size) {
        let size = bounded(size);
        if self.terminal.resize(size).is_ok() {
            self.parser.screen_mut().set_size(size.rows, size.cols);
        }
    }

    pub(super) fn restore_size(&mut self) {
        self.resize(self.own_size);
    }

    pub(super) fn redraw(&self) -> Vec<u8> {
        let screen = self.parser.screen();
        let enter: &[u8] = if screen.alternate_screen() { b"\x1b[?1049h" } else { b"" };
        [enter, &screen.state_formatted()].concat()
    }

    pub(super) fn size(&self) -> Size {
        let (rows, cols) = self.parser.screen().size();
        Size { rows, cols }
    }

    pub(super) fn text(&self) -> String {
        self.parser.screen().contents()
    }

    /// Whether a program has taken the whole screen.
    pub(super) fn is_taken(&self) -> bool {
        self.parser.screen().alternate_screen()
    }

    pub(super) fn rows(&self) -> Vec<String> {
        let screen = self.parser.screen();
        let mut rows: Vec<_> = screen.rows(0, screen.size().1).map(|row| row.trim_end().to_owned()).collect();
        while rows.pop_if(|row| row.is_empty()).is_some() {}
        rows
    }

    /// `text` as a terminal would paste it.
    pub(super) fn paste(&self, text: &str) -> Vec<u8> {
        let text = printable(text);
        let bracketed = self.parser.screen().bracketed_paste();
        if bracketed { format!("\x1b[200~{text}\x1b[201~") } else { text }.into_bytes()
    }
}

/// Without control characters, text can neither end a paste early nor press keys.
pub(crate) fn printable(text: &str) -> String {
    text.trim_end().replace('\t', "    ").replace(|c: char| c.is_control() && c != '\n', "")
}
