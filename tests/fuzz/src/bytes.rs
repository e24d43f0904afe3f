//! Changes that know nothing of a format.

use std::ops::Range;

use fastrand::Rng;

/// What means something to JSON, TOML, Markdown, a shell, a terminal or a path, and awkward characters.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\n", "\r", "\r\n", "\n\n", "\t", " ", "    ", "\0", "\"", "'", "\\", "`", "```", "$", "$(", ";", "&", "|",
    "*", "?", "!", "#", "%", "@", ":", "::", "://", "/", "../", ",", ".", "-", "=", "~", "[", "]", "{", "}", "(",
    ")", "<", ">", "</", "<!--", "&#64;", "\x1b[", "\\u0000", "\\ud800", "é", "İ", "世", "😀", "\u{85}",
    "\u{a0}", "\u{2028}", "\u{202e}", "\u{feff}",
];
#[rustfmt::skip]
pub(crate) const NUMBERS: &[&str] = &[
    "0", "1", "2", "-1", "255", "65535", "65536", "4294967295", "4294967296", "9223372036854775807",
    "18446744073709551615", "18446744073709551616", "1.5", "1e300",
];
/// The edges of a byte, and those that start bincode's longer numbers.
const BYTES: [u8; 10] = [0, 1, 0x7f, 0x80, 250, 251, 252, 253, 254, 255];

/// A part of `bytes`: a line, or a run that is mostly short.
fn part(random: &mut Rng, bytes: &[u8]) -> Range<usize> {
    let at = random.usize(..=bytes.len());
    let is_break = |byte: &u8| *byte == b'\n';
    let longest = match random.u8(..6) {
        0 => {
            let start = bytes[..at].iter().rposition(is_break).map_or(0, |before| before + 1);
            return start..bytes[at..].iter().position(is_break).map_or(bytes.len(), |rest| at + rest + 1);
        }
        1 => bytes.len(),
        _ => 12,
    };
    at..bytes.len().min(at + random.usize(..=longest))
}

pub(crate) fn change(random: &mut Rng, bytes: &mut Vec<u8>, donor: &[u8]) {
    let span = part(random, bytes);
    let (at, one) = (span.start, span.start..bytes.len().min(span.start + 1));
    let (replaced, new) = match random.u8(..12) {
        0 => (one.clone(), bytes[one].iter().map(|byte| byte ^ (1 << random.u8(..8))).collect()),
        1 => (one, vec![BYTES[random.usize(..BYTES.len())]]),
        2 => (span.clone(), vec![*random.choice(&BYTES).unwrap(); span.len()]),
        3 => (span, Vec::new()),
        4 => (at..bytes.len(), Vec::new()),
        5 => {
            let times = random.choice([1, 1, 2, 30, 300]).unwrap().min(1 + 20_000 / (1 + span.len()));
            (at..at, bytes[span].repeat(times))
        }
        6 => (span, donor[part(random, donor)].to_vec()),
        7 => (at..at, donor[part(random, donor)].to_vec()),
        8 => {
            let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (start..start + digits, random.choice(NUMBERS).unwrap().as_bytes().to_vec())
        }
        _ => (at..at, random.choice(TOKENS).unwrap().as_bytes().to_vec()),
    };
    bytes.splice(replaced, new);
}
