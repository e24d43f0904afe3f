//! From a remote `sh` to an attached relay. `bootstrap.sh` is the other half.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use towline_proto::hosting::Route;
use towline_proto::link::Note;
use towline_proto::{Code, Error, MachineId, Result};
use towline_relay::Home;

use super::binaries::{Binary, HOW_TO_GET_RELAYS, Offer, Target};
use super::prompter::Prompter;
use super::shell::Shell;

const SCRIPT: &str = include_str!("bootstrap.sh");

/// How long the other side may be silent at any step.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Bootstrap<'a> {
    shell: Shell,
    home: &'a Home,
    route: &'a Route,
    mark: String,
    /// The first answer, once it has come.
    greeting: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To be that machine's host, or to carry its link there.
    Attach,
    /// To find the host there.
    Approach,
}

/// Whether the route was given on this machine. On any other, its names may lead somewhere else.
pub(super) fn is_own(home: &Home, route: &Route) -> bool {
    route.added_from.as_ref().map_or(home.is_first_host(), |machine| *machine == home.machine)
}

/// Why a step got no answer.
pub(super) enum Interruption {
    Ended,
    Silent,
}

impl<'a> Bootstrap<'a> {
    /// Sends the script and its first question, without waiting for the login.
    pub(super) async fn begin(shell: Shell, home: &'a Home, route: &'a Route) -> Result<Self> {
        let mark = format!("towline-{:016x}", fastrand::u64(..));
        let kind = route.transport.kind();
        let folder = route.remote_home.as_deref().unwrap_or_default();
        let words =
            [&mark, home.host.as_str(), route.machine.as_str(), route.name.as_str(), kind.as_str(), folder];
        let words = shlex::try_join(words).map_err(|_| Error::invalid("--remote-home holds a NUL byte"))?;
        let mut this = Self { shell, home, route, mark, greeting: String::new() };
        this.send(&format!("{SCRIPT}probe {words}")).await;
        Ok(this)
    }

    /// Waits for the first answer, however long the login takes. Safe to cancel.
    pub(super) async fn hear_greeting(&mut self) -> Result<(), Interruption> {
        self.greeting = self.answer().await?;
        // The transport has had its say, and what follows is the machine's.
        self.shell.output.printed();
        self.shell.output.encoding = encoding_rs::UTF_8;
        Ok(())
    }

    /// Waits for the first answer of a transport that has nothing to ask on the way.
    pub(super) async fn greet(mut self) -> Result<Self> {
        match timeout(PATIENCE, self.hear_greeting()).await.unwrap_or(Err(Interruption::Silent)) {
            Ok(()) => Ok(self),
            Err(lapse) => Err(self.no_shell(lapse).await),
        }
    }

    pub(super) async fn no_shell(&mut self, lapse: Interruption) -> Error {
        let silent = matches!(lapse, Interruption::Silent);
        let error = self.lapsed(Code::LinkDown, "starting sh", lapse).await;
        if silent {
            return error
                .next("See that its login profile ends, and reads no input, when it has no terminal");
        }
        error
    }

    /// Fails, once greeted, unless the relay has been installed there before.
    pub(super) fn require_relay(&self) -> Result<()> {
        if self.read_greeting()?.1.is_empty() {
            let message = format!(
                "from {}, the way to {} leads to a machine without its relay",
                self.home.name, self.route.name
            );
            return Err(Error::new(Code::LinkDown, message));
        }
        Ok(())
    }

    /// Whether what is installed is one of these, or cannot be compared with them.
    async fn has_any(&mut self, offer: &Offer) -> Result<bool> {
        let sum = self.ask("checksum", "reading the relay").await?;
        Ok(sum.is_empty()
            || offer.0.is_empty()
            || offer.0.iter().any(|binary| sum.starts_with(&binary.sha256)))
    }

