use std::path::MAIN_SEPARATOR;

use towline_proto::MachineKind;
use towline_proto::records::{Check, LinkState, Machine};
use towline_relay::{Home, client};

use crate::args::absolute;
use crate::client::{Caller, Client, RequestId};
use crate::prelude::*;
use crate::verb::Ids;

fn rights(machine: &Machine) -> String {
    let cap = machine.max_workers.map(|most| format!(", cap {most}")).unwrap_or_default();
    let role = match machine {
        Machine { is_host: true, kind, .. } if *kind != MachineKind::Host => ", the host",
        Machine { is_standby: true, .. } => ", a standby",
        _ => "",
    };
    format!("{}{role}{cap}", if machine.trusted { "trusted" } else { "confined" })
}

pub(crate) fn table(machines: &[Machine], page: &mut Page) {
    let rows = machines.iter().map(|machine| {
        let link = match machine.state {
            LinkState::Online => or_blank(&machine.rtt_ms.map(|ms| format!("{ms:.1} ms"))),
            _ => gist(&or_blank(&machine.last_error)),
        };
        let Machine { name, kind, state, .. } = machine;
        [name.to_string(), kind.to_string(), state.to_string(), rights(machine), link]
    });
    page.table(["MACHINE", "KIND", "STATE", "RIGHTS", "LINK"], rows, "No machines");
    for machine in machines.iter().filter(|machine| machine.state == LinkState::NeedsLogin) {
        page.next("Log in", format!("machine connect {}", machine.name));
    }
}

fn state(machine: &Machine, page: &mut Page) {
    page.line(format!("{} is {} and {}", machine.name, machine.state, rights(machine)));
}

impl Verb for MachineAdd {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.machine.name]));

    fn render(&self, MachineReply { machine }: &MachineReply, page: &mut Page) {
        state(machine, page);
        page.next("Start a task there", format!("do PROMPT --on {}", machine.name));
    }

    fn run(mut self, invocation: &Invocation) -> Result<u8> {
        // The host runs it for years, from another folder.
        if let Some(program) = self.command.first_mut().filter(|program| program.contains(MAIN_SEPARATOR)) {
            *program = absolute(program).map_err(Error::io(format!("cannot find {program}")))?;
        }
        attended(&self, invocation)
    }
}

impl Verb for MachineList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.machines.iter().map(|machine| &machine.name)));

    fn render(&self, reply: &MachineListReply, page: &mut Page) {
        table(&reply.machines, page);
        page.more(&reply.next_cursor);
    }
}

impl Verb for MachineConnect {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.machine.name]));
    const IS_ATTENDED: bool = true;

    fn render(&self, reply: &MachineReply, page: &mut Page) {
        state(&reply.machine, page);
    }
}

impl Verb for MachineRemove {
    fn render(&self, reply: &MachineRemoveReply, page: &mut Page) {
        page.line(format!(
            "Removed {}; {}",
            reply.removed,
            match (reply.relay_stopped, reply.purged) {
                (_, true) =>
                    "its relay has ended and its files are deleted. Checkouts and worktrees are kept",
                (true, _) => "its relay has ended and its files are kept",
                _ => "its relay was out of reach, so run `towline uninstall` there",
            }
        ));
    }
}

pub(super) fn findings(checks: &[Check], page: &mut Page) {
    page.columns(checks.iter().flat_map(|check| {
        let verdict = match (check.ok, &check.remedy) {
            (false, _) => "  FAIL",
            (true, Some(_)) => "  note",
            (true, None) => "  ok",
        };
        let finding = [verdict.to_owned(), check.name.clone(), check.detail.clone()];
        let remedy =
            check.remedy.iter().map(|remedy| [String::new(), String::new(), format!("next: {remedy}")]);
        [finding].into_iter().chain(remedy)
    }));
}

impl Verb for MachineDoctor {
    fn render(&self, reply: &DoctorReply, page: &mut Page) {
        state(&reply.machine, page);
        findings(&reply.checks, page);
    }

    fn succeeded(reply: &DoctorReply) -> bool {
        reply.checks.iter().all(|check| check.ok)
    }
}

impl Verb for MachineTrust {
    fn render(&self, MachineReply { machine }: &MachineReply, page: &mut Page) {
        page.line(format!(
            "{} is trusted: it sees your runs and starts processes on your machines",
            machine.name
        ));
    }
}

impl Verb for MachineConfine {
    fn render(&self, MachineReply { machine }: &MachineReply, page: &mut Page) {
        page.line(format!("{} is confined to its own runs and dispatches", machine.name));
    }
}

impl Verb for MachineSet {
    fn render(&self, MachineReply { machine }: &MachineReply, page: &mut Page) {
        page.line(match machine.max_workers {
            Some(most) => format!("The cap on the workers of {} is {most}", machine.name),
            None => format!("{} has no cap on its workers", machine.name),
        });
    }
}

impl Verb for HostStop {
    fn render(&self, reply: &HostStopReply, page: &mut Page) {
        page.line(match (reply.stopped, self.all) {
            (true, true) => "Stopped the host and every worker that it could reach",
            (true, false) => "Stopped the host; workers run on",
            (false, true) => {
                "The host is not running, so nothing was stopped. To stop workers, start it first"
            }
            (false, false) => "The host is not running",
        });
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let (caller, console) = (invocation.caller()?, &invocation.console);
        let reply = match Home::find()? {
            Some(home) => stop_host(&self, caller, &home, &invocation.request)?,
            None => HostStopReply { stopped: false, pid: None },
        };
        let quiet = console.format == Format::Quiet;
        console
            .print(&serde_json::json!(reply), |page| {
                if !quiet {
                    self.render(&reply, page)
                }
            })
            .map(|_| 0)
    }
}

/// Starts no host. On the host's own machine, it returns once the process has gone.
pub(crate) fn stop_host(
    call: &HostStop,
    caller: Caller,
    home: &Home,
    id: &RequestId,
) -> Result<HostStopReply> {
    let client = Client::new(caller, home.clone());
    if !home.is_host() {
        let reply = client.call(call, id).and_then(|answer| answer.reply());
        // This daemon would start the host again, or take its place.
        if home.is_first_host() || (call.all && reply.is_ok() && home.may_host()) {
            let is_refused = reply.as_ref().is_err_and(|error| error.code != Code::LinkDown);
            (!is_refused).then(|| client::stop(home, call.all)).transpose()?;
        }
        return reply;
    }
    let pid = home.holder();
    match client.starting_nothing().call(call, id) {
        Ok(answer) => {
            pid.map(|pid| client::await_exit(home, pid)).transpose()?;
            answer.reply()
        }
        Err(error) if error.code == Code::RuntimeUnavailable && pid.is_none() => {
            home.stay_stopped();
            Ok(HostStopReply { stopped: false, pid })
        }
        // The core can answer nothing more, but its relay can still end the process.
        Err(error) if matches!(error.code, Code::StoreFailed | Code::LinkDown) => {
            client::stop(home, call.all).map(|pid| HostStopReply { stopped: true, pid })
        }
        Err(error) => Err(error),
    }
}
