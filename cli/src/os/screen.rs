//! The size of the user's terminal.

use std::io::{self, IsTerminal};

use crossterm::terminal;
use towline_proto::work::Size;

/// The size of the terminal that this process is in, if it is in one.
pub(crate) fn screen() -> Option<Size> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return None;
    }
    let (cols, rows) = terminal::size().ok().filter(|&(cols, rows)| cols > 0 && rows > 0).unwrap_or((80, 24));
    Some(Size { rows, cols })
}
