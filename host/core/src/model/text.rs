//! Helpers for text from outside.

use sha2::{Digest, Sha256};

/// A short, key-safe stand-in for text from outside.
pub(crate) fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0xff]));
    hex::encode(&hash.finalize()[..16])
}

/// The first `most` characters of `text`, and an ellipsis if there are more.
pub(crate) fn clipped(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The start of `text` as one line.
pub(crate) fn one_line(text: &str, most: usize) -> String {
    clipped(&text.split_whitespace().take(most).collect::<Vec<_>>().join(" "), most)
}

/// Of a `NAME=value`.
pub(crate) fn variable_name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}
