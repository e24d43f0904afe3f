//! Whether mail that a tool was handed is among what the agent's model was given.
//!
//! The host's word of such mail and the tool's result come in either order, so both are kept.

use std::collections::VecDeque;

use towline_proto::MessageId;
use towline_proto::agents::Handed;

/// Of the latest results. It is far more than a model is given while an order is on its way.
const KEPT_BYTES: usize = 512 * 1024;

#[derive(Default)]
pub(crate) struct Seen {
    results: VecDeque<String>,
    expected: Vec<Expected>,
}

struct Expected {
    id: MessageId,
    mark: String,
    lines: Vec<String>,
    /// The host has heard that the model went on without it.
    missed: bool,
}

/// What indenting and JSON's escapes leave as it is.
fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

impl Expected {
    fn is_in(&self, result: &str) -> bool {
        let after = |rest: &'_ str, line: &String| rest.find(line.as_str()).map(|at| at + line.len());
        result.contains(&self.mark)
            && self.lines.iter().try_fold(result, |rest, line| Some(&rest[after(rest, line)?..])).is_some()
    }
}

impl Seen {
    /// Gives the mail that the model has seen already.
    pub(crate) fn expect(&mut self, mail: Vec<Handed>) -> Vec<MessageId> {
        let mut seen = Vec::new();
        for Handed { id, mark, text } in mail {
            // An escape adds letters where such a character stood.
            let is_escaped = |c: char| c.is_control() || !(c.is_ascii() || c.is_alphanumeric());
            let lines = text.split(is_escaped).map(letters).filter(|line| !line.is_empty()).collect();
            self.expected.retain(|earlier| earlier.id != id);
            let expected = Expected { id, mark: letters(&mark), lines, missed: false };
            match self.results.iter().any(|result| expected.is_in(result)) {
                true => seen.push(expected.id),
                false => self.expected.push(expected),
            }
        }
        seen
    }

    /// The model was given a tool's result. Gives the mail that is whole in it.
    pub(crate) fn given(&mut self, result: &str) -> Vec<MessageId> {
        let result = letters(result);
        let seen = self.expected.extract_if(.., |it| it.is_in(&result)).map(|it| it.id).collect();
        self.results.push_back(result);
        while self.results.iter().map(String::len).sum::<usize>() > KEPT_BYTES {
            self.results.pop_front();
        }
        seen
    }

    /// The model calls another tool. Gives the mail that it newly goes on without.
    pub(crate) fn went_on(&mut self) -> Vec<MessageId> {
        let newly = |it: &mut Expected| (!std::mem::replace(&mut it.missed, true)).then(|| it.id.clone());
        self.expected.iter_mut().filter_map(newly).collect()
    }

    /// As [`Seen::went_on`], when no further result can come.
    pub(crate) fn ended(&mut self) -> Vec<MessageId> {
        let missed = self.went_on();
        self.expected.clear();
        missed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_seen(text: &str, result: &str) -> bool {
        let mail = || vec![Handed { id: "msg_1f".into(), mark: "msg_1f".into(), text: text.into() }];
        let (mut early, mut late) = (Seen::default(), Seen::default());
        assert!(early.expect(mail()).is_empty() && late.given(result).is_empty());
        let seen = early.given(result);
        assert_eq!(late.expect(mail()), seen, "the order changes nothing");
        assert_eq!(early.ended().len() + seen.len(), 1);
        !seen.is_empty()
    }

    #[test]
    fn mail_is_seen_however_it_is_indented_or_escaped() {
        let text = "Say \"é\"\r\n\n\tC:\\new\x1b[0m\u{202e}end";
        assert!(is_seen(text, &serde_json::json!({"answer": text, "answerId": "msg_1f"}).to_string()));
        assert!(is_seen(text, "msg_1f  status\n    Say \"é\"\n\n    \tC:\\new\\u{1b}[0m\\u{202e}end\n"));
    }

    #[test]
    fn mail_that_is_cut_anywhere_or_only_alike_is_not_seen() {
        for result in ["msg_1f one\ntwo", "msg_1f one …cut… three", "two\nthree", "msg_2a one\ntwo\nthree"]
        {
            assert!(!is_seen("one\ntwo\nthree", result), "{result}");
        }
    }
}
