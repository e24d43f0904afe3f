use std::io::{self, IsTerminal};
use std::path::Path;
use std::thread;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use towline_proto::{HostId, Name};
use towline_relay::client::IfDown;
use towline_relay::team;

use crate::args::read_text;
use crate::client::Deadline;
use crate::daemon::relay_status;
use crate::output::Progress;
use crate::prelude::*;

/// Make this machine part of a team, with a ticket from `team invite`
#[derive(clap::Args, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[command(
    after_help = "Examples:\n  towline join --name ana-laptop\n  towline join TICKET --name builder --accept-work"
)]
pub(crate) struct Join {
    /// The ticket [default: read from stdin, which keeps it out of process listings]
    ticket: Option<String>,
    /// What to call this machine [default: the computer's name]
    #[arg(long, value_name = "MACHINE")]
    name: Option<Name>,
    /// Run what other machines ask for. This trusts the host's admin with a shell here
    #[arg(long)]
    #[serde(default)]
    accept_work: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JoinReply {
    machine: Name,
    member: Name,
    role: MemberRole,
    accepts_work: bool,
    runtime_id: HostId,
    home: String,
    /// False if the relay has not linked yet. It keeps trying.
    online: bool,
}

impl Command for Join {
    type Reply = JoinReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if !invocation.caller()?.is_name() {
            let refusal =
                Error::forbidden("a chat or terminal of Towline's cannot join its machine to a team");
            return Err(refusal.next("Run it from a shell of your own"));
        }
        let text = match self.ticket.filter(|text| text != "-") {
            Some(text) => text,
            None if io::stdin().is_terminal() => Progress::prompt("Ticket:", true).unwrap_or_default(),
            None => read_text(Path::new("-"))?,
        };
        let (home, admission) = team::join(&text.parse()?, self.name, self.accept_work)?;

        let deadline = Deadline::after(30_000);
        let online = loop {
            let online = relay_status(&home, IfDown::Start)?.is_some_and(|relay| relay.host_pid.is_some());
            if online || deadline.left_ms() == 0 {
                break online;
            }
            thread::sleep(Duration::from_millis(10));
        };
        let reply = JoinReply {
            machine: home.name,
            member: admission.member,
            role: admission.role,
            accepts_work: self.accept_work,
            runtime_id: home.host,
            home: home.path.display().to_string(),
            online,
        };
        invocation.console.print(&json!(reply), |page| {
            let JoinReply { machine, member, role, .. } = &reply;
            if page.console.format == Format::Quiet {
                return page.line(machine);
            }
            page.line(format!("{machine} has joined as a machine of {member} ({role})"));
            let work = match reply.accepts_work {
                true => "runs what is asked from your machines, and by members that you share it with",
                false => "runs only what is asked for here",
            };
            let link = if online { "online" } else { "not up yet; the relay keeps trying" };
            page.fields([("Link", link.to_owned()), ("Work", work.to_owned()), ("Home", reply.home.clone())]);
        })?;
        Ok(0)
    }
}
