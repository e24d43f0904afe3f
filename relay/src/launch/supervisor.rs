//! The life of one launch, from its record to its reported end. Every step is decided by what is
//! on disk, so a relay that starts afresh carries on where a killed one was.

use std::fs::TryLockError;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;
use towline_proto::work::{Event, Exit, Launch, Program};
use towline_proto::{Code, Error, LaunchId, Result, secret_hash};

use super::events::Events;
use super::ledger::{Ledger, Record, Standing};
use super::queries::{ask, tail};
use super::state::Supervisor;
use crate::agents::terminal;
use crate::blocking;
use crate::os::{self, child, processes};
use crate::process::folder::{self, FORGOTTEN, failed};
use crate::process::protocol::{Reply, Request};
use crate::process::tree::Tree;
use crate::process::{Plan, Process, State, lock};

const RETRY: Duration = Duration::from_secs(1);
/// A keeper that has not ended this long after a stop is stuck itself.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) fn random_hex() -> Result<String> {
    Ok(format!("{:032x}", crate::random()?))
}

impl Supervisor {
    pub(super) async fn run(self) {
        let mut pause = RETRY;
        while let Err(error) = self.see_through().await {
            if self.launches.0.reports.is_closed() {
                return;
            }
            tracing::warn!("{}: {error}", self.id);
            sleep(pause).await;
            pause = (pause * 2).min(30 * RETRY);
        }
    }

