//! The relay's side of the spools. Whatever is in one was put there by a sandboxed process.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use notify::event::{EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use towline_proto::codec::{self, Json};
use towline_proto::link::{Context, Hello};
use towline_proto::local::{LocalCall, Outage, Request, Response};
use towline_proto::{Claim, Error, LaunchId, Result, limits};

use super::boundary::{Peer, Stamped};
use super::state::Daemon;
use crate::client::hangup::read_frame;
use crate::spool::{CALL, REPLY, TAKEN, file};
use crate::{locked, os};

/// How many calls of one launch may wait for an answer.
const WAITING: usize = 256;
const LONGEST_ID: usize = 64;

/// The spools of the launches that run.
#[derive(Clone)]
pub(super) struct Spools {
    daemon: Arc<Daemon>,
    open: Arc<Mutex<HashMap<PathBuf, Arc<Spool>>>>,
    /// Made for the first launch, since a user may have only so many.
    watcher: Arc<Mutex<Option<RecommendedWatcher>>>,
    runtime: Handle,
}

struct Spool {
    daemon: Arc<Daemon>,
    runtime: Handle,
    folder: os::Folder,
    claim: Claim,
    /// The ids of the calls in hand. Held through a sweep, so that calls keep their order.
    in_hand: Mutex<HashSet<String>>,
}

impl Spools {
    /// Takes up the spools of adopted launches, with whatever was left in them.
    pub(super) fn start(daemon: Arc<Daemon>) -> Self {
        let spools =
            Self { daemon, open: Arc::default(), watcher: Arc::default(), runtime: Handle::current() };
        for (launch, _) in spools.daemon.launches.running() {
            spools.watch(&launch);
        }
        spools
    }

    pub(super) async fn open(&self, launch: &LaunchId) {
        let (spools, launch) = (self.clone(), launch.clone());
        let _ = tokio::task::spawn_blocking(move || spools.watch(&launch)).await;
    }

    /// For the calls that no event told of: FSEvents misses a file that is written as its watch starts, and a
    /// user may have run out of inotify's watches.
    pub(super) async fn sweep_all(&self) {
        let open = Vec::from_iter(locked(&self.open).values().cloned());
        if !open.is_empty() {
            let _ = tokio::task::spawn_blocking(move || open.iter().for_each(Spool::sweep)).await;
        }
    }

    /// Returns once every call in the launch's spool has its place ahead of whatever comes next.
    pub(super) async fn close(&self, launch: &LaunchId) {
        let (spools, path) = (self.clone(), self.path(launch));
        let drain = move || {
            let Some(spool) = locked(&spools.open).remove(&path) else { return };
            spool.sweep();
            locked(&spools.watcher).as_mut().map(|watcher| watcher.unwatch(&path));
        };
        let _ = tokio::task::spawn_blocking(drain).await;
    }

    /// As the watcher names it: only the spool itself is not resolved.
    fn path(&self, launch: &LaunchId) -> PathBuf {
        let path = self.daemon.launches.spool_folder(launch);
        let resolved = path.parent().and_then(|parent| parent.canonicalize().ok());
        resolved.zip(path.file_name()).map_or(path.clone(), |(parent, name)| parent.join(name))
    }

    fn watch(&self, launch: &LaunchId) {
        if let Err(cause) = self.try_watch(launch) {
            tracing::warn!(%launch, "its spool is not watched: {cause}");
        }
    }

    fn try_watch(&self, launch: &LaunchId) -> notify::Result<()> {
        let path = self.path(launch);
        // A start that a killed relay had begun is taken up with a new secret.
        let is_new = |claim: &Claim| locked(&self.open).get(&path).is_none_or(|open| open.claim != *claim);
        let Some(claim) = self.daemon.launches.claim_of(launch).filter(is_new) else { return Ok(()) };
        let (daemon, runtime, folder) = (self.daemon.clone(), self.runtime.clone(), os::Folder::open(&path)?);
        let spool = Arc::new(Spool { daemon, runtime, folder, claim, in_hand: Mutex::default() });
        locked(&self.open).insert(path.clone(), spool.clone());
        let watched = match &mut *locked(&self.watcher) {
            Some(watcher) => watcher.watch(&path, RecursiveMode::NonRecursive),
            none => self.watcher().and_then(|new| none.insert(new).watch(&path, RecursiveMode::NonRecursive)),
        };
        spool.sweep();
        watched
    }

    fn watcher(&self) -> notify::Result<RecommendedWatcher> {
        let open = self.open.clone();
        notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let spools: Vec<_> = match event {
                Ok(event) if !event.need_rescan() => {
                    let arrived =
                        matches!(event.kind, EventKind::Create(_) | EventKind::Modify(ModifyKind::Name(_)));
                    let calls = event.paths.iter().filter(|path| {
                        arrived && path.extension().is_some_and(|stage| stage == CALL || stage == TAKEN)
                    });
                    calls.filter_map(|path| locked(&open).get(path.parent()?).cloned()).take(1).collect()
                }
                _ => locked(&open).values().cloned().collect(),
            };
            spools.iter().for_each(Spool::sweep);
        })
    }
}

