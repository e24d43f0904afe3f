//! Group commit: handle all that waits, write it in one batch, sync, and only then let anything out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use towline_core::{Input, LinkId, Output, ReadOutcome};
use towline_proto::codec::Json;
use towline_proto::config::Config;
use towline_proto::link::{Down, Item, RelayHello, Up};
use towline_proto::store::Batch;
use towline_proto::work::Event;
use towline_proto::{Code, Error, Result};
use towline_relay::{Home, damage};
use towline_store::{Embedded, Fault, Postgres, Store};

use super::clock::{Clock, now};
use super::plan_values;
use super::ports::{Ending, Port, Ports, Request};
use super::tracking::{Changes, Step};
use super::transaction::{Failure, Opened, accept_rollback, open_core, repair, transact};

const GROUP_INPUTS: usize = 1024;
const GROUP_BYTES: usize = 16 << 20;
/// What a listing may read on this thread, which is about a millisecond's worth.
const READ_ALLOWANCE: usize = 96 << 10;
/// A database's snapshot costs a connection, and starts with nothing in its cache.
const DATABASE_READ_ALLOWANCE: usize = 8 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After this long without a failure, the next one starts again from the first pause.
const CALM: Duration = Duration::from_secs(30);
/// Bounds the repairs of one opening, each of which reads the whole store.
const MOST_REPAIRS: usize = 100;

enum State {
    Serving(Opened),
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
    store: Option<Box<dyn Store>>,
    ports: Ports,
    pause: Duration,
    last_failure: Instant,
    clock: Clock,
    /// A group has failed for no cause that could be mended, so inputs go one at a time until [`CALM`].
    is_searching: bool,
    /// The outbox entry that was found that way. Its relay would send it for ever.
    poison: Option<Item>,
    /// Set while the store is being copied.
    changes: Option<Changes>,
    /// Those that have come back since the last group.
    reads: Vec<ReadOutcome>,
    /// A database is never opened again here: the daemon has to take it anew, and may find another host there.
    has_database: bool,
}

impl Writer {
    pub(super) fn open(
        home: Home,
        mut database: Option<Postgres>,
        requests: mpsc::UnboundedSender<Request>,
    ) -> Result<Self, Fault> {
        let config = home.config().map_err(Fault::Clean)?;
        if let Some(database) = database.as_mut().filter(|database| database.is_behind()) {
            accept_rollback(database, &home, &config)?;
        }
        let state =
            State::Failed { cause: Error::new(Code::StoreFailed, "the host is starting"), retry: None };
        let mut writer = Self {
            home,
            config,
            config_read: None,
            state,
            has_database: database.is_some(),
            store: database.map(|database| Box::new(database) as _),
            ports: Ports::new(requests),
            pause: FIRST_PAUSE,
            last_failure: Instant::now(),
            clock: Clock::read(),
            is_searching: false,
            poison: None,
            changes: None,
            reads: Vec::new(),
        };
        let (core, outputs) = writer.reopen()?;
        writer.begin(core, outputs);
        Ok(writer)
    }

    fn begin(&mut self, mut core: Opened, outputs: Vec<Output>) {
        core.0.limit_reads(if self.has_database { DATABASE_READ_ALLOWANCE } else { READ_ALLOWANCE });
        self.state = State::Serving(core);
        if let Some(store) = self.store.as_deref_mut() {
            self.ports.release(outputs, store);
        }
    }

