//! What goes into the core and what comes out of it.

use std::time::Duration;

use towline_proto::alerts::{Notification, Target};
use towline_proto::config::Config;
use towline_proto::hosting::Route;
use towline_proto::link::{Down, HostHello, Note, RelayHello, Up};
use towline_proto::records::LinkState;
use towline_proto::{HostId, MachineId, Result};

use super::github::{GithubRequest, GithubResponse};
use super::hosting::{HostingJob, Roster};
use super::listener::{ListenerInput, ListenerOutput};

/// What a core needs to know beside its store.
#[derive(Clone)]
pub struct Setup {
    pub host: HostId,
    /// The host's own machine.
    pub machine: MachineId,
    pub pid: u32,
    /// Random; ids are made from it.
    pub seed: [u8; 32],
    pub config: Config,
}

/// One connection to a relay. Never reused while the host runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// A call that is in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

#[derive(Debug)]
pub enum Input {
    /// A relay said hello on a link that is known to lead to `machine`. Answered by [`Output::Welcome`].
    Linked {
        link: LinkId,
        machine: MachineId,
        hello: RelayHello,
    },
    Up {
        link: LinkId,
        message: Up,
    },
    RoundTrip {
        link: LinkId,
        time: Duration,
    },
    Unlinked {
        link: LinkId,
    },
    /// How dialling goes, shown while the machine has no link.
    Dialling {
        machine: MachineId,
        state: LinkState,
        error: Option<String>,
    },
    /// Where a WSL distro has the Windows drives, with the last slash.
    Drives {
        machine: MachineId,
        folder: String,
    },
    /// For the caller of an attended dial.
    Note {
        ticket: Ticket,
        note: Note,
    },
    /// An attended dial is over: the machine is linked and welcomed, or this is why not.
    Dialled {
        ticket: Ticket,
        result: Result<()>,
    },
    /// The host's config has changed. After a mistake in it, the last good one stays in force.
    Configured(Result<Config>),
    /// The time that comes with inputs has gone back by this much.
    ClockSetBack(Duration),
    Listener(ListenerInput),
    Github(GithubResponse),
    /// What came of an [`Output::Notify`].
    Notified {
        id: String,
        outcome: Result<(), NotifyFailure>,
    },
    JobDone {
        ticket: Ticket,
        result: Result<serde_json::Value>,
    },
    /// Given now and then, for retention and the host's own backups.
    Upkeep,
    /// The time given by [`Core::deadline`](crate::Core::deadline) has come.
    Tick,
}

/// To be carried out in order, and only once the group's writes are on disk.
#[derive(Debug)]
pub enum Output {
    /// The host's hello. After a refusal, close the link.
    Welcome {
        link: LinkId,
        hello: Result<HostHello>,
    },
    Down {
        link: LinkId,
        message: Down,
    },
    /// Flush and close a link.
    Close {
        link: LinkId,
    },
    /// Keep this machine linked from now on, in place of any earlier dialling of it.
    Dial {
        route: Route,
        dial_caller: Option<DialCaller>,
    },
    /// What the caller of an attended dial typed, or none if it has gone.
    Typed {
        ticket: Ticket,
        text: Option<String>,
    },
    /// Stop dialling this machine.
    HangUp {
        machine: MachineId,
    },
    Listener(ListenerOutput),
    Github(GithubRequest),
    /// Ends in [`Input::Notified`].
    Notify {
        target: Box<Target>,
        notification: Notification,
    },
    /// With a ticket, it ends in [`Input::JobDone`].
    Job {
        ticket: Option<Ticket>,
        job: SnapshotJob,
    },
    /// Ends in [`Input::JobDone`].
    Hosting {
        ticket: Ticket,
        job: Box<HostingJob>,
    },
    Roster(Roster),
    /// Flush the links and end the host.
    Stop,
}

#[derive(Debug)]
pub struct NotifyFailure {
    /// It holds nothing of the target's URL.
    pub message: String,
    /// The target's own word.
    pub retry_after: Option<Duration>,
}

impl From<String> for NotifyFailure {
    fn from(message: String) -> Self {
        Self { message, retry_after: None }
    }
}

/// Work on a snapshot of the whole store.
#[derive(Debug)]
pub enum SnapshotJob {
    Backup {
        file: String,
    },
    Verify,
    /// Writes one of the host's own backups if it is due.
    Rotate {
        keep: usize,
        every: Duration,
    },
}

/// Somebody waits on a dial, which ends in [`Input::Dialled`].
#[derive(Clone, Debug)]
pub struct DialCaller {
    pub ticket: Ticket,
    pub interactive: bool,
    pub accept_new_host_key: bool,
}