    async fn see_through(&self) -> Result<()> {
        self.launches.restore_folder(&self.id)?;
        let mut lock = self.lock_file()?;
        let has_keeper = match lock.try_lock() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(cause)) => return Err(Error::io("cannot lock the launch")(cause)),
        };
        if !has_keeper && self.folder.state()?.is_none() {
            self.start(lock).await?;
            lock = self.lock_file()?;
        }
        let mut start_reported = false;
        let (events, is_agent) = (Events::open(self)?, self.is_agent());
        let lock = tokio::select! {
            lock = self.keeper_gone(lock) => lock?,
            error = self.attend(&events, is_agent, &mut start_reported) => return Err(error),
            error = self.stop_when_told() => return Err(error),
        };
        self.launches.restore_folder(&self.id)?;
        let forgotten =
            matches!(self.folder.state()?, Some(State::Failed { stage, .. }) if stage == FORGOTTEN);
        // One that has moved here still has its conversation where it came from.
        let has_moved = self.launch.as_ref().is_some_and(|launch| launch.moved);
        if forgotten && !has_moved && !self.folder.starts_afresh() {
            self.launches.change(self.id.clone(), |record| record.process = None).await?;
            self.folder.start_afresh()?;
            drop(lock);
            return Box::pin(self.see_through()).await;
        }
        let Some(state) = self.folder.state()? else {
            return Err(Error::new(Code::LaunchFailed, "its keeper ended before it started anything"));
        };
        if let Some(process) = state.process().filter(|_| !start_reported && !is_agent) {
            self.report(process.started(self.id.clone())).await?;
        }
        events.pass_on().await?;
        self.conclude(state).await
    }

    /// A lock whose file has been deleted and made again is free though its keeper runs.
    async fn keeper_gone(&self, lock: lock::Lock) -> Result<lock::Lock> {
        let lock = keeper_gone(lock).await?;
        while matches!(self.folder.state()?, Some(State::Running { process }) if is_keeper(process.keeper, &self.id))
        {
            sleep(RETRY).await;
        }
        Ok(lock)
    }

    fn is_agent(&self) -> bool {
        let is_agent = |launch: &Launch| {
            matches!(launch.program, Program::Agent(_)) || terminal::typed(launch).is_some()
        };
        self.launch.as_ref().map_or_else(|| self.folder.events().exists(), is_agent)
    }

    pub(super) fn lock_file(&self) -> Result<lock::Lock> {
        std::fs::create_dir_all(self.folder.log())
            .and_then(|()| lock::open_lock(&self.folder))
            .map_err(Error::io(format!("cannot use {}", self.folder.0.display())))
    }

    /// Waits until `pick` finds something in the launch's record.
    pub(super) async fn when<T>(&self, pick: impl Fn(&Record) -> Option<T>) -> T {
        let mut changes: watch::Receiver<()> = self.launches.0.changes.subscribe();
        loop {
            if let Some(found) = self.launches.ledger().running.get(&self.id).and_then(&pick) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    pub(super) async fn told_to_stop(&self) {
        self.when(|record| record.stop.then_some(())).await;
    }

    /// Leaves a state on disk, or a keeper that will.
    async fn start(&self, lock: lock::Lock) -> Result<()> {
        let never_ran = State::Exited { process: None, exit: Exit::default() };
        let Some(launch) = &self.launch else { return self.set_state(never_ran).await };
        if let Err(error) = os::require_spare_files(&lock) {
            return self.set_state(failed("spawn", error)).await;
        }
        let (inherited, mut warnings) = match self.launches.0.planner.inherited(launch, &self.folder).await {
            Ok(inherited) => inherited,
            Err(error) => return self.set_state(failed("environment", error)).await,
        };
        let launch = &match self.place(launch, &inherited, &mut warnings).await? {
            Ok(placed) => placed,
            Err(state) => return self.set_state(state).await,
        };
        let secret = match &self.secret {
            Some(secret) => secret.clone(),
            None => random_hex()?,
        };
        let planned = tokio::select! {
            biased;
            () = self.told_to_stop() => Err(never_ran),
            planned = async {
                self.hand_over(launch).await.map_err(|error| failed("spawn", error))?;
                let plan = self.launches.0.planner.plan(launch, inherited, &self.folder, &secret).await?;
                self.enter(launch, plan.cwd.as_ref()).await.map(|()| plan)
            } => planned,
        };
        let plan = match planned {
            Ok(plan) => plan,
            Err(state) => return self.set_state(state).await,
        };
        let secret_hash = secret_hash(&secret);
        if self.secret.is_none() {
            let (actor, latest) = (launch.actor.clone(), Some((self.id.clone(), secret_hash.clone())));
            let renew = move |ledger: &mut Ledger| {
                let assignment = ledger.standing(&actor).assignment.clone();
                ledger.set_standing(&actor, Standing { launch: latest, assignment })
            };
            self.launches.write(renew).await?;
        }
        self.report(Event::Announced { launch: self.id.clone(), secret_hash, warnings }).await?;
        let Err(cause) = self.spawn_keeper(&plan, &lock).await else { return Ok(()) };
        if self.folder.state()?.is_some() {
            return Ok(());
        }
        let said = std::fs::read(self.folder.lock()).unwrap_or_default();
        let (keeper, said) = (self.launches.0.planner.cli.display(), String::from_utf8_lossy(&said));
        let cause = if said.is_empty() { cause.to_string() } else { said.trim().to_owned() };
        self.set_state(failed("spawn", format!("cannot start a keeper with {keeper}: {cause}"))).await
    }

    /// Succeeds once the keeper has started the process, and fails only if there is no keeper.
    pub(super) async fn spawn_keeper(&self, plan: &Plan, lock: &lock::Lock) -> std::io::Result<()> {
        let mut command = tokio::process::Command::new(&self.launches.0.planner.cli);
        command.args(["relay", "keep"]).arg(&self.folder.0).env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lock.try_clone()?);
        child::detach(command.as_std_mut());
        let mut keeper = command.spawn()?;
        let _ = keeper.stdin.take().expect("it is piped").write_all(&folder::encode(plan)).await;
        if keeper.stdout.take().expect("it is piped").read_u8().await.is_err() {
            return Err(std::io::Error::other(keeper.wait().await?.to_string()));
        }
        tokio::spawn(async move { keeper.wait().await });
        Ok(())
    }

    async fn set_state(&self, state: State) -> Result<()> {
        let folder = self.folder.clone();
        blocking(move || folder.set_state(&state)).await
    }

    /// A keeper that was adopted as it started takes a moment to get this far. None if its file is lost.
    async fn process(&self) -> Result<Option<Process>> {
        loop {
            match self.folder.state()? {
                Some(State::Lost) => return Ok(None),
                Some(state) if state.process().is_some() => return Ok(state.process().cloned()),
                _ => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// Reports the start, then gives the process whatever comes for it and passes on its events.
    async fn attend(&self, events: &Events<'_>, is_agent: bool, reported: &mut bool) -> Error {
        let attend = async {
            let process = self.process().await?;
            let known = process.clone();
            // It only guards against damage, so a full disk must not hold the start up.
            let note = self
                .launches
                .change(self.id.clone(), |record| record.process = known.or(record.process.take()));
            let note = async { note.await.unwrap_or_else(|error| tracing::warn!("{}: {error}", self.id)) };
            self.launches.0.changes.send_replace(());
            if !is_agent {
                let started = process.map(|process| self.report(process.started(self.id.clone())));
                note.await;
                if let Some(started) = started {
                    started.await?;
                }
                *reported = true;
                let controlled = async {
                    self.when(|record| record.is_controlled.then_some(())).await;
                    events.pass_on_all().await
                };
                return tokio::select! {
                    failed = controlled => failed,
                    failed = self.deliver_all(events) => failed,
                };
            }
            note.await;
            events.started().await?;
            tokio::select! {
                failed = events.pass_on_all() => failed,
                failed = self.deliver_all(events) => failed,
                failed = self.decide_all() => failed,
            }
        };
        let Err(error) = attend.await;
        error
    }

    /// Asks until the keeper agrees. Its end cuts this short.
    pub(super) async fn insist(&self, request: &Request) -> Reply {
        loop {
            match ask(&self.folder, request).await {
                Ok(Reply::Refused { .. }) | Err(_) => sleep(RETRY).await,
                Ok(reply) => return reply,
            }
        }
    }

    async fn stop_when_told(&self) -> Error {
        self.told_to_stop().await;
        self.stop_keeper().await
    }

    /// Ends only if it fails; the keeper's end cuts it short.
    pub(super) async fn stop_keeper(&self) -> Error {
        let keeper = match self.process().await {
            Ok(process) => process.map(|process| process.keeper),
            Err(error) => return error,
        };
        tokio::select! {
            _ = async { (self.insist(&Request::Stop).await, std::future::pending::<()>().await) } => {}
            () = sleep(STOP_PATIENCE) => {}
        }
        // It still holds the lock, so the id is still its own.
        keeper.into_iter().for_each(os::kill);
        std::future::pending().await
    }

    /// With the keeper gone: ends what must not run on, and reports the end.
    async fn conclude(&self, state: State) -> Result<()> {
        let mut swept = false;
        if state.exit().is_none() || self.launches.is_stopping(&self.id) {
            self.sweep(&state).await?;
            swept = true;
        }
        if state.exit().is_none() {
            self.set_state(State::Exited { process: state.process().cloned(), exit: Exit::default() })
                .await?;
        }
        self.launches.0.changes.send_replace(());
        self.leave(&state).await;
        let launch = self.id.clone();
        let event = match state.clone() {
            State::Failed { stage, error } => Event::StartFailed { launch, stage, error },
            _ => self.exited(&state).await,
        };
        let failed = matches!(event, Event::StartFailed { .. });
        self.report(event).await?;
        if failed && swept {
            self.report(self.exited(&state).await).await?;
        }
        loop {
            let id = self.id.clone();
            let retire = move |ledger: &mut Ledger| {
                let stop_came = !swept && ledger.running.get(&id).is_some_and(|record| record.stop);
                if stop_came { Ok(false) } else { ledger.retire(&id).map(|()| true) }
            };
            match self.launches.write(retire).await {
                Ok(true) => return Ok(()),
                Ok(false) => self.sweep(&state).await?,
                // The next relay finds the record and repeats the report.
                Err(error) => {
                    tracing::warn!("{}: {error}", self.id);
                    return Ok(());
                }
            }
            swept = true;
        }
    }

    async fn exited(&self, state: &State) -> Event {
        let (folder, mode) = (self.folder.clone(), self.launch.as_ref().map(|launch| launch.mode));
        let tail = blocking(move || Ok(mode.map(|mode| tail(&folder, mode)))).await;
        let tail = tail.ok().flatten().unwrap_or_default();
        Event::Exited { launch: self.id.clone(), exit: state.exit().unwrap_or_default(), tail }
    }

    pub(super) async fn sweep(&self, state: &State) -> Result<()> {
        let (folder, main) = (self.folder.clone(), state.process().cloned());
        blocking(move || {
            let ended = Tree { folder: &folder, main: main.as_ref(), kept_here: false }.end();
            ended.then_some(()).ok_or_else(|| Error::new(Code::IoFailed, "its processes cannot be listed"))
        })
        .await
    }
}

/// Gives the lock once it is free. A plain thread waits, since the runtime would wait for one of
/// its own before it let the relay end.
pub(crate) async fn keeper_gone(lock: lock::Lock) -> Result<lock::Lock> {
    let (freed, waiting) = oneshot::channel();
    let wait = move || drop(freed.send(lock.lock().map(|()| lock)));
    let cannot = || Error::io("cannot watch the keeper");
    std::thread::Builder::new().name("keeper".into()).stack_size(128 * 1024).spawn(wait).map_err(cannot())?;
    waiting.await.map_err(std::io::Error::other).flatten().map_err(cannot())
}

fn is_keeper(pid: u32, launch: &LaunchId) -> bool {
    processes::inspect(pid, &[processes::Detail::Command], |it| {
        Some(processes::kept_folder(it)?.ends_with(launch.as_str()))
    }) == Some(true)
}
