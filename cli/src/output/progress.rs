use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use towline_proto::link::Note;
use towline_proto::{Code, Error, Result};

use super::console::{Console, Format, tell};
use super::page::shown;
use crate::client::Attendant;

/// Shows a long call's steps on stderr, and puts its questions to the person at the terminal.
pub(crate) struct Progress {
    silent: bool,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub(crate) fn new(console: &Console) -> Self {
        Self { silent: console.format != Format::Plain, bar: None }
    }

    /// Gets a yes for something that cannot be undone, from a person at a terminal.
    pub(crate) fn confirm(action: &str) -> Result<()> {
        if !io::stdin().is_terminal() {
            return Err(Error::invalid(format!("this would {action}: confirm with --yes")));
        }
        match Self::prompt(&format!("This will {action}. Go on? [y/N]"), false)
            .unwrap_or_default()
            .trim()
            .to_lowercase()
            .as_str()
        {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new(Code::Forbidden, "not confirmed; nothing was removed")),
        }
    }

    /// Asks on stderr and reads a line. None if there is no answer.
    pub(crate) fn prompt(text: &str, secret: bool) -> Option<String> {
        let text = shown(text.trim_end(), "\n") + " ";
        if secret {
            return rpassword::prompt_password(text).ok();
        }
        tell(text);
        io::stdin().lines().next()?.ok()
    }
}

impl Attendant for Progress {
    fn can_answer(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    fn note(&mut self, note: Note) -> Option<String> {
        match note {
            Note::Prompt { text, secret } => {
                self.bar = None;
                return self.can_answer().then(|| Self::prompt(&text, secret))?;
            }
            _ if self.silent => {}
            Note::Step { text } => {
                self.bar = None;
                tell(shown(&text, "") + "\n");
            }
            Note::Progress { text, done, total } => {
                self.bar.get_or_insert_with(|| bar(shown(&text, ""), total)).set_position(done);
            }
        }
        None
    }
}

fn bar(text: String, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::Abandon);
    if bar.is_hidden() {
        tell(format!("{text}\n"));
    }
    bar.with_message(text)
}
