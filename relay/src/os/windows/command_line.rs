//! A process gets its arguments as one line. The standard library writes that line, but cannot
//! start a process in a pseudo console, so for terminals it is written here.

use std::io;
use std::process::Command;

use crate::os::{self, LINE_FLAGS};
use crate::prelude::*;

/// The line, if the command only hands one to the shell.
pub(super) fn shell_line<'a, A: AsRef<OsStr>>(program: &OsStr, arguments: &'a [A]) -> Option<&'a OsStr> {
    let (line, flags) = arguments.split_last()?;
    let is_shell = program.eq_ignore_ascii_case(os::plain_shell());
    (is_shell && flags.iter().map(AsRef::as_ref).eq(LINE_FLAGS.map(OsStr::new))).then(|| line.as_ref())
}

fn is_batch(program: &OsStr) -> bool {
    let extension = Path::new(program).extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("cmd") || extension.eq_ignore_ascii_case("bat")
}

/// cmd.exe drops all that follows a line break, and nothing escapes one.
pub(super) fn check(command: &Command) -> io::Result<()> {
    let program = command.get_program();
    let breaks = |word: &OsStr| word.as_encoded_bytes().iter().any(|byte| b"\r\n".contains(byte));
    if (is_batch(program) || program.eq_ignore_ascii_case(os::plain_shell()))
        && command.get_args().any(breaks)
    {
        let why = "cmd.exe, which runs it, cannot take an argument that has a line break";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(())
}

/// The file to run, and its command line.
pub(super) fn of(command: &Command) -> io::Result<(PathBuf, OsString)> {
    check(command)?;
    let (program, arguments) = (command.get_program(), Vec::from_iter(command.get_args()));
    if let Some(quoted) = shell_line(program, &arguments) {
        return Ok((program.into(), format!("cmd.exe {} {}", LINE_FLAGS.join(" "), quoted.display()).into()));
    }
    let batch = is_batch(program);
    let words = [program].into_iter().chain(arguments).map(|word| quoted(&word.to_string_lossy(), batch));
    let line = Vec::from_iter(words).join(" ");
    Ok(match batch {
        true => (os::plain_shell(), format!("cmd.exe /e:on /v:off /d /s /c \"{line}\"").into()),
        false => (program.into(), line.into()),
    })
}

/// One word, as a C runtime reads it back, and if `batch` after cmd.exe has read it too.
fn quoted(word: &str, batch: bool) -> String {
    let is_plain =
        |c: char| if batch { c.is_alphanumeric() || "-_./:".contains(c) } else { !" \t\"".contains(c) };
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    let mut text = String::from('"');
    // Backslashes mean something only before a quote.
    let double_backslashes = |text: &mut String| {
        let count = text.len() - text.trim_end_matches('\\').len();
        text.extend(std::iter::repeat_n('\\', count));
    };
    for c in word.chars() {
        match c {
            '"' => {
                double_backslashes(&mut text);
                // cmd.exe knows no backslash, and would take what follows to be outside the quotes.
                text.push_str(if batch { "\"\"" } else { "\\\"" });
            }
            // An empty part of a variable, which keeps the sign from opening another's name.
            '%' if batch => text.push_str("%%cd:~,%"),
            _ => text.push(c),
        }
    }
    double_backslashes(&mut text);
    text + "\""
}
