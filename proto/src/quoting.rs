//! Spelling the words of a printed command, for a reader whose shell is not known.

use std::borrow::Cow;

/// One word as PowerShell, cmd and POSIX shells all read it. A word that has no such spelling
/// gets PowerShell's on Windows, and the POSIX one elsewhere.
pub fn quoted(word: &str) -> Cow<'_, str> {
    if stands_bare(word) {
        word.into()
    } else if survives_double_quotes(word) {
        format!("\"{word}\"").into()
    } else if cfg!(windows) {
        let doubled = |c| std::iter::repeat_n(c, if matches!(c, '\'' | '‘'..='‛') { 2 } else { 1 });
        format!("'{}'", word.chars().flat_map(doubled).collect::<String>()).into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

/// PowerShell takes `@all` for a variable and `a,b` for an array, and cuts `-a.b` in two.
fn stands_bare(word: &str) -> bool {
    let others = if word.starts_with('-') && !word.starts_with("--") { "-_" } else { "-_./:=+@" };
    !word.is_empty()
        && !word.starts_with(['@', '='])
        && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// A backslash survives unless it stands before another or the closing quote; cmd expands `%A%`.
fn survives_double_quotes(word: &str) -> bool {
    !word.contains(|c: char| c.is_control() || matches!(c, '"' | '$' | '`' | '!' | '“'..='„'))
        && !word.contains(r"\\")
        && !word.ends_with('\\')
        && word.matches('%').count() < 2
}
