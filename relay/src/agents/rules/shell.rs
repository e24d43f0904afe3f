//! Enough of a POSIX shell's grammar to find the words of each command in a line.

use std::ops::Range;

/// Of substitutions within each other.
const DEEPEST: usize = 16;

#[derive(Default)]
pub(crate) struct Word {
    pub(super) span: Range<usize>,
    /// Without its quotes, and without what the shell would substitute.
    pub(super) text: String,
    /// The shell would substitute something in it.
    pub(super) expands: bool,
    /// It may become several words.
    pub(super) splits: bool,
    /// What is substituted may make it, or one of those words, any flag.
    pub(super) may_be_flag: bool,
}

impl Word {
    fn expand(&mut self, splits: bool, anywhere: bool) {
        self.may_be_flag |= anywhere || self.text.is_empty() || self.text.starts_with('-');
        (self.expands, self.splits) = (true, self.splits || splits);
    }
}

/// Every simple command, those in substitutions too, without its redirections. None if the line is
/// malformed, or may run Towline where this does not look.
pub(crate) fn commands(line: &str) -> Option<Vec<Vec<Word>>> {
    let mut reader = Reader { line, at: 0, commands: Vec::new(), documents: Vec::new() };
    reader.list(0)?;
    Some(reader.commands)
}

struct Reader<'a> {
    line: &'a str,
    at: usize,
    commands: Vec<Vec<Word>>,
    /// The here-documents that follow this line: the word that ends each, and whether tabs may precede it.
    documents: Vec<(Word, bool)>,
}

/// For text that a shell may run, and that is not read here.
fn is_harmless(text: &str) -> bool {
    !text.replace(['"', '\'', '\\', '\n'], "").contains("towline")
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.line[self.at..]
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text);
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|next| self.at += next.len_utf8())
    }

    /// Takes `end` too.
    fn until(&mut self, end: char) -> Option<&'a str> {
        self.rest().split_once(end).map(|(text, _)| text).inspect(|text| self.at += text.len() + 1)
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
    }

    /// Reads to the end, or if `depth` is not 0 to the closing parenthesis.
    fn list(&mut self, depth: usize) -> Option<()> {
        (depth <= DEEPEST).then_some(())?;
        let mut words = Vec::new();
        loop {
            self.skip_blanks();
            let operator = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
            if self.rest().starts_with('#') {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            } else if self.rest().starts_with("<(") {
                let start = self.at;
                self.at += 2;
                self.list(depth + 1)?;
                words.push(Word { span: start..self.at, ..Word::default() });
            } else if operator.starts_with(['<', '>']) || self.rest().starts_with("&>") {
                self.at = self.line.len() - operator.len();
                self.redirection(depth)?;
            } else if self.rest().is_empty() || self.rest().starts_with([';', '&', '|', '\n', '(', ')']) {
                self.commands.push(std::mem::take(&mut words));
                match self.next() {
                    None => return (depth == 0).then_some(()),
                    Some(')') if depth > 0 => return Some(()),
                    Some('(') => self.list(depth + 1)?,
                    Some('\n') => self.skip_documents()?,
                    Some(_) => {}
                }
            } else {
                words.push(self.word(depth)?);
            }
        }
    }

    fn redirection(&mut self, depth: usize) -> Option<()> {
        let operators = ["<<<", "<<-", "<<", "&>>", "&>", ">>", ">&", ">|", "<&", "<>", "<", ">"];
        let operator = operators.into_iter().find(|operator| self.eat(operator))?;
        self.skip_blanks();
        let target = self.word(depth)?;
        if matches!(operator, "<<" | "<<-") {
            self.documents.push((Some(target).filter(|end| !end.expands)?, operator == "<<-"));
        }
        Some(())
    }

    fn skip_documents(&mut self) -> Option<()> {
        for (end, strips_tabs) in std::mem::take(&mut self.documents) {
            let start = self.at;
            for line in self.rest().split_inclusive('\n') {
                self.at += line.len();
                if line.trim_end_matches('\n').trim_start_matches(|c| strips_tabs && c == '\t') == end.text {
                    break;
                }
            }
            let text = &self.line[start..self.at];
            let expands =
                self.line[end.span] == end.text && (text.contains("$(") || text.contains(['`', '\\']));
            (!expands || is_harmless(text)).then_some(())?;
        }
        Some(())
    }

    fn word(&mut self, depth: usize) -> Option<Word> {
        let (start, mut word, mut is_quoted) = (self.at, Word::default(), false);
        let ends = |rest: &str| rest.chars().next().is_none_or(|next| " \t\n;&|()<>".contains(next));
        while is_quoted || !ends(self.rest()) {
            match self.next()? {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => word.text += self.until('\'')?,
                '\\' => match self.next()? {
                    '\n' => {}
                    other if is_quoted && !"$`\"\\".contains(other) => word.text.extend(['\\', other]),
                    other => word.text.push(other),
                },
                opening @ ('$' | '`') => {
                    self.substitution(opening, is_quoted, depth)?;
                    word.expand(!is_quoted, !is_quoted);
                }
                '*' | '?' | '[' | '{' if !is_quoted => word.expand(true, false),
                other => word.text.push(other),
            }
        }
        Some(Word { span: start..self.at, ..word })
    }

    fn substitution(&mut self, opening: char, is_quoted: bool, depth: usize) -> Option<()> {
        if opening == '`' {
            self.until('`').filter(|text| is_harmless(text) && !text.contains('\\')).map(drop)
        } else if self.eat("(") {
            self.list(depth + 1)
        } else if self.eat("{") {
            self.until('}').filter(|text| !text.contains(['(', '`', '"', '\'', '{', '\\'])).map(drop)
        } else if !is_quoted && self.eat("'") {
            self.until('\'').filter(|text| !text.ends_with('\\')).map(drop)
        } else {
            Some(())
        }
    }
}
