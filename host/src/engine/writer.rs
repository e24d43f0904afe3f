//! Group commit: handle all that waits, write it in one batch, sync, and only then let anything out.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::mpsc;
use towline_proto::codec::Json;
use towline_proto::link::{Down, Up};
use towline_proto::{Code, Error, Result};
use towline_relay::{Config, Home};

use super::clock::{Clock, now};
use super::ports::Ports;
use super::{Message, Request};
use crate::core::{Core, Input, Output, Setup};
use crate::store::{Disk, Fault, Tx};

const GROUP_INPUTS: usize = 1024;
const GROUP_BYTES: usize = 16 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After this long without a failure, the next one starts again from the first pause.
const CALM: Duration = Duration::from_secs(30);

enum State {
    Serving(Box<Core>),
    /// The core was ahead of the store, and is gone.
    Failed {
        cause: Error,
        retry: Option<Instant>,
    },
}

pub(super) struct Writer {
    home: Home,
    config: Config,
    /// The config file's time and size when it was last read.
    config_read: Option<(SystemTime, u64)>,
    state: State,
    /// Before `ports`, whose end tells the host that the store is closed.
    disk: Option<Disk>,
    ports: Ports,
    pause: Duration,
    last_failure: Instant,
    clock: Clock,
}

impl Writer {
    pub(super) fn open(home: Home, requests: mpsc::UnboundedSender<Request>) -> Result<Self> {
        let config = home.config()?;
        let mut disk = Disk::open(&home.path)?;
        let (core, outputs) = open_core(&mut disk, &home, &config).map_err(Fault::into_error)?;
        let mut ports = Ports::new(requests);
        ports.release(outputs, &mut disk);
        let (state, disk) = (State::Serving(core), Some(disk));
        Ok(Self {
            home,
            config,
            config_read: None,
            state,
            disk,
            ports,
            pause: FIRST_PAUSE,
            last_failure: Instant::now(),
            clock: Clock::read(),
        })
    }

    pub(super) fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            let patience = match &self.state {
                State::Serving(core) => core.deadline().map(|deadline| deadline.since(now())),
                State::Failed { retry, .. } => {
                    retry.map(|retry| retry.saturating_duration_since(Instant::now()))
                }
            };
            let first = match inbox.recv_timeout(patience.unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let (group, stop) = self.gather(first.into_iter().chain(inbox.try_iter()));
            if self.serve(group) || stop {
                return;
            }
        }
    }

    /// The next group, and whether it is the last.
    fn gather(&mut self, messages: impl Iterator<Item = Message>) -> (Vec<Input>, bool) {
        let (mut group, mut bytes) = (Vec::new(), 0);
        for message in messages.take(GROUP_INPUTS) {
            match message {
                Message::Stop => return (group, true),
                Message::Link { link, hello, mut port } => match &self.state {
                    State::Failed { cause, .. } => port.answer(Err(cause.clone())),
                    State::Serving(_) => {
                        group.push(Input::Linked { link, machine: port.machine.clone(), hello });
                        self.ports.add(link, port);
                    }
                },
                Message::Input(input, share) => {
                    bytes += share.map_or(0, |share| share.num_permits());
                    group.extend(self.ports.admit(&input).then_some(input));
                }
            }
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        (group, false)
    }

    /// One `stat` a group, so that the next call after an edit already sees it.
    fn changed_config(&mut self) -> Option<Result<Config>> {
        let file =
            std::fs::metadata(self.home.config_file()).and_then(|file| Ok((file.modified()?, file.len())));
        let before = std::mem::replace(&mut self.config_read, file.ok());
        (before != self.config_read)
            .then(|| self.home.config().inspect(|config| self.config = config.clone()))
    }

    /// True if the core asks to stop.
    fn serve(&mut self, mut group: Vec<Input>) -> bool {
        if let Some(by) = self.clock.set_back() {
            group.insert(0, Input::ClockSetBack(by));
        }
        if let Some(config) = self.changed_config() {
            group.insert(0, Input::Configured(config));
        }
        let (State::Serving(core), Some(disk)) = (&mut self.state, &mut self.disk) else {
            self.recover();
            return false;
        };
        let calls: Vec<_> = (group.iter())
            .filter_map(|input| match input {
                Input::Up { link, message: Up::Call { id, .. } } => Some((*link, *id)),
                _ => None,
            })
            .collect();
        let committed = transact(disk, |tx, outputs| {
            let now = now();
            group.into_iter().for_each(|input| core.handle(tx, now, input, outputs));
            if core.deadline().is_some_and(|deadline| deadline <= now) {
                core.handle(tx, now, Input::Tick, outputs);
            }
            Ok(())
        });
        match committed {
            Ok(((), outputs)) => return self.ports.release(outputs, disk),
            Err(fault) => {
                let cause = self.fail(fault);
                // Outbox entries get no answer: unsettled, they stay with their relays.
                for (link, id) in calls {
                    self.ports.send(link, Down::Reply { id, outcome: Err(Json::new(&cause)) });
                }
                self.ports.close_all(&cause);
            }
        }
        false
    }

    /// Drops the core. Gives what to tell the callers whose group failed.
    fn fail(&mut self, fault: Fault) -> Error {
        self.pause =
            if self.last_failure.elapsed() > CALM { FIRST_PAUSE } else { LONGEST_PAUSE.min(self.pause * 2) };
        self.last_failure = Instant::now();
        let retry = Some(self.last_failure + self.pause);
        if !matches!(fault, Fault::Clean(_)) {
            // sled panics if its last sync fails.
            _ = catch_unwind(AssertUnwindSafe(|| self.disk = None));
        }
        let (cause, retry) = match fault {
            Fault::Clean(cause) | Fault::Full(cause) => (cause, retry),
            Fault::Broken(cause) => {
                (cause.next("Check the host's disk, then run `towline host stop` there"), None)
            }
        };
        if !matches!(&self.state, State::Failed { cause: last, .. } if last.message == cause.message) {
            tracing::error!("the host has stopped taking calls: {cause}");
        }
        let mut refusal = cause.clone();
        refusal.data.effects_applied = Some(false);
        self.state = State::Failed { cause: refusal, retry };
        cause
    }

    fn recover(&mut self) {
        if !matches!(self.state, State::Failed { retry: Some(retry), .. } if retry <= Instant::now()) {
            return;
        }
        match self.reopen() {
            Ok((core, outputs)) => {
                tracing::info!("the host takes calls again");
                self.state = State::Serving(core);
                self.ports.request(Request::Reopened);
                if let Some(disk) = &mut self.disk {
                    self.ports.release(outputs, disk);
                }
            }
            Err(fault) => _ = self.fail(fault),
        }
    }

    fn reopen(&mut self) -> Result<(Box<Core>, Vec<Output>), Fault> {
        let disk = match &mut self.disk {
            Some(disk) => disk,
            closed => closed.insert(Disk::open(&self.home.path).map_err(Fault::Clean)?),
        };
        disk.check_room().map_err(Fault::Clean)?;
        open_core(disk, &self.home, &self.config)
    }
}

