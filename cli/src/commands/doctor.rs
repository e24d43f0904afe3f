//! `doctor`: this install, and then `machine doctor` for every machine at once.

use std::thread;

use schemars::JsonSchema;
use serde::Serialize;
use towline_proto::records::{Check, Machine};
use towline_relay::{Home, real_path};

use super::machines::findings;
use crate::client::{Client, RequestId};
use crate::prelude::*;

/// Each check starts several agents, so only this many machines are asked together.
const AT_ONCE: usize = 16;

/// Check this machine and every linked one, and say how to mend each fault
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline doctor")]
pub(crate) struct Doctor {}

#[derive(Serialize, JsonSchema)]
pub(crate) struct DoctorReport {
    /// Of the install on this machine.
    checks: Vec<Check>,
    machines: Vec<DoctorReply>,
}

impl Command for Doctor {
    type Reply = DoctorReport;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let caller = invocation.caller()?;
        let mut report = DoctorReport { checks: vec![on_path()], machines: Vec::new() };
        let examined = Home::find_or_make().and_then(|home| {
            report.checks.extend(home.is_first_host().then(|| relays(&home)));
            // A host that runs has its old settings, and would refuse to start with these.
            if let Err(mistake) = home.config() {
                report.checks.push(failure("config", mistake));
                if !home.is_held() {
                    return Ok(Vec::new());
                }
            }
            examine_all(&Client::new(caller, home))
        });
        match examined {
            Ok(machines) => report.machines = machines,
            Err(error) => report.checks.push(failure("host", error)),
        }
        let all = report.checks.iter().chain(report.machines.iter().flat_map(|it| &it.checks));
        let faults = all.filter(|check| !check.ok).count();
        invocation.console.print(&json!(report), |page| {
            page.line("This install");
            findings(&report.checks, page);
            for reply in &report.machines {
                page.gap();
                MachineDoctor::default().render(reply, page);
            }
            page.gap();
            page.line(if faults == 0 { "No faults".to_owned() } else { counted(faults, "fault") });
        })?;
        Ok((faults > 0).into())
    }
}

fn failure(name: &str, error: Error) -> Check {
    let remedy =
        error.data.next_steps.first().map_or("Mend that, and run towline doctor again", String::as_str);
    Check { name: name.to_owned(), ok: false, remedy: Some(remedy.to_owned()), detail: error.message }
}

/// Agents that the user starts, and the commands in messages, say only `towline`.
fn on_path() -> Check {
    let own = std::env::current_exe().and_then(|own| real_path(&own)).unwrap_or_default();
    let folder = own.parent().unwrap_or(&own).display();
    let remedy = Some(format!("Put {folder} first on PATH in your profile"));
    let (detail, remedy) = match which::which("towline") {
        Ok(found) if real_path(&found).is_ok_and(|it| it == own) => {
            (format!("{} is Towline {}", found.display(), towline_proto::BUILD), None)
        }
        Ok(other) => (format!("the towline on your PATH is another one, {}", other.display()), remedy),
        Err(_) => ("towline is not on your PATH".to_owned(), remedy),
    };
    Check { name: "path".into(), ok: true, detail, remedy }
}

fn relays(home: &Home) -> Check {
    let (detail, remedy) = match &towline_host::missing_relays(home)[..] {
        [] => ("machine add has a relay for Linux on x86-64 and on arm64".to_owned(), None),
        missing => (
            format!("machine add has no relay for {}", missing.join(" or ")),
            Some(towline_host::HOW_TO_GET_RELAYS.into()),
        ),
    };
    Check { name: "relays".into(), ok: true, detail, remedy }
}

fn examine_all(client: &Client) -> Result<Vec<DoctorReply>> {
    let (mut replies, mut list) = (Vec::new(), MachineList { limit: Some(AT_ONCE as u32), cursor: None });
    loop {
        let MachineListReply { machines, next_cursor } = client.call(&list, &RequestId::fresh())?.reply()?;
        thread::scope(|scope| {
            let threads = Vec::from_iter(machines.into_iter().map(|it| scope.spawn(|| examine(client, it))));
            replies.extend(threads.into_iter().map(|it| it.join().expect("a call does not panic")));
        });
        list.cursor = next_cursor;
        if list.cursor.is_none() {
            return Ok(replies);
        }
    }
}

fn examine(client: &Client, machine: Machine) -> DoctorReply {
    let call = MachineDoctor { name: Some(machine.name.clone()) };
    let reply = client.call(&call, &RequestId::fresh()).and_then(|answer| answer.reply());
    reply.unwrap_or_else(|error| DoctorReply { machine, checks: vec![failure("link", error)] })
}
