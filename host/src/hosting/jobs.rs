//! The host's side of `host move`, `host standby` and `host store`.
//!
//! Each move has one step that decides it: a note on this machine's disk, or a row of the database. Until then the
//! host goes on after any failure, and from then on it commits nothing.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;
use towline_core::{Examination, Examined, HostingJob, Input, Ticket};
use towline_proto::calls::StoreKind;
use towline_proto::hosting::{Hosting, Route};
use towline_proto::link::Note;
use towline_proto::records::Check;
use towline_proto::store::Batch;
use towline_proto::{Code, Error, MachineId, Name, Result};

use super::announcing::Announcer;
use super::checks::{self, check};
use super::copying::{self, Filling};
use super::incoming::{self, Incoming};
use super::protocol::{Findings, Reach, Request, ask};
use super::{database, files};
use crate::engine::{Pause, blocking};

/// In base64, it leaves a link's frame well short of full.
const PART: usize = 1 << 20;
/// How long the host holds its callers for the last changes to reach another machine.
const LONGEST_PAUSE: Duration = Duration::from_secs(25);
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Jobs {
    announcer: Arc<Announcer>,
    /// Held by the one move that is under way.
    turn: Arc<Mutex<()>>,
}

struct Job {
    announcer: Arc<Announcer>,
    ticket: Ticket,
}

impl Jobs {
    pub(crate) fn new(announcer: Arc<Announcer>) -> Self {
        Self { announcer, turn: Arc::default() }
    }

    pub(crate) async fn run(self, ticket: Ticket, wanted: HostingJob) {
        let job = Job { announcer: self.announcer, ticket };
        let result = match wanted {
            HostingJob::Examine(examination) => {
                job.examine(examination).await.map(|examined| json!(examined))
            }
            HostingJob::Announce(machine) => job.announcer.announce_to(&machine).await.map(|()| Value::Null),
            HostingJob::Store(None) => job.held().map(|held| json!(held.store)),
            HostingJob::Store(Some(store)) => {
                let _turn = self.turn.lock().await;
                job.change_store(store).await.map(|()| json!(store))
            }
            HostingJob::Move { machine, name, route } => {
                let _turn = self.turn.lock().await;
                job.hand_over(machine, name, route).await.map(|()| Value::Null)
            }
        };
        job.announcer.engine.submit(Input::JobDone { ticket, result });
    }
}

impl Job {
    fn held(&self) -> Result<Hosting> {
        self.announcer.role.held().ok_or_else(|| Error::new(Code::LinkDown, "the host has moved"))
    }

    fn progress(&self) -> impl Fn(usize) {
        |copied| {
            let note = Note::Step { text: format!("Copied {copied} records") };
            self.announcer.engine.submit(Input::Note { ticket: self.ticket, note });
        }
    }

    async fn examine(&self, examination: Examination) -> Result<Examined> {
        let Examination { machine, name, first, routes, listen, needs_database } = examination;
        let (Announcer { role, engine, .. }, store) = (&*self.announcer, self.held()?.store);
        if needs_database && store != StoreKind::Postgres {
            return Err(Error::invalid("a standby needs the record to be in PostgreSQL")
                .next("towline host store postgres"));
        }
        let (own, others): (Vec<_>, Vec<_>) = routes.into_iter().partition(|route| route.machine == machine);
        let there = async {
            let request = Request::Examine { files: self.announcer.files()?, routes: others.clone(), listen };
            ask::<Findings>(engine, &machine, &request).await
        };
        let from_first = async {
            match first.as_ref().filter(|_| !own.is_empty()) {
                Some(first) if *first == role.home.machine => checks::reach(&role.home, own).await.pop(),
                Some(first) => {
                    ask::<Vec<Reach>>(engine, first, &Request::Reach { routes: own }).await.ok()?.pop()
                }
                None => None,
            }
        };
        let (findings, from_first) = tokio::join!(there, from_first);
        let Findings { mut checks, reached, listened } = findings.map_err(|error| Error {
            message: format!("{name} cannot be the host: {}", error.message),
            ..error
        })?;
        checks.extend(from_first.map(|reach| {
            let found = reach.map_or_else(|| Ok(format!("host logs in to {name} unattended")), Err);
            check(
                "login",
                found,
                &format!("host must log in to {name} with no prompt, or none of its commands will work"),
            )
        }));
        checks.extend(
            others
                .iter()
                .zip(reached)
                .map(|(route, reach)| reachability(&name, route, reach, first.is_some())),
        );
        Ok(Examined { store, checks, listened })
    }

