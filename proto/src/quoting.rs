//! Quoting text so that it stays text: for a shell that is not known, and for an agent.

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

/// Somebody else's text, as lines that each start with ">".
pub fn block_quote(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    text.split(['\n', '\r', '\u{2028}', '\u{2029}']).map(|line| format!("> {}\n", inert(line))).collect()
}

/// Agents read a word that starts with an at sign as a file to include.
fn inert(line: &str) -> String {
    let before = std::iter::once(' ').chain(line.chars());
    let escaped = before.zip(line.chars()).map(|pair| match pair {
        (before, '@') if !before.is_ascii_alphanumeric() => "\\@".to_owned(),
        (_, c) if c.is_control() && c != '\t' => c.escape_default().to_string(),
        (_, c) => c.to_string(),
    });
    escaped.collect()
}

#[cfg(test)]
mod mention_tests {
    #[test]
    fn a_file_mention_is_escaped_and_an_address_is_not() {
        assert_eq!(super::inert("@a.txt (@b) me@box \x1b"), r"\@a.txt (\@b) me@box \u{1b}");
    }
}
