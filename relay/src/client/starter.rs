//! Starting the host or relay of a home, while others may be doing the same.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use crate::prelude::*;
use crate::{Home, os, variables};

/// A large store takes some seconds to open after a crash.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(3);

pub(crate) struct Starter<'a> {
    home: &'a Home,
    /// This process's own binary if none.
    binary: Option<PathBuf>,
    /// With the file that holds what it prints.
    child: Option<(Child, File)>,
    since: Instant,
}

/// The binary that a home's daemon runs from, if that is not this process's own.
pub(crate) fn usual_binary(home: &Home) -> Option<PathBuf> {
    if home.is_dialled() {
        return Some(home.installed_binary());
    }
    // The user's own may be newer than the home's copy, and has the builds for other machines beside it.
    let is_the_copy =
        env::current_exe().ok()?.parent()? == home.installed_binary().parent()?.canonicalize().ok()?;
    is_the_copy.then(|| home.source_binary().canonicalize().ok())?
}

impl<'a> Starter<'a> {
    pub(crate) fn new(home: &'a Home, binary: Option<PathBuf>) -> Self {
        Self { home, binary, child: None, since: Instant::now() }
    }

    /// Call whenever nobody answers, then try again. Fails once there is no hope.
    pub(crate) fn nudge(&mut self) -> Result<()> {
        if let Some((child, printed)) = &mut self.child
            && let Some(status) = child.try_wait().map_err(Error::io("cannot wait for a child"))?
        {
            let failure = failure(self.home, status, printed);
            self.child = None;
            if !status.success() && failure.code != Code::HostRunning {
                return Err(failure);
            }
        }
        if self.since.elapsed() > PATIENCE {
            return Err(unavailable(self.home, "does not answer"));
        }
        if self.child.is_none() && !self.home.is_held() {
            let child = self.spawn();
            self.child =
                Some(child.map_err(|cause| unavailable(self.home, &format!("cannot start: {cause}")))?);
        }
        thread::sleep(PAUSE);
        Ok(())
    }

    fn spawn(&self) -> io::Result<(Child, File)> {
        let binary = self.binary.clone().filter(|binary| binary.is_file());
        let mut command = Command::new(binary.map_or_else(env::current_exe, Ok)?);
        if self.home.is_first_host() {
            command.args(["host", "run", "--json"]);
        } else {
            command.args(["relay", "run", "--json", "--home"]).arg(&self.home.path);
        }
        let names = env::vars_os().map(|(name, _)| os::variable_name(name));
        for name in names.filter(|name| name.to_str().is_some_and(is_identity)) {
            command.env_remove(name);
        }
        // A file, since a pipe would break when this process ends.
        let printed = tempfile::tempfile_in(&self.home.path)?;
        command
            .env(variables::HOME, &self.home.path)
            .env(variables::BACKGROUND, "1")
            .current_dir(&self.home.path);
        command.stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed.try_clone()?);
        os::detach(&mut command);
        Ok((command.spawn()?, printed))
    }
}

impl Drop for Starter<'_> {
    /// A caller that lives on, such as a wait, must not collect zombies.
    fn drop(&mut self) {
        if let Some((mut child, _)) = self.child.take() {
            let _ = thread::Builder::new().spawn(move || child.wait());
        }
    }
}

fn is_identity(name: &str) -> bool {
    use variables::*;
    [SESSION, SESSION_MARKER, TERMINAL, LAUNCH, ACTOR, CLI_COMMAND, BRIEF_FILE, SPOOL, DATABASE_URL]
        .contains(&name)
        || CONVERSATIONS.iter().any(|(conversation, _)| *conversation == name)
}

/// The child's own error if it printed one, else whatever it did print.
fn failure(home: &Home, status: std::process::ExitStatus, printed: &mut File) -> Error {
    #[derive(Deserialize)]
    struct Document {
        error: Error,
    }

    let mut bytes = Vec::new();
    let _ = printed.rewind().and_then(|()| printed.take(64 * 1024).read_to_end(&mut bytes));
    // On a full disk it cannot even say why it ended.
    if bytes.is_empty()
        && let Err(cause) = printed.write_all(b"\n")
    {
        return unavailable(home, &format!("cannot start, since its folder cannot be written: {cause}"));
    }
    let text = String::from_utf8_lossy(&bytes);
    let document = text.find('{').and_then(|start| {
        serde_json::Deserializer::from_str(&text[start..]).into_iter::<Document>().next()?.ok()
    });
    document.map_or_else(
        || unavailable(home, &format!("ended as it started ({status}): {}", text.trim())),
        |document| document.error,
    )
}

pub(crate) fn unavailable(home: &Home, what: &str) -> Error {
    Error::new(Code::RuntimeUnavailable, format!("{} of {} {what}", home.daemon(), home.path.display()))
        .next(format!("Read {}", home.log_file().display()))
}
