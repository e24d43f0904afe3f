//! The `towline` binary.
//!
//! [`line`] reads the command line, [`calling`] makes calls as the right caller and knows nothing of
//! flags or printing, and [`output`] prints. [`verbs`] and [`local`] join them, command by command.

mod attach;
mod calling;
mod commands;
mod dashboard;
mod line;
mod local;
mod mcp;
mod output;
#[cfg(test)]
mod reference;
mod sys;
mod verbs;

use std::ffi::OsString;
use std::process::ExitCode;

use calling::RequestId;
use line::Parsed;
use output::{Console, Format};

fn main() -> ExitCode {
    if let Some(status) = towline_host::askpass() {
        return status;
    }
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some((first, rest)) = args.split_first()
        && first == "relay"
    {
        return towline_relay::relay_command(rest.to_vec(), &dashboard::SERVICE);
    }
    let unparsed = || {
        let json = args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json");
        Console::new(if json { Format::Json } else { Format::Plain }, &RequestId::fresh())
    };
    ExitCode::from(match line::parse(&args) {
        Ok(Parsed::Run(command, invocation)) => {
            (command.run)(&invocation).unwrap_or_else(|error| invocation.console.fail(&error))
        }
        Ok(Parsed::Help(text)) => {
            output::write(text.as_bytes()).map_or_else(|error| unparsed().fail(&error), |_| 0)
        }
        Err(error) => unparsed().fail(&error),
    })
}
