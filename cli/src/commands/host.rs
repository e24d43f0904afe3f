use std::thread;
use std::time::Duration;

use schemars::JsonSchema;
use towline_relay::Home;
use towline_relay::client::IfDown;

use crate::client::Deadline;
use crate::daemon::{self, Presence};
use crate::dashboard;
use crate::prelude::*;

/// Start the host in the background, unless it is running
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline host start")]
pub(crate) struct Start {}

impl Command for Start {
    type Reply = Presence;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let home = Home::find_or_make()?;
        // A host links its own relay once its store is open. Elsewhere it can only be waited for.
        let deadline = Deadline::after(if home.may_host() { 60_000 } else { 5000 });
        let relay = loop {
            match daemon::relay_status(&home, IfDown::Start)? {
                Some(relay) if relay.host_pid.is_some() => break relay,
                _ if deadline.left_ms() > 0 => thread::sleep(Duration::from_millis(5)),
                _ if home.may_host() => {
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

impl Command for Run {
    type Reply = HostStopReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        towline_host::run(Home::find_or_make()?, &dashboard::SERVICE)?;
        let stopped = HostStopReply { stopped: true, pid: Some(std::process::id()) };
        invocation.console.print(&json!(stopped), |page| page.aside("The host has stopped")).map(|_| 0)
    }
}
