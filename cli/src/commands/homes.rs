use schemars::JsonSchema;
use serde::Serialize;
use towline_proto::{HostId, MachineKind, Name};
use towline_relay::{Home, variables};

use crate::prelude::*;

/// Choose which home commands mean, where there are several
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Examples:\n  towline use\n  towline use host")]
pub(crate) struct Use {
    /// Its folder, its machine's name or its host's id [default: list them]
    home: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct UseReply {
    homes: Vec<Place>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Place {
    path: String,
    machine: Name,
    kind: MachineKind,
    runtime_id: HostId,
    chosen: bool,
}

impl Command for Use {
    type Reply = UseReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if let Some(home) = &self.home {
            Home::named(home)?.choose()?;
        }
        let (mut homes, chosen) = (Home::all()?, Home::chosen()?);
        homes.extend(chosen.clone().filter(|chosen| homes.iter().all(|home| home.path != chosen.path)));
        let homes = homes.into_iter().map(|home| Place {
            path: home.path.display().to_string(),
            chosen: chosen.as_ref().is_some_and(|chosen| chosen.path == home.path),
            machine: home.name,
            kind: home.kind,
            runtime_id: home.host,
        });
        let reply = UseReply { homes: homes.collect() };
        invocation.console.print(&json!(reply), |page| {
            let rows = reply.homes.iter().map(|Place { path, machine, runtime_id, chosen, .. }| {
                let mark = if *chosen { "chosen" } else { "" };
                [machine.to_string(), runtime_id.to_string(), path.clone(), mark.to_owned()]
            });
            page.table(["MACHINE", "HOST", "HOME", ""], rows, "No homes; the first call makes one");
            if std::env::var_os(variables::HOME).is_some_and(|home| !home.is_empty()) {
                page.aside(format!("{} is set, and outranks the choice", variables::HOME));
            }
        })?;
        Ok(0)
    }
}

/// The user's home, for a command that installs something there. A launch may be in a sandbox.
pub(crate) fn own_user_home(invocation: &Invocation) -> Result<std::path::PathBuf> {
    if !invocation.caller()?.is_name() {
        let refusal =
            Error::forbidden("a chat or terminal of Towline's cannot install anything in your home");
        return Err(refusal.next("Run it from a shell of your own"));
    }
    std::env::home_dir()
        .ok_or_else(|| Error::new(Code::InvalidHome, "this user has no home folder").next("Set HOME"))
}
