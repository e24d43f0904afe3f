//! Printing results and errors, as plain text or JSON.

pub(crate) mod graph;
mod page;
mod progress;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};

use serde_json::{Value, json};
use towline_proto::{Error, Result};
use towline_relay::Home;

use crate::calling::RequestId;

pub(crate) use page::{Page, age, counted, gist, quoted};
pub(crate) use progress::Progress;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Plain,
    Quiet,
    Json,
}

/// Whether anybody still reads stdout. A closed pipe is no failure of the command.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    Present,
    Gone,
}

pub(crate) struct Console {
    pub(crate) format: Format,
    request: String,
    words: &'static str,
    args: Vec<OsString>,
    from: Option<String>,
}

impl Console {
    pub(crate) fn new(format: Format, request: &RequestId) -> Self {
        Self { format, request: request.as_str().to_owned(), words: "", args: Vec::new(), from: None }
    }

    /// Lets suggested commands carry on from the one that was typed, as the same name.
    pub(crate) fn after(self, words: &'static str, args: Vec<OsString>, from: Option<String>) -> Self {
        Self { words, args, from, ..self }
    }

    /// A command for the caller to run next. `line` is already quoted for a shell.
    pub(crate) fn command(&self, line: &str) -> String {
        let is_name = |from: &&String| matches!(from.parse(), Ok(towline_proto::Address::Name { .. }));
        let Some(from) = self.from.as_ref().filter(is_name) else { return format!("towline {line}") };
        let mut splits = line.match_indices(" -- ").map(|(at, mark)| (&line[..at], &line[at + mark.len()..]));
        // One inside quotes is part of a value.
        match splits.find(|(flags, _)| shlex::split(flags).is_some()) {
            Some((flags, program)) => format!("towline {flags} --from {from} -- {program}"),
            None => format!("towline {line} --from {from}"),
        }
    }

    /// The typed command, going on from `cursor`.
    fn again(&self, cursor: &str) -> String {
        let mut line = format!("towline {}", self.words);
        let mut args = self.args.iter().map(|arg| arg.to_string_lossy());
        while let Some(arg) = args.next() {
            if arg == "--cursor" {
                args.next();
            } else if !arg.starts_with("--cursor=") {
                line += &format!(" {}", quoted(&arg));
            }
        }
        format!("{line} --cursor {}", quoted(cursor))
    }

    /// Prints `result` if JSON was asked for, and otherwise what `render` makes of it.
    pub(crate) fn print(&self, result: &Value, render: impl FnOnce(&mut Page)) -> Result<Reader> {
        if self.format == Format::Json {
            return write(self.document(true, result).as_bytes());
        }
        let mut page = Page::new(self);
        render(&mut page);
        let (text, asides) = page.finish();
        let reader = write(text.as_bytes());
        tell(&asides);
        reader
    }

    /// What `render` would print.
    pub(crate) fn plain(&self, render: impl FnOnce(&mut Page)) -> String {
        let mut page = Page::new(self);
        render(&mut page);
        page.finish().0
    }

    pub(crate) fn request(&self) -> &str {
        &self.request
    }

    /// Gives the exit status.
    pub(crate) fn fail(&self, error: &Error) -> u8 {
        if self.format != Format::Json || write(self.document(false, &json!(error)).as_bytes()).is_err() {
            self.complain(error);
        }
        error.code.exit_status()
    }

    /// Puts an error on stderr whatever the format, as when stdout already holds the result.
    pub(crate) fn complain(&self, error: &Error) {
        let mut page = Page::new(self);
        let (first, rest) = error.message.split_once('\n').unwrap_or((&error.message, ""));
        page.line(format!("error[{}]: {first}", error.code));
        page.block(rest);
        for step in &error.data.next_steps {
            page.line(format!("  next: {step}"));
        }
        tell(&page.finish().0);
    }

    /// On stderr whatever the format.
    pub(crate) fn warn(&self, text: &str) {
        tell(self.plain(|page| page.line(format!("warning: {text}"))));
    }

    fn document(&self, ok: bool, content: &Value) -> String {
        let runtime = Home::find().ok().flatten().map(|home| home.host);
        let key = if ok { "result" } else { "error" };
        let document = json!({"id": self.request, "ok": ok, key: content, "_meta": {"runtimeId": runtime}});
        escaped(&format!("{document:#}\n"))
    }
}

/// JSON escapes only the ASCII controls, and it is read in terminals too.
pub(crate) fn escaped(json: &str) -> String {
    let mut text = String::new();
    for c in json.chars() {
        match c {
            '\n' => text.push(c),
            c if page::is_control(c) => text += &format!("\\u{:04x}", c as u32),
            c => text.push(c),
        }
    }
    text
}

/// Writes to stdout as it is, and flushes.
pub(crate) fn write(bytes: &[u8]) -> Result<Reader> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(Reader::Present),
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(cause) => {
            let mut error = Error::io("cannot write the output")(cause);
            error.data.effects_applied = None;
            Err(error)
        }
    }
}

/// Writes to stderr as it is. If that fails there is nowhere left to say so.
pub(crate) fn tell(text: impl AsRef<[u8]>) {
    let _ = io::stderr().write_all(text.as_ref());
}
