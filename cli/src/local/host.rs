use std::thread;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use towline_proto::calls::HostStopReply;
use towline_proto::local::{RelayStatus, Request, Response};
use towline_proto::{Code, Error, HostId, MachineKind, Name, Result};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};

use super::Local;
use crate::calling::Deadline;
use crate::commands::{Invocation, Topic};
use crate::output::{Format, Page, counted};

/// Whether the host is there, as far as this machine can tell.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Presence {
    runtime: Runtime,
    /// On a machine other than the host's, while its relay runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    relay: Option<Relay>,
    /// Null if none has been made.
    home: Option<String>,
    #[serde(skip)]
    is_remote: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Runtime {
    /// `ready` or `not_running`.
    state: &'static str,
    reachable: bool,
    runtime_id: Option<HostId>,
    pid: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Relay {
    pid: u32,
    machine: Name,
    /// Calls that wait for the host.
    queued: u64,
}

impl Presence {
    pub(crate) fn new(home: Option<&Home>, relay: Option<&RelayStatus>) -> Self {
        let pid = relay.and_then(|relay| relay.host_pid);
        Self {
            runtime: Runtime {
                state: if pid.is_some() { "ready" } else { "not_running" },
                reachable: pid.is_some(),
                runtime_id: home.map(|home| home.host.clone()),
                pid,
            },
            relay: relay.filter(|relay| relay.kind != MachineKind::Host).map(|relay| Relay {
                pid: relay.pid,
                machine: relay.machine.clone(),
                queued: relay.queued,
            }),
            home: home.map(|home| home.path.display().to_string()),
            is_remote: home.is_some_and(|home| !home.is_host()),
        }
    }

    pub(crate) fn render(&self, page: &mut Page) {
        let pid = self.runtime.pid.map(|pid| format!("The host is ready, as pid {pid}"));
        page.line(match (&pid, &self.relay) {
            (Some(ready), _) => ready,
            (None, Some(_)) => "The host is out of reach; it links again by itself",
            (None, None) if self.is_remote => "This machine's relay is not running; the next call starts it",
            (None, None) => "The host is not running; the next call starts it",
        });
        let relay = self.relay.as_ref().map(|Relay { pid, machine, queued }| {
            format!("{machine}, as pid {pid}, with {}", counted(queued, "queued call"))
        });
        page.fields([("Home", self.home.clone().unwrap_or_default()), ("Relay", relay.unwrap_or_default())]);
    }
}

/// None if the relay, which on the host's machine is the host, is not running.
pub(crate) fn relay_status(home: &Home, if_down: IfDown) -> Result<Option<RelayStatus>> {
    match client::request(home, &Request::Status, if_down, &mut |_| None) {
        Ok(Response::Status(status)) => status.parse().map(Some),
        Ok(Response::Done(Err(refusal))) => Err(refusal.parse()?),
        Ok(_) => Err(Error::new(Code::VersionMismatch, "the relay did not answer with its status")),
        Err(error) if error.code == Code::RuntimeUnavailable && if_down == IfDown::Fail => Ok(None),
        Err(error) => Err(error),
    }
}

/// Start the host in the background, unless it is running
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline host start")]
pub(crate) struct Start {}

impl Local for Start {
    const WORDS: &str = "host start";
    const TOPIC: Topic = Topic::Machines;
    type Reply = Presence;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let home = Home::find_or_make()?;
        // A host links its own relay once its store is open. Elsewhere it can only be waited for.
        let deadline = Deadline::after(if home.is_host() { 60_000 } else { 5000 });
        let relay = loop {
            match relay_status(&home, IfDown::Start)? {
                Some(relay) if relay.host_pid.is_some() => break relay,
                _ if deadline.left_ms() > 0 => thread::sleep(Duration::from_millis(5)),
                _ if home.is_host() => {
                    let error = Error::new(Code::RuntimeUnavailable, "the host has started but is not ready");
                    return Err(error.next(format!("Read {}", home.log_file().display())));
                }
                _ => {
                    let message = format!("this is the machine {}, and its host is out of reach", home.name);
                    return Err(Error::new(Code::LinkDown, message).next("Start the host on its own machine"));
                }
            }
        };
        let (presence, console) = (Presence::new(Some(&home), Some(&relay)), &invocation.console);
        console.print(&json!(presence), |page| match console.format {
            Format::Quiet => page.line(&home.host),
            _ => presence.render(page),
        })?;
        Ok(0)
    }
}

/// Run the host in the foreground, as a service does
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline host run")]
pub(crate) struct Run {}

impl Local for Run {
    const WORDS: &str = "host run";
    const TOPIC: Topic = Topic::Machines;
    type Reply = HostStopReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        towline_host::run(Home::find_or_make()?, &crate::dashboard::SERVICE)?;
        let stopped = HostStopReply { stopped: true, pid: Some(std::process::id()) };
        invocation.console.print(&json!(stopped), |page| page.aside("The host has stopped")).map(|_| 0)
    }
}
