//! The `towline` binary.
//!
//! [`args`] reads the command line, [`client`] makes calls as the right caller and knows nothing of flags or
//! printing, and [`output`] prints. Each of the [`commands`] joins them, and [`registry`] lists them all.

mod args;
mod attach;
mod client;
mod command;
mod commands;
mod daemon;
mod dashboard;
pub(crate) mod demo;
mod mcp;
mod os;
mod output;
mod prelude;
#[cfg(test)]
mod reference;
mod registry;
mod verb;

use std::ffi::OsString;
use std::process::ExitCode;

use args::Parsed;
use client::call::RequestId;
use output::console::{Console, Format};

/// The allocator of musl has one lock for all threads, and gives memory back to the system at once.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(status) = towline_host::askpass() {
        return status;
    }
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some((first, rest)) = args.split_first()
        && first == "relay"
    {
        return towline_relay::relay_command(rest.to_vec(), |home| {
            towline_host::run(home, &dashboard::SERVICE)
        });
    }
    let unparsed = || {
        let json = args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json");
        Console::new(if json { Format::Json } else { Format::Plain }, &RequestId::fresh())
    };
    ExitCode::from(match args::parse(registry::all(), &args) {
        Ok(Parsed::Run(command, invocation)) => {
            (command.run)(&invocation).unwrap_or_else(|error| invocation.console.fail(&error))
        }
        Ok(Parsed::Help(text)) => {
            crate::output::write(text.as_bytes()).map_or_else(|error| unparsed().fail(&error), |_| 0)
        }
        Err(error) => unparsed().fail(&error),
    })
}
