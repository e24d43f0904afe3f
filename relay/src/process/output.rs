//! Pages of a log: a terminal's as plain lines, a chat's as turns.

use std::io;

use towline_proto::limits;
use towline_proto::records::Mode;
use towline_proto::work::Output;

use super::log::Reader;
use super::plain;

const PAGE: u64 = limits::OUTPUT_PAGE as u64;

/// The last `limit` lines or turns, or as many of them as fit a page.
pub(crate) fn last(log: &Reader, mode: Mode, limit: usize) -> io::Result<Output> {
    let from = log.end.saturating_sub(PAGE).max(log.start);
    let bytes = log.read(from, log.end)?;
    let mut bytes = &bytes[..];
    if from > 0 && mode == Mode::Terminal {
        // The first line may be the rest of one. Keep it only if there is nothing else.
        let cut = bytes.iter().position(|byte| *byte == b'\n').filter(|at| at + 1 < bytes.len());
        bytes = &bytes[cut.map_or(0, |at| at + 1)..];
    }
    let mut output = Output { cursor: log.end, ..Output::default() };
    let mut dropped = from > 0;
    match mode {
        Mode::Chat => {
            // The keeper may be halfway through the last turn.
            output.cursor -= (bytes.len() - whole_lines(bytes, usize::MAX)) as u64;
            output.turns = turns(bytes);
            output.turns.drain(..output.turns.len().saturating_sub(limit));
        }
        Mode::Terminal => loop {
            output.lines = plain::lines(bytes);
            output.lines.drain(..output.lines.len().saturating_sub(limit));
            if fits(&output.lines) {
                break;
            }
            (bytes, dropped) = (&bytes[bytes.len() / 2..], true);
        },
    }
    output.truncated = dropped && output.lines.len() + output.turns.len() < limit;
    Ok(output)
}

/// At most `limit` lines or turns from `cursor` on. A reader that is `following` comes straight
/// back, so it gets an unfinished line only when there is nothing else.
pub(crate) fn after(
    log: &Reader,
    mode: Mode,
    cursor: u64,
    limit: usize,
    following: bool,
) -> io::Result<Output> {
    let from = cursor.clamp(log.start, log.end);
    let bytes = log.read(from, from + PAGE)?;
    let mut length = whole_lines(&bytes, limit);
    let mut output = Output { truncated: cursor < log.start, ..Output::default() };
    match mode {
        Mode::Chat => output.turns = turns(&bytes[..length]),
        Mode::Terminal => {
            let at_end = from + bytes.len() as u64 == log.end;
            let has_room = whole_lines(&bytes, limit.saturating_sub(1)) == length;
            if limit > 0 && (length == 0 || at_end && has_room && !following) {
                length = bytes.len();
            }
            let before = log.read(from.saturating_sub(PAGE), from)?;
            let begun = &before[whole_lines(&before, usize::MAX)..];
            loop {
                output.lines = continued(begun, &bytes[..length]);
                if fits(&output.lines) || length <= 1 {
                    break;
                }
                length /= 2;
            }
        }
    }
    output.cursor = from + length as u64;
    Ok(output)
}

/// The lines of `bytes`, less what an earlier page showed of the line that they go on with. That
/// page may have ended inside a character or an escape sequence, so the line is read whole.
fn continued(begun: &[u8], bytes: &[u8]) -> Vec<String> {
    let mut lines = plain::lines(&[begun, bytes].concat());
    if let (Some(shown), Some(first)) = (plain::lines(begun).first(), lines.first_mut()) {
        match first.strip_prefix(shown) {
            Some("") => drop(lines.remove(0)),
            Some(rest) => *first = rest.to_owned(),
            None => {}
        }
    }
    lines
}

/// How many bytes the first `count` finished lines take.
fn whole_lines(bytes: &[u8], count: usize) -> usize {
    let ends = bytes.iter().enumerate().filter(|(_, byte)| **byte == b'\n');
    ends.take(count).last().map_or(0, |(at, _)| at + 1)
}

fn turns(bytes: &[u8]) -> Vec<towline_proto::records::Turn> {
    let lines = bytes[..whole_lines(bytes, usize::MAX)].split(|byte| *byte == b'\n');
    lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

fn fits(lines: &[String]) -> bool {
    lines.iter().map(String::len).sum::<usize>() <= limits::OUTPUT_PAGE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::log::Writer;

    struct Log(tempfile::TempDir, Writer);

    impl Log {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let writer = Writer::create(folder.path().into()).unwrap();
            Self(folder, writer)
        }

        fn with(&mut self, bytes: impl AsRef<[u8]>) -> Reader {
            self.1.append(bytes.as_ref()).unwrap();
            Reader::open(self.0.path()).unwrap()
        }
    }

    #[test]
    fn a_prompt_is_shown_once_and_its_line_goes_on_from_the_cursor() {
        let mut log = Log::new();
        let first = after(&log.with("one\r\nPort?\x1b[3"), Mode::Terminal, 0, 9, false).unwrap();
        assert_eq!(first.lines, ["one", "Port?"]);
        let next = after(&log.with("1m80\r\ntwo\r\n"), Mode::Terminal, first.cursor, 9, false).unwrap();
        assert_eq!(next.lines, ["80", "two"]);
    }

    #[test]
    fn pages_of_any_size_give_each_line_once() {
        let lines: Vec<_> = (0..20).map(|n| format!("line {n}")).collect();
        let mut log = Log::new();
        let reader = log.with(lines.join("\r\n"));
        for limit in 1..=21 {
            let (mut seen, mut cursor) = (Vec::new(), 0);
            while cursor < reader.end {
                let page = after(&reader, Mode::Terminal, cursor, limit, false).unwrap();
                assert!(page.lines.len() <= limit);
                seen.extend(page.lines);
                cursor = page.cursor;
            }
            assert_eq!(seen, lines, "limit {limit}");
            assert_eq!(last(&reader, Mode::Terminal, limit).unwrap().lines, lines[20 - limit.min(20)..]);
        }
    }

    #[test]
    fn a_page_of_bytes_that_grow_as_text_stays_within_the_limit() {
        let mut log = Log::new();
        let reader = log.with(vec![0xff; 2 * limits::OUTPUT_PAGE]);
        for page in [after(&reader, Mode::Terminal, 0, 9, false), last(&reader, Mode::Terminal, 9)] {
            assert!((1..=limits::OUTPUT_PAGE).contains(&page.unwrap().lines.concat().len()));
        }
    }

    #[test]
    fn the_oldest_output_is_dropped_and_cursors_keep_their_meaning() {
        let mut log = Log::new();
        let filler = [b"x".repeat(63), b"\n".to_vec()].concat().repeat(1024);
        (0..200).for_each(|_| log.1.append(&filler).unwrap());
        let mark = log.1.end();
        log.1.append(b"marked\n").unwrap();
        (0..200).for_each(|_| log.1.append(&filler).unwrap());
        let reader = log.with("");
        assert!(reader.start > 0 && reader.end - reader.start <= limits::KEEPER_LOG);
        assert!(after(&reader, Mode::Terminal, 0, 1, false).unwrap().truncated);
        let page = after(&reader, Mode::Terminal, mark, 1, false).unwrap();
        assert_eq!((page.lines, page.truncated), (vec!["marked".to_owned()], false));
    }
}