impl Spool {
    /// Takes every call that is not in hand, oldest first.
    fn sweep(self: &Arc<Self>) {
        let mut in_hand = locked(&self.in_hand);
        let names: BTreeSet<String> = self.folder.names().collect();
        for (id, stage) in names.iter().filter_map(|name| name.split_once('.')) {
            if id.len() > LONGEST_ID || in_hand.contains(id) {
                continue;
            }
            let fresh = match stage {
                CALL if self.folder.rename(&file(id, CALL), &file(id, TAKEN)).is_ok() => true,
                TAKEN if !names.contains(&file(id, REPLY)) => false,
                _ => continue,
            };
            let taken = match self.folder.read(&file(id, TAKEN)) {
                // It waits, with those behind it, for the next sweep.
                Err(cause) if os::is_out_of_files(&cause) => return,
                taken => taken,
            };
            match self.take(id, taken, fresh, in_hand.len()) {
                Ok(None) => drop(in_hand.insert(id.to_owned())),
                Ok(Some(response)) => self.finish(id, Some(Ok(response))),
                Err(refusal) => self.finish(id, Some(Err(refusal))),
            }
        }
    }

    /// None if the call is now in hand.
    fn take(
        self: &Arc<Self>,
        id: &str,
        taken: io::Result<File>,
        fresh: bool,
        waiting: usize,
    ) -> Result<Option<Response>> {
        let unreadable =
            |cause: io::Error| Error::invalid(format!("the spool holds no readable call: {cause}"));
        let taken = taken.map_err(unreadable)?;
        let mut reader = BufReader::new(&taken);
        read_frame::<Hello<()>>(&mut reader, limits::HELLO).map_err(unreadable)?.open("the caller")?;
        let call = match read_frame(&mut reader, limits::FRAME).map_err(unreadable)? {
            Request::Call(call) => self.stamp(*call),
            Request::Status => return Ok(Some(Response::Status(Json::new(&self.daemon.status())))),
            _ => return Err(Error::forbidden("only calls can be made through the spool")),
        };
        match (fresh && is_awaited(&taken), call.outage) {
            (true, _) if waiting >= WAITING => {
                return Err(Error::invalid(format!(
                    "the limit of {WAITING} calls waiting in a spool is reached"
                )));
            }
            (true, _) => self.attend(id.to_owned(), call, taken),
            (false, Outage::Queue) => self.keep(id.to_owned(), call),
            (false, _) => return Err(Error::unknown("the relay was restarted", &call.envelope.request_id)),
        }
        Ok(None)
    }

    fn stamp(&self, call: LocalCall) -> Stamped {
        // The spool cannot carry a prompt.
        let context = Context { interactive: false, ..call.context.parse().unwrap_or_default() };
        let call = LocalCall { claim: self.claim.clone(), context: Json::new(&context), ..call };
        self.daemon.stamp(call, Peer::default())
    }

    /// Sees a call through for a caller that waits.
    fn attend(self: &Arc<Self>, id: String, call: Stamped, taken: File) {
        let (alive, gone) = oneshot::channel::<()>();
        // The caller's lock goes when it does. No event tells of that, so a thread waits for it.
        let _ = std::thread::Builder::new().spawn(move || drop((taken.lock_shared(), alive)));
        let (spool, serving, mut call) =
            (self.clone(), self.daemon.serving.subscribe(), self.daemon.place(call));
        self.runtime.spawn(async move {
            let last = async {
                loop {
                    match spool.daemon.response(&mut call).await {
                        Response::Note(_) => {}
                        last => return last,
                    }
                }
            };
            let response = tokio::select! {
                response = last => Some(response),
                _ = gone => None,
            };
            drop(call);
            spool.let_go(id, response).await;
            drop(serving);
        });
    }

    /// Queues a call whose sender may have been told that it is queued. Its file stays until it is.
    fn keep(self: &Arc<Self>, id: String, Stamped { envelope, actor, report, .. }: Stamped) {
        let uplink = &self.daemon.uplink;
        // One that a killed relay had passed on is known here, or else by the host's receipt.
        let known = uplink.with(|uplink, _| {
            uplink.recovered().any(|call| {
                (&call.request_id, &call.claim, &call.body)
                    == (&envelope.request_id, &envelope.claim, &envelope.body)
            })
        });
        let answer = (!known).then(|| self.daemon.promise(actor.as_ref(), report, envelope));
        let spool = self.clone();
        self.runtime.spawn(async move {
            let response = match answer {
                Some(answer) => answer.await.expect("a promised call is always answered"),
                None => Response::Queued,
            };
            spool.let_go(id, Some(response)).await;
        });
    }

    async fn let_go(self: Arc<Self>, id: String, response: Option<Response>) {
        let finish = move || {
            let mut in_hand = locked(&self.in_hand);
            self.finish(&id, response.map(Ok));
            in_hand.remove(&id);
        };
        let _ = tokio::task::spawn_blocking(finish).await;
    }

    /// Answers a caller that still waits, and clears the call away.
    fn finish(&self, id: &str, answer: Option<Result<Response>>) {
        let taken = file(id, TAKEN);
        if let Some(answer) = answer
            && self.folder.read(&taken).is_ok_and(|taken| is_awaited(&taken))
            && let Err(cause) = self.reply(id, &answer)
        {
            tracing::warn!("cannot answer in a spool: {cause}");
        }
        let _ = self.folder.remove(&taken);
    }

    fn reply(&self, id: &str, answer: &Result<Response>) -> Result<()> {
        let greeting = self.daemon.greeting();
        let mut frames = codec::encode(&Hello::new(answer.as_ref().map(|_| &greeting)))?;
        if let Ok(response) = answer {
            frames.extend(codec::encode(response)?);
        }
        self.folder.write(&file(id, REPLY), &frames).map_err(Error::io("cannot write a reply"))
    }
}

fn is_awaited(call: &File) -> bool {
    call.try_lock_shared().is_err()
}
