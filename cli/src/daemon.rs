//! Whether this home's host or relay runs.

use schemars::JsonSchema;
use serde::Serialize;
use towline_proto::local::{RelayStatus, Request, Response};
use towline_proto::{Code, Error, HostId, Name, Result};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};

use crate::output::{Page, counted};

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
    /// The machine that is the host, while it is in reach.
    machine: Option<Name>,
    /// Why it is out of reach, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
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
        let hosts_elsewhere = relay.and_then(|relay| Some(*relay.host_machine.as_ref()? != relay.machine));
        let is_remote = hosts_elsewhere.unwrap_or_else(|| home.is_some_and(|home| !home.is_host()));
        Self {
            runtime: Runtime {
                state: if pid.is_some() { "ready" } else { "not_running" },
                reachable: pid.is_some(),
                runtime_id: home.map(|home| home.host.clone()),
                pid,
                machine: relay.and_then(|relay| relay.host_machine.clone()),
                reason: relay.and_then(|relay| relay.outage.clone()),
            },
            relay: relay.filter(|_| is_remote).map(|relay| Relay {
                pid: relay.pid,
                machine: relay.machine.clone(),
                queued: relay.queued,
            }),
            home: home.map(|home| home.path.display().to_string()),
            is_remote,
        }
    }

    pub(crate) fn render(&self, page: &mut Page) {
        let moved = self.runtime.machine.as_ref().filter(|name| name.as_str() != "host");
        let place = moved.map(|name| format!(" on {name}")).unwrap_or_default();
        let pid = self.runtime.pid.map(|pid| format!("The host is ready{place}, as pid {pid}"));
        page.line(match (&pid, &self.relay) {
            (Some(ready), _) => ready,
            (None, Some(_)) => "The host is out of reach; it links again by itself",
            (None, None) if self.runtime.reason.is_some() => "The host is not taking calls",
            (None, None) if self.is_remote => "This machine's relay is not running; the next call starts it",
            (None, None) => "The host is not running; the next call starts it",
        });
        let relay = self.relay.as_ref().map(|Relay { pid, machine, queued }| {
            format!("{machine}, as pid {pid}, with {}", counted(queued, "queued call"))
        });
        let fields = [("Reason", self.runtime.reason.clone()), ("Home", self.home.clone()), ("Relay", relay)];
        page.fields(fields.map(|(name, value)| (name, value.unwrap_or_default())));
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
