use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait::poll;
use crate::{Fields, Output};

/// A command's arguments: a line that is split as a shell would, or a list taken as it is.
pub trait Words {
    fn words(&self) -> Vec<String>;
}

impl Words for str {
    fn words(&self) -> Vec<String> {
        shlex::split(self).unwrap_or_else(|| panic!("unbalanced quotes in {self}"))
    }
}

impl Words for String {
    fn words(&self) -> Vec<String> {
        self.as_str().words()
    }
}

impl<S: AsRef<str>> Words for [S] {
    fn words(&self) -> Vec<String> {
        self.iter().map(|word| word.as_ref().to_owned()).collect()
    }
}

impl<S: AsRef<str>, const N: usize> Words for [S; N] {
    fn words(&self) -> Vec<String> {
        self.as_slice().words()
    }
}

impl<S: AsRef<str>> Words for Vec<S> {
    fn words(&self) -> Vec<String> {
        self.as_slice().words()
    }
}

impl<W: Words + ?Sized> Words for &W {
    fn words(&self) -> Vec<String> {
        (**self).words()
    }
}

/// Somewhere to type `towline`: a binary, a whole environment and a folder.
#[derive(Clone, Debug)]
pub struct Shell {
    pub program: PathBuf,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// The world's folder for files that tests make.
    pub(crate) scratch: PathBuf,
    pub(crate) stdin: Vec<u8>,
}

impl Shell {
    pub fn with(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut shell = self.clone();
        shell.env.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
        shell
    }

    pub fn without(&self, name: &str) -> Self {
        let mut shell = self.clone();
        shell.env.remove(name);
        shell
    }

    /// The same place, acting as another name.
    pub fn named(&self, name: &str) -> Self {
        self.with("TOWLINE_ACTOR", name)
    }

    pub fn inside(&self, folder: impl AsRef<Path>) -> Self {
        Self { cwd: folder.as_ref().to_owned(), ..self.clone() }
    }

    pub fn with_stdin(&self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self.clone() }
    }

    /// The same environment, running another program in place of `towline`.
    pub fn running(&self, program: impl AsRef<Path>) -> Self {
        Self { program: program.as_ref().to_owned(), ..self.clone() }
    }

    /// The user's home on this machine.
    pub fn user_home(&self) -> PathBuf {
        self.env["HOME"].clone().into()
    }

    /// The host's or relay's home.
    pub fn home(&self) -> PathBuf {
        self.env["TOWLINE_HOME"].clone().into()
    }

    /// For a test that must set up the process itself.
    pub fn command(&self, words: impl Words) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words.words()).env_clear().envs(&self.env).current_dir(&self.cwd);
        command
    }

    /// Starts `towline WORDS` and leaves it running.
    #[track_caller]
    pub fn spawn(&self, words: impl Words) -> Background {
        self.spawn_command(self.command(words))
    }

    /// Starts what [`Shell::command`] gave.
    #[track_caller]
    pub fn spawn_command(&self, mut command: Command) -> Background {
        let file = || NamedTempFile::new_in(&self.scratch).expect("a scratch file");
        let (mut stdin, stdout, stderr) = (file().into_file(), file(), file());
        stdin.write_all(&self.stdin).and_then(|()| stdin.rewind()).expect("stdin is written");
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        match command.spawn() {
            Ok(child) => Background { line, child, stdout, stderr },
            Err(cause) => panic!("cannot start {line:.600}: {cause}"),
        }
    }

    /// Starts `towline --json WORDS` and leaves it running.
    #[track_caller]
    pub fn spawn_json(&self, words: impl Words) -> Background {
        self.spawn([vec!["--json".to_owned()], words.words()].concat())
    }

    /// Runs `towline WORDS`, however it ends.
    #[track_caller]
    pub fn run(&self, words: impl Words) -> Output {
        self.spawn(words).finish()
    }

    /// Runs `towline --json WORDS`, however it ends.
    #[track_caller]
    pub fn json(&self, words: impl Words) -> Output {
        self.spawn_json(words).finish()
    }

    /// The JSON result of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, words: impl Words) -> Value {
        self.json(words).exits(0).result()
    }

    /// The plain output of a command that must succeed.
    #[track_caller]
    pub fn plain(&self, words: impl Words) -> String {
        self.run(words).exits(0).stdout
    }

    /// The JSON error of a command that must fail with `code`.
    #[track_caller]
    pub fn refused(&self, code: &str, words: impl Words) -> Value {
        self.json(words).refusal(code)
    }

    /// Runs a script with `sh -c`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        self.running("/bin/sh").run(["-c", script])
    }

    /// Repeats a command until `path` of its result is `expected`, and gives that result.
    #[track_caller]
    pub fn until(&self, words: impl Words, path: &str, expected: impl Into<Value>) -> Value {
        let (pointer, expected) = (format!("/result/{}", path.replace('.', "/")), expected.into());
        let mut last = String::new();
        let found = poll(|| {
            let output = self.json(&words);
            last = output.to_string();
            (output.document().pointer(&pointer) == Some(&expected)).then(|| output.result())
        });
        match found {
            Some(result) => result,
            None => panic!("gave up waiting for {path} to be {expected}\n{last}"),
        }
    }

    /// Waits for mail and acknowledges it, giving at least one message.
    #[track_caller]
    pub fn take_mail(&self) -> Vec<Value> {
        let result = self.ok("check --wait --take --timeout-ms 55000");
        assert!(result["timedOut"] == false, "no mail came: {result:#}");
        result.list("messages").to_vec()
    }

    /// The host's process, which must be running and linked.
    #[track_caller]
    pub fn host_pid(&self) -> u32 {
        self.pid("runtime.pid")
    }

    /// This machine's relay, which must be running.
    #[track_caller]
    pub fn relay_pid(&self) -> u32 {
        self.pid("relay.pid")
    }

    #[track_caller]
    fn pid(&self, path: &str) -> u32 {
        let status = self.ok("status");
        status.at(path).as_u64().unwrap_or_else(|| panic!("no {path} in {status:#}")) as u32
    }
}

/// A command that is still running. Dropping it kills it.
pub struct Background {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let ended = poll(|| self.child.try_wait().expect("our own child"));
        let status = ended.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        let (command, stdout, stderr) = (self.line.clone(), self.stdout(), self.stderr());
        let output = Output { command, status: status.unwrap_or(-1), stdout, stderr };
        assert!(ended.is_some(), "gave up waiting for a command to end\n{output}");
        output
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).expect("a scratch file")).into_owned()
}
