//! Terminal output as the lines that a person would have seen, with no escape sequences.
//!
//! Unlike a screen it has no size, so long lines stay whole and any part of a log can be read alone.

use vte::{Params, Parser, Perform};

/// How many blanks cursor movements may add in all, since a few bytes can ask for thousands.
const PADDING: usize = 64 * 1024;

/// An unfinished last line is included unless it is blank.
pub(crate) fn lines(bytes: &[u8]) -> Vec<String> {
    let mut page = Page { rows: vec![Vec::new()], row: 0, column: 0, padding: PADDING };
    // vte takes quadratic time over bytes that are not UTF-8. The last character may be unfinished.
    let text = String::from_utf8_lossy(bytes);
    Parser::new().advance(&mut page, text.strip_suffix('\u{fffd}').unwrap_or(&text).as_bytes());
    let mut lines: Vec<_> =
        page.rows.iter().map(|row| String::from_iter(row).trim_end().to_owned()).collect();
    lines.pop_if(|last| last.is_empty());
    lines
}

struct Page {
    rows: Vec<Vec<char>>,
    row: usize,
    column: usize,
    padding: usize,
}

impl Page {
    /// The current row, long enough to reach the cursor.
    fn reach(&mut self) -> &mut Vec<char> {
        let row = &mut self.rows[self.row];
        let blanks = self.column.saturating_sub(row.len()).min(self.padding);
        self.padding -= blanks;
        row.resize(row.len() + blanks, ' ');
        self.column = self.column.min(row.len());
        row
    }
}

impl Perform for Page {
    fn print(&mut self, c: char) {
        if c.is_control() && c != '\t' {
            return;
        }
        self.reach();
        let row = &mut self.rows[self.row];
        match row.get_mut(self.column) {
            Some(cell) => *cell = c,
            None => row.push(c),
        }
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => {
                (self.row, self.column) = (self.row + 1, 0);
                if self.row == self.rows.len() {
                    self.rows.push(Vec::new());
                }
            }
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, private: &[u8], _: bool, action: char) {
        if !private.is_empty() {
            return;
        }
        let first = params.iter().flatten().next().map_or(0, |n| usize::from(*n));
        let count = first.max(1);
        let last_row = self.rows.len() - 1;
        let row = &mut self.rows[self.row];
        let (length, at) = (row.len(), self.column.min(row.len()));
        match (action, first) {
            ('A', _) => self.row = self.row.saturating_sub(count),
            ('B', _) => self.row = last_row.min(self.row + count),
            ('C', _) => self.column = self.column.saturating_add(count),
            ('D', _) => self.column = self.column.saturating_sub(count),
            ('F', _) => (self.row, self.column) = (self.row.saturating_sub(count), 0),
            ('G', _) => self.column = count - 1,
            // With no screen there is no place to go to, so what follows is kept after the rest.
            ('H' | 'f' | 'd', _) => self.column = length + usize::from(length > 0),
            ('J', 0) => {
                row.truncate(at);
                self.rows.truncate(self.row + 1);
            }
            ('K', 0) => row.truncate(at),
            ('K', 1) => row[..at].fill(' '),
            ('K', 2) => row.clear(),
            ('P', _) => drop(row.drain(at..length.min(at + count))),
            ('X', _) => row[at..length.min(at + count)].fill(' '),
            ('@', _) => {
                let blanks = count.min(self.padding);
                self.padding -= blanks;
                row.splice(at..at, std::iter::repeat_n(' ', blanks));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_reads_as_it_looked() {
        let cases: [(&str, &[&str]); 7] = [
            ("\x1b[1;31mred\x1b[0m\r\n\x1b]0;title\x07$ ", &["red", "$"]),
            ("10%\r50%\r100%\r\n\r\nend\r\n", &["100%", "", "end"]),
            ("lz\x08\x1b[Ks\ta\x07\n", &["ls\ta"]),
            ("a: wait\r\nb: wait\r\n\x1b[2A\x1b[Ja: ok\r\nb: ok\r\n", &["a: ok", "b: ok"]),
            ("one\x1b[2Ctwo\x1b[5;1Hthree", &["one  two three"]),
            ("ac\x08\x1b[@b\r\nxyz\r\x1b[P", &["abc", "yz"]),
            ("héllo \u{9b}\x7f世界", &["héllo 世界"]),
        ];
        for (written, seen) in cases {
            assert_eq!(lines(written.as_bytes()), seen, "{written:?}");
        }
    }

    #[test]
    fn any_bytes_give_bounded_lines_free_of_control_characters() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["\x1b[", "\x1b[", "65535", "1", "2", "A", "B", "C", "G", "J", "K", "P", "X", "@", "\n"];
        for _ in 0..300 {
            let mut bytes = Vec::new();
            for _ in 0..300 {
                match random.usize(..pieces.len() + 2) {
                    n if n < pieces.len() => bytes.extend(pieces[n].bytes()),
                    _ => bytes.push(random.u8(..)),
                }
            }
            let text = lines(&bytes).concat();
            assert!(text.len() <= PADDING + 3 * bytes.len());
            assert!(!text.contains(|c: char| c.is_control() && c != '\t'), "{bytes:?}");
        }
    }
}