    /// Installs if need be and attaches, once greeted. Also gives the relay's home.
    pub(super) async fn finish(
        mut self,
        prompter: &Prompter<'_>,
        purpose: Purpose,
    ) -> Result<(Shell, String)> {
        let (target, installed) = self.read_greeting()?;
        let is_own = is_own(self.home, self.route);
        if !is_own || purpose == Purpose::Approach {
            self.require_relay()?;
        }
        let (home, chosen) = (self.home.path.clone(), self.route.relay_binary.clone());
        let gathered =
            tokio::task::spawn_blocking(move || (Offer::gather(&home, &target, chosen.as_deref()), target));
        let (offer, target) = gathered.await.map_err(Error::io("cannot read the relay's binary"))?;
        match offer {
            Ok(offer) if offer.id() == installed => {}
            // Each machine has another offer, and none is to undo the others' installs for that alone.
            Ok(offer) if !is_own && (purpose == Purpose::Approach || self.has_any(&offer).await?) => {}
            Ok(offer) => self.install(offer, &target, prompter).await?,
            // The file given to `machine add` need not be kept for ever.
            Err(error) if !installed.is_empty() => {
                prompter.step(format!("Keeping the installed relay: {error}"))
            }
            Err(error) => return Err(error),
        }
        prompter.step("Starting the relay");
        let command = if purpose == Purpose::Attach { "attach" } else { "approach" };
        let level = if tracing::enabled!(tracing::Level::DEBUG) { " debug" } else { "" };
        let answer = self.ask(&format!("attach {command}{level}"), "starting the relay").await?;
        let folder = answer.strip_prefix("attaching ").and_then(|rest| rest.strip_suffix('/'));
        match timeout(PATIENCE, self.shell.output.has_more()).await {
            Ok(true) => Ok((self.shell, folder.unwrap_or_default().to_owned())),
            Ok(false) => {
                Err(self.lapsed(Code::InstallFailed, "starting the relay", Interruption::Ended).await)
            }
            Err(_) => Err(self.lapsed(Code::LinkDown, "starting the relay", Interruption::Silent).await),
        }
    }

    fn read_greeting(&self) -> Result<(Target, String)> {
        let (name, greeting) = (&self.route.name, self.greeting.as_str());
        let facts = greeting.strip_prefix("found ").map(|facts| facts.splitn(3, '/').collect::<Vec<_>>());
        match (greeting, facts.as_deref()) {
            (_, Some([os, cpu, installed])) => Ok((Target::from_uname(os, cpu), (*installed).to_owned())),
            ("terminal", _) => {
                Err(failed(format!("the link to {name} is a terminal, which would garble its bytes"))
                    .next("Use a command that makes no terminal, such as `docker exec -i` without -t"))
            }
            ("homeless", _) => Err(failed(format!("HOME is not set on {name}"))
                .next("Give an absolute folder with --remote-home")),
            _ => Err(failed(format!("the shell on {name} answered {greeting:?}"))),
        }
    }

    async fn install(&mut self, offer: Offer, target: &Target, prompter: &Prompter<'_>) -> Result<()> {
        let (id, name) = (offer.id(), &self.route.name);
        let _installing = Installing::begin(self.route)?;
        let mut reasons = Vec::new();
        for binary in offer.0 {
            let label = binary.label.clone();
            let answer = self.upload(binary, &id, prompter).await?;
            if self.is_installed(&answer)? {
                return Ok(());
            }
            reasons.push(format!("{label} does not run there: {}", self.shell.output.printed()));
        }
        if self.route.relay_binary.is_none() {
            let answer = self.ask(&format!("adopt {id} 2>&1"), "looking for a towline").await?;
            if self.is_installed(&answer)? {
                prompter.step(format!("Using the towline that is already on {name}"));
                return Ok(());
            }
        }
        if reasons.is_empty() {
            reasons.push(format!("the host's binary is for {}", Target::ours()));
        }
        let mut error = failed(format!("{name} needs a towline built for {target}; {}", reasons.join("; ")));
        if Target::usual().contains(target) && self.route.relay_binary.is_none() {
            error = error.next(format!("{HOW_TO_GET_RELAYS}. Then run: towline host stop"));
        }
        Err(error
            .next(format!(
                "Give one with --relay-binary FILE, or put it beside the host's as towline-{target}, or at {}",
                target.binary_in(&self.home.path).display()
            ))
            .next(format!("Or install towline on {name}, on its PATH or in ~/.local/bin"))
            .with("target", target.to_string()))
    }

    /// False if the binary does not run there, and another may be tried.
    fn is_installed(&mut self, answer: &str) -> Result<bool> {
        match answer {
            "installed" => Ok(true),
            "unfit" => Ok(false),
            _ => Err(failed(format!(
                "cannot install the relay on {}: {}",
                self.route.name,
                self.shell.output.printed()
            ))
            .next("Mend that, or choose another folder with --remote-home")),
        }
    }

