//! `towline dashboard`: a live page, served by this home's host or relay, that makes the same
//! calls as the commands do.
//!
//! The command asks the daemon's [`service`] for a link. There [`http`] lets in whoever has one of
//! the [`sessions`], and hands their requests to [`calls`].

mod assets;
mod calls;
mod connections;
mod http;
mod service;
mod sessions;
mod site;
mod transcript;

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde_json::json;
use towline_proto::calls::Whoami;
use towline_proto::codec::Json;
use towline_proto::local::{Request, Response};
use towline_proto::{Code, Error, Result};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};

pub(crate) use self::service::SERVICE;
use self::site::{Action, DashboardReply};
use crate::client::project;
use crate::command::{Command, Invocation};
use crate::output::Format;

/// Open a live page of the fleet, with your rights
#[derive(clap::Args, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[command(
    after_help = "Examples:\n  towline dashboard\n  towline dashboard --no-open --listen 127.0.0.1:7420\n  towline dashboard --stop"
)]
pub(crate) struct Dashboard {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// The IP address and port [default: the last ones, or a free port of 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Stop listening, and sign every browser out
    #[arg(long, conflicts_with = "listen")]
    stop: bool,
}

impl Command for Dashboard {
    type Reply = DashboardReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if !invocation.caller()?.is_name() {
            let refusal =
                Error::forbidden("the dashboard is for people, not for a chat or terminal of Towline's");
            return Err(refusal.next("Run it from a shell of your own"));
        }
        let console = &invocation.console;
        if self.stop {
            Home::find()?.map(|home| ask(&home, &Action::Stop)).transpose()?;
            let stopped = json!(DashboardReply::default());
            return console.print(&stopped, |page| page.line("The dashboard is not listening")).map(|_| 0);
        }
        let name = invocation.client()?.call(&Whoami {}, &invocation.request)?.reply()?.address;
        let home = Home::find_or_make()?;
        let here = std::env::current_dir().ok().filter(|folder| project::of(folder).is_some());
        let folder = here.and_then(|folder| folder.into_os_string().into_string().ok());
        // A daemon from before an upgrade knows no folder.
        let link = |folder| ask(&home, &Action::Link { name: name.clone(), listen: self.listen, folder });
        let reply = link(folder)
            .or_else(|error| if error.code == Code::InvalidArgument { link(None) } else { Err(error) })?;
        let url = reply.url.as_deref().unwrap_or_default();
        console.print(&json!(reply), |page| {
            page.line(url);
            if console.format == Format::Plain {
                page.aside(format!("The link signs one browser in as {name}, within ten minutes"));
            }
            if reply.listening.is_some_and(|address| !address.ip().is_loopback()) {
                page.aside("warning: this is plain HTTP, so whoever can read the network can act as you");
            }
        })?;
        if !self.no_open
            && let Err(cause) = site::write_opener(&home, url).and_then(open::that_detached)
        {
            site::remove_opener(&home);
            console.complain(&Error::io("cannot start a browser")(cause).next("Open the link yourself"));
        }
        Ok(0)
    }
}

/// A daemon that is down is started even to be told to stop, or its next start would listen again.
fn ask(home: &Home, action: &Action) -> Result<DashboardReply> {
    let request = Request::Dashboard(Json::new(&json!(action)));
    match client::request(home, &request, IfDown::Start, &mut |_| None)? {
        Response::Done(Ok(reply)) => Json::from_text(reply.as_str().to_owned()).parse(),
        Response::Done(Err(refusal)) => Err(refusal.parse()?),
        _ => Err(Error::new(Code::VersionMismatch, "the relay's answer does not fit the request")),
    }
}
