//! Keeping one machine linked.
//!
//! Nothing waits on a connection that may be black-holed: a silent link is kept while a new one is
//! dialled, and a hanging attempt is kept while the next one starts. The first to be welcomed wins.

use std::collections::{BTreeSet, VecDeque};
use std::future::pending;
use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use towline_core::{DialCaller, Input, Ticket};
use towline_proto::hosting::Route;
use towline_proto::link::{Backoff, Note};
use towline_proto::records::LinkState;
use towline_proto::{Code, Error, MachineId, Result};
use towline_relay::Home;
use towline_relay::wire::Heartbeat;

use super::Link;
use crate::dial::prompter::DialWatcher;
use crate::dial::shell::Dialled;
use crate::dial::{Purpose, dial, needs_person};
use crate::engine::Engine;

const MOST_ATTEMPTS: usize = 3;
/// How long a link may take to flush once its machine is hung up on.
const FAREWELL: Duration = Duration::from_secs(2);

pub(super) type Unreached = watch::Sender<BTreeSet<MachineId>>;

pub(super) struct Assignment {
    pub(super) route: Route,
    pub(super) caller: Option<Caller>,
}

/// Somebody who waits on a dial.
pub(super) struct Caller {
    attendant: DialWatcher,
    notes: mpsc::UnboundedReceiver<Note>,
    verdict: Verdict,
}

/// Answers the caller when dropped, so that a cancelled dial leaves nobody waiting.
struct Verdict {
    engine: Engine,
    ticket: Ticket,
    result: Result<()>,
}

impl Drop for Verdict {
    fn drop(&mut self) {
        self.engine.submit(Input::Dialled { ticket: self.ticket, result: self.result.clone() });
    }
}

impl Caller {
    pub(super) fn new(
        engine: Engine,
        dial_caller: DialCaller,
        typed: mpsc::UnboundedReceiver<String>,
    ) -> Self {
        let result = Err(Error::new(Code::LinkDown, "another command for this machine interrupted the dial"));
        let verdict = Verdict { engine, ticket: dial_caller.ticket, result };
        let (sender, notes) = mpsc::unbounded_channel();
        Self { attendant: DialWatcher { dial_caller, notes: sender, typed }, notes, verdict }
    }

    async fn attend(mut self, home: &Home, engine: &Engine, route: &Route) -> Result<Link> {
        let ticket = self.verdict.ticket;
        let mut linking = pin!(connect(home, engine, route, Some(&mut self.attendant)));
        let linked = loop {
            tokio::select! {
                biased;
                Some(note) = self.notes.recv() => engine.submit(Input::Note { ticket, note }),
                linked = &mut linking => break linked,
            }
        };
        while let Ok(note) = self.notes.try_recv() {
            engine.submit(Input::Note { ticket, note });
        }
        // Told before the verdict, so that the caller's next command sees it.
        if let Err(error) = &linked {
            report(engine, route, state_after(error), Some(error));
        }
        self.verdict.result = linked.as_ref().map(drop).map_err(Error::clone);
        linked
    }
}

async fn connect(
    home: &Home,
    engine: &Engine,
    route: &Route,
    attendant: Option<&mut DialWatcher>,
) -> Result<Link> {
    let Dialled { stream, drives } = engine.while_host(dial(home, route, attendant, Purpose::Attach)).await?;
    if let Some(folder) = drives {
        engine.submit(Input::Drives { machine: route.machine.clone(), folder });
    }
    Link::greet(engine, &route.machine, stream).await
}

/// Runs until `assignments` is closed.
pub(super) async fn supervise(
    home: Home,
    engine: Engine,
    unreached: Unreached,
    mut assignments: mpsc::UnboundedReceiver<Assignment>,
) {
    let Some(first) = assignments.recv().await else { return };
    let mut supervisor = Supervisor {
        home,
        engine,
        unreached,
        route: first.route.clone(),
        link: None,
        attempts: Attempts::default(),
        next_attempt: None,
        outage_began: Instant::now(),
        pace: Backoff::default(),
        last_error: None,
    };
    supervisor.assign(first);
    loop {
        tokio::select! {
            biased;
            assignment = assignments.recv() => match assignment {
                Some(assignment) => supervisor.assign(assignment),
                None => break,
            },
            linked = supervisor.attempts.next() => match linked {
                Ok(link) => supervisor.adopt(link),
                Err(error) => supervisor.retry(error),
            },
            change = Current::change(&mut supervisor.link) => supervisor.follow(change),
            () = at(supervisor.next_attempt) => supervisor.attempt(),
        }
    }
    drop(supervisor.attempts);
    if let Some(link) = supervisor.link {
        _ = timeout(FAREWELL, link.serving).await;
    }
}

struct Supervisor {
    home: Home,
    engine: Engine,
    unreached: Unreached,
    route: Route,
    link: Option<Current>,
    attempts: Attempts,
    next_attempt: Option<Instant>,
    outage_began: Instant,
    pace: Backoff,
    last_error: Option<Error>,
}