    async fn hand_over(&self, machine: MachineId, name: Name, route: Option<Route>) -> Result<()> {
        let Announcer { role, engine, .. } = &*self.announcer;
        self.announcer.announce_to(&machine).await?;
        let moved = |copy| {
            let mut held = self.held()?;
            held.candidates.retain(|known| known.machine != machine);
            held.candidates.extend(route.clone());
            Ok::<_, Error>(Hosting { machine: machine.clone(), name: name.clone(), copy, ..held })
        };
        if let Some(lease) = engine.lease() {
            let (pause, to) = (engine.track().await?.0.pause().await?.0, machine.clone());
            blocking(move || lease.hand_over(&to)).await?;
            // The database has decided, and the next host tells this machine again.
            _ = moved(None).and_then(|hosting| role.save(hosting));
            pause.end_engine();
            return Ok(());
        }
        let copy = incoming::fresh_id();
        let pause = match self.send_record(&machine, &copy).await {
            Ok(pause) => pause,
            Err(error) => {
                _ = timeout(FAREWELL, ask::<()>(engine, &machine, &Request::Discard { copy })).await;
                return Err(Error {
                    message: format!("the record did not reach {name}, so the host stays: {}", error.message),
                    ..error
                });
            }
        };
        let hosting = moved(Some(copy)).map(|moved| Hosting { epoch: moved.epoch + 1, ..moved })?;
        let pause = self.decide(pause, hosting.clone())?;
        // If this is lost, whichever of the two machines dials the other brings the news.
        _ = timeout(FAREWELL, ask::<()>(engine, &machine, &Request::Appoint { hosting })).await;
        pause.end_engine();
        Ok(())
    }

    /// A note that may or may not be on disk ends the engine too, and the daemon starts again from what is there.
    fn decide(&self, pause: Pause, hosting: Hosting) -> Result<Pause> {
        let pause = pause.for_good();
        self.announcer.role.save(hosting).inspect_err(|error| self.announcer.engine.fail(error.clone()))?;
        Ok(pause)
    }

    async fn send_record(&self, machine: &MachineId, copy: &str) -> Result<Pause> {
        let engine = &self.announcer.engine;
        let put = |batch: Batch| async move {
            let packed = blocking(move || copying::pack(batch)).await?;
            let mut parts = packed.chunks(PART).peekable();
            while let Some(part) = parts.next() {
                let request = Request::Records {
                    copy: copy.into(),
                    part: part.into(),
                    is_last: parts.peek().is_none(),
                };
                ask::<()>(engine, machine, &request).await?;
            }
            Ok(())
        };
        ask::<()>(engine, machine, &Request::Begin { copy: copy.into() }).await?;
        let (pause, last) = copying::copy(engine, self.progress(), &put).await?;
        let finish = async {
            put(last).await?;
            ask::<()>(engine, machine, &Request::Finish { copy: copy.into(), files: self.announcer.files()? })
                .await
        };
        timeout(LONGEST_PAUSE, finish).await.map_err(Error::io("it did not answer"))?.map(|()| pause)
    }

    async fn change_store(&self, store: StoreKind) -> Result<()> {
        let (Announcer { role, engine, .. }, held) = (&*self.announcer, self.held()?);
        if held.store == store {
            let Some(lease) = engine.lease() else { return Ok(()) };
            return database::reload(&role.home, lease).await;
        }
        let home = role.home.clone();
        let Some(lease) = engine.lease() else {
            let filling = Filling::new(
                blocking(move || database::connect(&home, &database::url(&home)?)?.create()).await?,
            );
            let (pause, last) = copying::copy(engine, self.progress(), |batch| filling.put(batch)).await?;
            filling.put(last).await?;
            filling.close().await?;
            self.decide(pause, Hosting { store, copy: None, ..self.held()? })?.end_engine();
            return Ok(());
        };
        let copy = incoming::fresh_id();
        let copied = async {
            let incoming = Incoming::begin(&home, copy.clone()).await?;
            let (pause, last) =
                copying::copy(engine, self.progress(), |batch| incoming.store.put(batch)).await?;
            incoming.store.put(last).await?;
            incoming.finish(files::with_url(files::read(&home.path)?, None)).await?;
            let lease = lease.clone();
            blocking(move || lease.withdraw()).await.map(|()| pause)
        };
        let pause = copied.await.inspect_err(|_| _ = incoming::discard(&home, &copy))?;
        let pause =
            self.decide(pause, Hosting { store, copy: Some(copy), is_standby: false, ..self.held()? })?;
        if let Err(error) = blocking(move || lease.delete_record()).await {
            tracing::warn!(
                "the tables towline_head and towline_records are no longer used, but are still there: {error}"
            );
        }
        pause.end_engine();
        Ok(())
    }
}

fn reachability(candidate: &Name, route: &Route, reach: Reach, has_first: bool) -> Check {
    let name = route.name.as_str();
    let remedy =
        format!("Let {candidate} log in to {name} with a key of its own, under the same name or alias");
    match reach {
        None => check(name, Ok(format!("{candidate} reaches it")), ""),
        Some(why) if route.added_from.is_none() && has_first && candidate.as_str() != "host" => Check {
            name: name.into(),
            ok: true,
            detail: format!("it is linked only while host is on, since {candidate} cannot reach it: {why}"),
            remedy: Some(remedy),
        },
        Some(why) => check(name, Err(format!("{candidate} cannot reach it: {why}")), &remedy),
    }
}
