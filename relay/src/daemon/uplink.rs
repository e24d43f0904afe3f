//! The [`Uplink`] at work: its callers, its link, its disk thread and its timer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use towline_proto::link::{CallerId, DiskJob, HostHello, Record, Up, Uplink};
use towline_proto::local::Response;
use towline_proto::{Error, Result, Time};

use crate::locked;
use crate::outbox::Journal;

/// One link among those that this relay has had. Only the newest is listened to.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LinkNumber(u64);

pub(crate) struct UplinkDriver {
    state: Mutex<State>,
    /// The wall clock is read once, so that setting it moves no deadline.
    born: (Time, Instant),
    disk: std::sync::mpsc::Sender<DiskJob>,
    alarm_moved: Notify,
}

struct State {
    uplink: Uplink,
    callers: HashMap<CallerId, mpsc::UnboundedSender<Response>>,
    last_caller: u64,
    link: LinkNumber,
    outgoing: Option<mpsc::UnboundedSender<Up>>,
    host_pid: Option<u32>,
    alarm: Option<Time>,
}

/// A caller's place in the driver. Dropping it hangs up.
pub(crate) struct Line {
    uplink: Arc<UplinkDriver>,
    caller: CallerId,
    responses: mpsc::UnboundedReceiver<Response>,
}

impl Line {
    pub(crate) async fn next(&mut self) -> Response {
        self.responses.recv().await.expect("a line keeps its sender in the driver")
    }

    pub(super) fn typed(&self, text: String) {
        self.uplink.with(|uplink, _| uplink.handle_typed(self.caller, text));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.uplink.step(|state, _| {
            state.callers.remove(&self.caller);
            state.uplink.handle_hangup(self.caller);
        });
    }
}

impl UplinkDriver {
    pub(super) fn start(uplink: Uplink, journal: Journal) -> Result<Arc<Self>> {
        let (disk, jobs) = std::sync::mpsc::channel();
        let state = State {
            uplink,
            callers: HashMap::new(),
            last_caller: 0,
            link: LinkNumber::default(),
            outgoing: None,
            host_pid: None,
            alarm: None,
        };
        let born = (SystemTime::now().into(), Instant::now());
        let uplink = Arc::new(Self { state: Mutex::new(state), born, disk, alarm_moved: Notify::new() });
        let weak = Arc::downgrade(&uplink);
        let thread = std::thread::Builder::new().name("outbox".into());
        thread
            .spawn(move || write_outbox(&weak, journal, jobs))
            .map_err(Error::io("cannot start a thread"))?;
        Ok(uplink)
    }

    fn now(&self) -> Time {
        self.born.0 + self.born.1.elapsed()
    }

    /// Runs `act`, then carries out all that the uplink wants done.
    fn step<T>(&self, act: impl FnOnce(&mut State, Time) -> T) -> T {
        let state = &mut *locked(&self.state);
        let result = act(state, self.now());
        while let Some((caller, response)) = state.uplink.poll_response() {
            state.callers.get(&caller).map(|line| line.send(response));
        }
        while let Some(outgoing) = &state.outgoing
            && let Some(message) = state.uplink.poll_transmit()
        {
            let _ = outgoing.send(message);
        }
        if let Some(job) = state.uplink.poll_disk() {
            let _ = self.disk.send(job);
        }
        if let Some(due) = state.uplink.poll_timeout()
            && state.alarm.is_none_or(|alarm| due < alarm)
        {
            state.alarm = Some(due);
            self.alarm_moved.notify_one();
        }
        result
    }

    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Uplink, Time) -> T) -> T {
        self.step(|state, now| act(&mut state.uplink, now))
    }

    /// Gives the uplink something that it will respond to. Its place in the order is taken at once.
    pub(crate) fn open_line(self: &Arc<Self>, act: impl FnOnce(&mut Uplink, Time, CallerId)) -> Line {
        let (sender, responses) = mpsc::unbounded_channel();
        let caller = self.step(|state, now| {
            state.last_caller += 1;
            let caller = CallerId(state.last_caller);
            state.callers.insert(caller, sender);
            act(&mut state.uplink, now, caller);
            caller
        });
        Line { uplink: self.clone(), caller, responses }
    }

    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            let alarm = locked(&self.state).alarm;
            let wait = alarm.map_or(Duration::MAX, |alarm| alarm.since(self.now()));
            if tokio::time::timeout(wait, self.alarm_moved.notified()).await.is_err() {
                self.step(|state, now| {
                    state.alarm = None;
                    state.uplink.handle_timeout(now);
                });
            }
        }
    }

    /// The host's process, while the link is up.
    pub(super) fn host_pid(&self) -> Option<u32> {
        let state = locked(&self.state);
        state.host_pid.filter(|_| state.uplink.is_up())
    }

    /// Gives up the present link, if any, and numbers the next.
    pub(super) fn next_link(&self) -> LinkNumber {
        self.step(|state, now| {
            if state.outgoing.take().is_some() {
                state.uplink.handle_unlinked(now, None);
            }
            state.link.0 += 1;
            state.link
        })
    }

    fn step_link(&self, link: LinkNumber, act: impl FnOnce(&mut State, Time)) {
        self.step(|state, now| (state.link == link).then(|| act(state, now)));
    }

    pub(super) fn linked(
        &self,
        link: LinkNumber,
        host: &HostHello,
        file: Vec<Record>,
        outgoing: mpsc::UnboundedSender<Up>,
    ) {
        self.step_link(link, |state, _| {
            (state.outgoing, state.host_pid) = (Some(outgoing), Some(host.pid));
            state.uplink.handle_linked(host.outbox_mark, file);
        });
    }

    pub(super) fn unlinked(&self, link: LinkNumber, refusal: Option<Error>) {
        self.step_link(link, |state, now| {
            state.outgoing = None;
            state.uplink.handle_unlinked(now, refusal);
        });
    }

    /// As [`Self::with`], unless the link has been replaced.
    pub(super) fn with_link(&self, link: LinkNumber, act: impl FnOnce(&mut Uplink, Time)) {
        self.step_link(link, |state, now| act(&mut state.uplink, now));
    }

    pub(super) fn send(&self, link: LinkNumber, message: Up) {
        self.step_link(link, |state, _| drop(state.outgoing.as_ref().map(|outgoing| outgoing.send(message))));
    }

    /// Has the link flush and end. What the host has already sent is still heard.
    pub(super) fn finish_link(&self) {
        locked(&self.state).outgoing = None;
    }
}

fn write_outbox(uplink: &Weak<UplinkDriver>, mut journal: Journal, jobs: std::sync::mpsc::Receiver<DiskJob>) {
    let mut failing = false;
    for job in jobs {
        let result = journal.run(&job);
        if let (Err(fault), false) = (&result, failing) {
            tracing::error!("the outbox cannot be written: {fault:?}");
        }
        failing = result.is_err();
        let Some(uplink) = uplink.upgrade() else { return };
        uplink.with(|uplink, now| uplink.handle_disk(now, result));
    }
}
