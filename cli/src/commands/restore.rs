use std::path::Path;

use schemars::JsonSchema;
use towline_proto::Name;
use towline_relay::Home;
use towline_relay::client::IfDown;

use crate::daemon::relay_status;
use crate::prelude::*;

/// Bring a backup up as the host, in a new home
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  TOWLINE_HOME=~/towline-new towline host restore ~/towline.backup")]
pub(crate) struct Restore {
    /// The backup
    #[arg(value_name = "FILE")]
    file: String,
}

impl Command for Restore {
    type Reply = RestoreReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let name = invocation.caller()?.name().ok_or_else(|| {
            Error::forbidden("a chat or terminal of Towline's cannot restore a host")
                .next("Run it from a shell of your own")
        })?;
        let folder = Home::host_folder()?;
        let reply = towline_host::restore(Path::new(&self.file), &folder, name)?;
        relay_status(&Home::open(&folder)?, IfDown::Start).map_err(|error| {
            let mut error = error.next("The backup is restored. Mend that, and then run: towline host start");
            error.data.effects_applied = Some(true);
            error
        })?;
        let listed = |names: &[Name]| names.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        invocation.console.print(&json!(reply), |page| {
            page.line(format!(
                "Restored {} in {}, and started its host",
                counted(reply.records, "record"),
                reply.home
            ));
            page.fields([
                ("Backup of", reply.backup_made_at.map(|at| at.to_string()).unwrap_or_default()),
                ("Held", counted(reply.held_orders, "order")),
                ("Machines", listed(&reply.machines)),
                ("Members", listed(&reply.members_to_confirm)),
            ]);
            if !reply.members_to_confirm.is_empty() {
                page.next("Tickets are void. Revoke again anyone revoked since", "team revoke NAME");
            }
            page.next("Hear what the machines know that the backup did not", "check --take");
        })?;
        Ok(0)
    }
}