    async fn upload(&mut self, binary: Binary, offer: &str, prompter: &Prompter<'_>) -> Result<String> {
        const DOING: &str = "uploading the relay";
        let as_gzip = self.ask("unpacks", DOING).await? == "gzip";
        let receive = format!("receive {} {} {offer}", binary.size, binary.sha256);
        let bytes = tokio::task::spawn_blocking(move || binary.contents(as_gzip)).await;
        let bytes = bytes.map_err(Error::io("cannot read the relay's binary"))??;
        let packed = if as_gzip { bytes.len().to_string() } else { String::new() };
        let answer = self.ask(&format!("{receive} {packed} 2>&1"), DOING).await?;
        if answer != "ready" {
            return Ok(answer);
        }
        // A full disk is reported while bytes are still being sent.
        let answer = tokio::select! {
            answer = self.shell.output.answer(&self.mark) => answer.ok_or(Interruption::Ended),
            sent = stream(&bytes, &mut self.shell.input, prompter) => match sent {
                Err(Interruption::Silent) => Err(Interruption::Silent),
                _ => self.timely_answer().await,
            },
        };
        match answer {
            Ok(answer) => Ok(answer),
            Err(lapse) => Err(self.lapsed(Code::LinkDown, DOING, lapse).await),
        }
    }

    /// A line that cannot be written shows in the answer that does not come.
    async fn send(&mut self, line: &str) {
        let _ = write(&mut self.shell.input, format!("{line}\n").as_bytes()).await;
    }

    async fn answer(&mut self) -> Result<String, Interruption> {
        self.shell.output.answer(&self.mark).await.ok_or(Interruption::Ended)
    }

    async fn timely_answer(&mut self) -> Result<String, Interruption> {
        timeout(PATIENCE, self.answer()).await.unwrap_or(Err(Interruption::Silent))
    }

    pub(super) async fn ask(&mut self, line: &str, doing: &str) -> Result<String> {
        self.send(line).await;
        match self.timely_answer().await {
            Ok(answer) => Ok(answer),
            Err(lapse) => Err(self.lapsed(Code::LinkDown, doing, lapse).await),
        }
    }

    async fn lapsed(&mut self, code: Code, doing: &str, lapse: Interruption) -> Error {
        let what = match lapse {
            Interruption::Silent => format!("timed out after {} s", PATIENCE.as_secs()),
            Interruption::Ended => match self.shell.status().await {
                Some(status) => format!("ended with status {status}"),
                None => "ended".to_owned(),
            },
        };
        let printed = self.shell.output.printed();
        let printed = if printed.is_empty() { printed } else { format!(". It printed:\n{printed}") };
        Error::new(code, format!("the link to {} {what} while {doing}{printed}", self.route.name))
    }
}

/// Dials of one machine overlap, and their uploads must not share a slow link.
struct Installing<'a>(&'a MachineId);

impl<'a> Installing<'a> {
    fn machines() -> MutexGuard<'static, BTreeSet<MachineId>> {
        static MACHINES: Mutex<BTreeSet<MachineId>> = Mutex::new(BTreeSet::new());
        MACHINES.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin(route: &'a Route) -> Result<Self> {
        if Self::machines().insert(route.machine.clone()) {
            return Ok(Self(&route.machine));
        }
        Err(Error::new(Code::LinkDown, format!("the relay is being installed on {}", route.name)))
    }
}

impl Drop for Installing<'_> {
    fn drop(&mut self) {
        Self::machines().remove(self.0);
    }
}

fn failed(message: String) -> Error {
    Error::new(Code::InstallFailed, message)
}

async fn write(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Interruption> {
    let written = async {
        to.write_all(bytes).await?;
        to.flush().await
    };
    timeout(PATIENCE, written).await.map_err(|_| Interruption::Silent)?.map_err(|_| Interruption::Ended)
}

async fn stream(
    bytes: &[u8],
    to: &mut (impl AsyncWrite + Unpin),
    prompter: &Prompter<'_>,
) -> Result<(), Interruption> {
    const NOTES: u64 = 50;
    let (mut done, total) = (0, bytes.len() as u64);
    for chunk in bytes.chunks(128 * 1024) {
        write(to, chunk).await?;
        let shown = done * NOTES / total;
        done += chunk.len() as u64;
        if done * NOTES / total > shown {
            prompter.note(Note::Progress { text: "Uploading the relay".to_owned(), done, total });
        }
    }
    Ok(())
}