impl Supervisor {
    fn assign(&mut self, Assignment { route, caller }: Assignment) {
        report(&self.engine, &route, LinkState::Connecting, None);
        (self.route, self.pace, self.last_error) = (route, Backoff::default(), None);
        self.stop_dialling();
        self.outage_began = Instant::now();
        let Some(caller) = caller else { return self.attempt() };
        let (home, engine, route) = (self.home.clone(), self.engine.clone(), self.route.clone());
        self.attempts.start(async move { caller.attend(&home, &engine, &route).await });
        self.attempts.attended = true;
    }

    fn attempt(&mut self) {
        let (home, engine, route) = (self.home.clone(), self.engine.clone(), self.route.clone());
        self.attempts.start(async move { connect(&home, &engine, &route, None).await });
        self.next_attempt = Some(Instant::now() + Backoff::overlap(self.outage_began.elapsed()));
    }

    fn adopt(&mut self, link: Link) {
        tracing::info!(machine = %self.route.name, "linked");
        self.unreached.send_if_modified(|machines| machines.remove(&self.route.machine));
        self.stop_dialling();
        self.last_error = None;
        let (silence, silent) = watch::channel(false);
        let serving = Box::pin(link.serve(Heartbeat::Watched, move |silent| _ = silence.send(silent)));
        self.link = Some(Current { serving, silent, since: Instant::now() });
    }

    fn retry(&mut self, error: Error) {
        let state = state_after(&error);
        report(&self.engine, &self.route, state, Some(&error));
        if self.last_error.as_ref() != Some(&error) {
            tracing::warn!(machine = %self.route.name, "cannot link: {:?}", error.message);
        }
        let working = self.link.as_ref().is_some_and(|link| !*link.silent.borrow());
        self.unreached.send_if_modified(|machines| !working && machines.insert(self.route.machine.clone()));
        self.last_error = (!working).then_some(error);
        if working || state == LinkState::NeedsLogin {
            return self.stop_dialling();
        }
        self.next_attempt = Some(Instant::now() + self.pace.after_failure(self.outage_began.elapsed()));
    }

    fn follow(&mut self, change: Change) {
        let pause = match change {
            Change::Silence => {
                tracing::info!(machine = %self.route.name, "the link is silent");
                self.pace.after_loss(Duration::MAX)
            }
            Change::Recovery if self.attempts.attended => return,
            Change::Recovery => {
                self.unreached.send_if_modified(|machines| machines.remove(&self.route.machine));
                self.last_error = None;
                return self.stop_dialling();
            }
            Change::End { reason, lasted } => {
                tracing::info!(machine = %self.route.name, "unlinked: {:?}", reason.message);
                self.link = None;
                match &self.last_error {
                    Some(error) => report(&self.engine, &self.route, state_after(error), Some(error)),
                    None => report(&self.engine, &self.route, LinkState::Connecting, Some(&reason)),
                }
                self.pace.after_loss(lasted)
            }
        };
        if self.next_attempt.is_none() && self.attempts.tasks.is_empty() {
            self.outage_began = Instant::now();
            self.next_attempt = Some(self.outage_began + pause);
        }
    }

    fn stop_dialling(&mut self) {
        self.attempts = Attempts::default();
        self.next_attempt = None;
    }
}

fn state_after(error: &Error) -> LinkState {
    if needs_person(error) { LinkState::NeedsLogin } else { LinkState::Offline }
}

fn report(engine: &Engine, route: &Route, state: LinkState, error: Option<&Error>) {
    let error = error.map(|error| error.message.clone());
    engine.submit(Input::Dialling { machine: route.machine.clone(), state, error });
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

/// The link in use. Dropping it ends its connection.
struct Current {
    serving: Pin<Box<dyn Future<Output = Error> + Send>>,
    silent: watch::Receiver<bool>,
    since: Instant,
}

enum Change {
    Silence,
    Recovery,
    End { reason: Error, lasted: Duration },
}

impl Current {
    async fn change(link: &mut Option<Self>) -> Change {
        let Some(link) = link else { return pending().await };
        tokio::select! {
            reason = &mut link.serving => Change::End { reason, lasted: link.since.elapsed() },
            Ok(()) = link.silent.changed() => if *link.silent.borrow() { Change::Silence } else { Change::Recovery },
        }
    }
}

/// Dials in progress, oldest first. Dropping them ends all that they started.
#[derive(Default)]
struct Attempts {
    tasks: JoinSet<Result<Link>>,
    order: VecDeque<AbortHandle>,
    attended: bool,
}

impl Attempts {
    fn start(&mut self, attempt: impl Future<Output = Result<Link>> + Send + 'static) {
        self.order.retain(|attempt| !attempt.is_finished());
        // The oldest is spared: it may be slow rather than stuck, and dialling has its own time limits.
        if self.order.len() >= MOST_ATTEMPTS {
            self.order.remove(1).inspect(|attempt| attempt.abort());
        }
        self.order.push_back(self.tasks.spawn(attempt));
    }

    async fn next(&mut self) -> Result<Link> {
        while let Some(ended) = self.tasks.join_next().await {
            self.attended = false;
            match ended {
                Ok(linked) => return linked,
                Err(cause) if cause.is_panic() => return Err(Error::io("the dial met a bug")(cause)),
                Err(_) => {}
            }
        }
        pending().await
    }
}