fn open_core(disk: &mut Disk, home: &Home, config: &Config) -> Result<(Box<Core>, Vec<Output>), Fault> {
    transact(disk, |tx, outputs| {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(Error::io("cannot get random bytes"))?;
        let (host, machine) = (home.host.clone(), home.machine.clone());
        let setup = Setup { host, machine, pid: std::process::id(), seed, config: config.clone() };
        Core::open(tx, now(), setup, outputs).map(Box::new)
    })
}

/// Runs `rules` and commits what they wrote. Their outputs can be had in no other way.
fn transact<T>(
    disk: &mut Disk,
    rules: impl FnOnce(&mut Tx, &mut Vec<Output>) -> Result<T>,
) -> Result<(T, Vec<Output>), Fault> {
    let mut outputs = Vec::new();
    let ruled = catch_unwind(AssertUnwindSafe(|| {
        let mut tx = Tx::new(disk);
        Ok((rules(&mut tx, &mut outputs)?, tx.finish()?))
    }));
    let (value, batch) = ruled.unwrap_or_else(|panic| Err(bug("a rule", panic))).map_err(Fault::Clean)?;
    catch_unwind(AssertUnwindSafe(|| disk.commit(batch))).unwrap_or_else(|panic| {
        let mut error = bug("the store", panic);
        error.data.effects_applied = None;
        Err(Fault::Broken(error))
    })?;
    Ok((value, outputs))
}

fn bug(place: &str, panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::new(Code::StoreFailed, format!("the host met a bug in {place}: {}", text.unwrap_or("a panic")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Source;

    #[test]
    fn a_panic_or_a_failed_read_commits_and_releases_nothing() {
        let home = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(home.path()).unwrap();
        type Mishap = fn(&mut Tx);
        let mishaps: [(Mishap, _); 2] = [
            (|_| panic!("rule 7 is wrong"), "rule 7 is wrong"),
            (|tx| _ = tx.get::<String>("number"), "cannot read number"),
        ];
        for (mishap, reason) in mishaps {
            let ended = transact(&mut disk, |tx, outputs| {
                tx.put("number".into(), &1);
                outputs.push(Output::Stop);
                mishap(tx);
                Ok(())
            });
            let Err(Fault::Clean(error)) = ended else { panic!("{ended:?}") };
            assert!(error.code == Code::StoreFailed && error.message.contains(reason), "{error}");
            assert_eq!(disk.get("number").unwrap(), None);
        }
    }
}