    pub(super) fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            let patience = match &self.state {
                State::Serving((core, _)) => core.deadline().map(|deadline| deadline.since(now())),
                State::Failed { retry, .. } => {
                    retry.map(|retry| retry.saturating_duration_since(Instant::now()))
                }
            };
            let first = match inbox.recv_timeout(patience.unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let (group, last) = self.gather(first.into_iter().chain(inbox.try_iter()));
            let is_over = self.serve(group)
                || match last {
                    Some(Message::Track(step)) => self.track(step, inbox),
                    last => last.is_some(),
                };
            if is_over {
                return;
            }
        }
    }

    /// A step that finds no changes noted is dropped, which tells its sender that the copy has failed. True if the
    /// engine is to end.
    fn track(&mut self, step: Step, inbox: &Receiver<Message>) -> bool {
        match (step, &mut self.changes, &mut self.store) {
            (Step::Begin(wanted, reply), _, Some(store)) if matches!(self.state, State::Serving(_)) => {
                self.changes = Some(Changes { wanted, batch: Batch::new() });
                _ = reply.send(store.snapshot());
            }
            (Step::Changes(reply), Some(changes), _) => _ = reply.send(std::mem::take(&mut changes.batch)),
            (Step::Pause(reply, ended), Some(changes), _) => {
                _ = reply.send(std::mem::take(&mut changes.batch));
                if ended.recv().is_ok() {
                    self.turn_away(inbox);
                    return true;
                }
            }
            _ => {}
        }
        false
    }

    /// Tells the callers that waited through a move that nothing was done for them.
    fn turn_away(&mut self, inbox: &Receiver<Message>) {
        let cause = Error::new(Code::LinkDown, "the host is moving; the call was not applied")
            .next("Try again in a moment");
        let mut ending = Ending::Moved;
        for message in inbox.try_iter() {
            match message {
                Message::Input(Input::Up { link, message: Up::Call { id, .. } }, _) => {
                    self.ports.send(link, Down::Reply { id, outcome: Err(Json::new(&cause)) });
                }
                Message::Fail(error) => ending = Ending::Failed(error),
                _ => {}
            }
        }
        self.ports.request(Request::End(ending));
    }

    /// The next group, and the message that cut it short, if any.
    fn gather(&mut self, messages: impl Iterator<Item = Message>) -> (Vec<Input>, Option<Message>) {
        let (mut group, mut bytes) = (Vec::new(), 0);
        self.is_searching &= self.last_failure.elapsed() < CALM;
        for message in messages.take(if self.is_searching { 1 } else { GROUP_INPUTS }) {
            match message {
                Message::Stop | Message::Fail(_) | Message::Track(_) => return (group, Some(message)),
                Message::Link { link, hello, mut port } => match &self.state {
                    State::Failed { cause, .. } => port.answer(Err(cause.clone())),
                    State::Serving(_) => {
                        group.push(Input::Linked { link, machine: port.machine.clone(), hello });
                        self.ports.add(link, port);
                    }
                },
                Message::Read(read) => self.reads.push(*read),
                Message::Input(mut input, share) => {
                    self.disarm(&mut input);
                    bytes += share.map_or(0, |share| share.num_permits());
                    group.extend(self.ports.admit(&input).then_some(input));
                }
            }
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        (group, None)
    }

    /// Replaces the entry that no group survives with word of its loss.
    fn disarm(&mut self, input: &mut Input) {
        let Input::Up { message: Up::Entry { item, .. }, .. } = input else { return };
        if self.poison.take_if(|poison| poison == item).is_some() {
            let bytes = serde_json::to_vec(item).unwrap_or_default();
            let aside = damage::set_aside(&self.home.path, "entry", &bytes).unwrap_or_default();
            let text = format!(
                "Something that this machine had queued cannot be applied\nThe host's log has the cause. It is kept on \
                 the host as {}",
                aside.display()
            );
            *item = Item::Event(Json::new(&Event::Damaged { text, launch: None }));
        }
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
        let reads = std::mem::take(&mut self.reads);
        if let Some(by) = self.clock.set_back() {
            group.insert(0, Input::ClockSetBack(by));
        }
        if let Some(config) = self.changed_config() {
            group.insert(0, Input::Configured(config));
        }
        let (State::Serving((core, fence)), Some(store)) = (&mut self.state, self.store.as_deref_mut())
        else {
            return self.recover();
        };
        let calls: Vec<_> = (group.iter())
            .filter_map(|input| match input {
                Input::Up { link, message: Up::Call { id, .. } } => Some((*link, *id)),
                _ => None,
            })
            .collect();
        let suspect = group.iter().filter(|_| self.is_searching).find_map(|input| match input {
            Input::Up { message: Up::Entry { item, .. }, .. } => Some(item.clone()),
            _ => None,
        });
        if group.iter().any(|input| matches!(input, Input::Upkeep)) {
            store.upkeep();
        }
        self.changes.take_if(|changes| changes.wanted.strong_count() == 0);
        let changes = self.changes.as_mut().map(|changes| &mut changes.batch);
        let committed = transact(store, fence, changes, |tx, outputs| {
            let now = now();
            group.into_iter().for_each(|input| core.handle(tx, now, input, outputs));
            reads.into_iter().for_each(|read| core.finish_reading(tx, now, read, outputs));
            if core.deadline().is_some_and(|deadline| deadline <= now) {
                core.handle(tx, now, Input::Tick, outputs);
            }
            Ok(())
        });
        let fault = match committed {
            Ok(((), outputs)) => {
                core.changed_plan_values().inspect(|values| plan_values::save(&self.home, values));
                let stops = self.ports.release(outputs, store);
                for reading in core.take_readings(now()) {
                    self.ports.request(Request::Read(Box::new(reading), store.snapshot()));
                }
                return stops;
            }
            Err(Failure::Store(fault)) => fault,
            Err(Failure::Rules(cause, key)) => {
                if !store.is_damaged() && !key.is_some_and(|key| repair(store, &self.home, &key)) {
                    (self.is_searching, self.poison) = (true, suspect);
                }
                Fault::Clean(cause)
            }
        };
        let is_unknown = matches!(fault, Fault::Away(_) | Fault::Fenced(_));
        let ending = (is_unknown || matches!(fault, Fault::Gone(_))).then(|| fault.clone().into());
        let cause = self.fail(fault);
        // Outbox entries get no answer: unsettled, they stay with their relays. Nor does a call that the database may
        // have applied, whose relay then says how to repeat it.
        for (link, id) in calls.into_iter().filter(|_| !is_unknown) {
            self.ports.send(link, Down::Reply { id, outcome: Err(Json::new(&cause)) });
        }
        self.ports.close_all(&cause);
        ending.map(|ending| self.ports.request(Request::End(ending))).is_some()
    }

    /// Drops the core. Gives what to tell the callers whose group failed.
    fn fail(&mut self, fault: Fault) -> Error {
        self.pause =
            if self.last_failure.elapsed() > CALM { FIRST_PAUSE } else { LONGEST_PAUSE.min(self.pause * 2) };
        (self.last_failure, self.changes) = (Instant::now(), None);
        let retry = Some(self.last_failure + self.pause);
        if !matches!(fault, Fault::Clean(_)) {
            // sled panics if its last sync fails.
            _ = catch_unwind(AssertUnwindSafe(|| self.store = None));
        }
        let (cause, retry) = match fault {
            Fault::Clean(cause) | Fault::Full(cause) => (cause, retry),
            Fault::Gone(cause) | Fault::Fenced(cause) | Fault::Away(cause) => (cause, None),
            Fault::Broken(cause) if self.has_database => (cause, retry),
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

    /// True if the engine is to end.
    fn recover(&mut self) -> bool {
        if !matches!(self.state, State::Failed { retry: Some(retry), .. } if retry <= Instant::now()) {
            return false;
        }
        match self.reopen() {
            Ok((core, outputs)) => {
                tracing::info!("the host takes calls again");
                self.ports.request(Request::Reopened);
                self.begin(core, outputs);
            }
            Err(fault) if self.has_database => {
                self.ports.request(Request::End(fault.into()));
                return true;
            }
            Err(fault) => _ = self.fail(fault),
        }
        false
    }

    /// Mends whatever damage it meets.
    fn reopen(&mut self) -> Result<(Opened, Vec<Output>), Fault> {
        let (mut repairs, mut is_rebuilt) = (0, false);
        loop {
            let is_damaged = !is_rebuilt && self.store.take_if(|store| store.is_damaged()).is_some();
            is_rebuilt |= is_damaged;
            let open = if is_damaged { Embedded::open_after_damage } else { Embedded::open };
            let store = match &mut self.store {
                Some(store) => &mut **store,
                None if self.has_database => {
                    return Err(Fault::Away(Error::new(Code::StoreFailed, "the database was closed")));
                }
                closed => &mut **closed.insert(Box::new(open(&self.home.path).map_err(Fault::Clean)?)),
            };
            store.check_room().map_err(Fault::Clean)?;
            repairs += 1;
            match open_core(store, &self.home, &self.config) {
                Ok(opened) => return Ok(opened),
                Err(_) if !is_rebuilt && store.is_damaged() => {}
                Err(Failure::Rules(_, Some(key)))
                    if repairs < MOST_REPAIRS && repair(store, &self.home, &key) => {}
                Err(Failure::Rules(cause, _)) => return Err(Fault::Clean(cause)),
                Err(Failure::Store(fault)) => return Err(fault),
            }
        }
    }
}

pub(crate) enum Message {
    /// The permit is the input's share of its link's window, given back once it is handled.
    Input(Input, Option<OwnedSemaphorePermit>),
    Link {
        link: LinkId,
        hello: RelayHello,
        port: Port,
    },
    Read(Box<ReadOutcome>),
    Track(Step),
    /// Follows a pause that cannot be ended safely.
    Fail(Error),
    Stop,
}
