use schemars::JsonSchema;
use serde::Serialize;
use towline_proto::Name;
use towline_proto::calls::StoreKind;
use towline_proto::records::{LinkState, Machine};
use towline_relay::{Home, client};

use super::machines::stop_host;
use super::{compat, skills};
use crate::client::{Caller, Client, RequestId};
use crate::output::Progress;
use crate::prelude::*;

/// Stop everything and delete Towline's files, here and on linked machines
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline uninstall --yes")]
pub(crate) struct Uninstall {
    /// Do not ask first
    #[arg(long)]
    #[serde(default)]
    yes: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct UninstallReply {
    /// The home that was deleted; null if there was none.
    removed: Option<String>,
    machines: Vec<MachineRemoveReply>,
    /// What `skills install` and `compat install` had made.
    files: Vec<String>,
    /// The worktrees that Towline made. They are kept.
    worktrees: Vec<Kept>,
}

#[derive(Serialize, JsonSchema)]
struct Kept {
    machine: Name,
    path: String,
}

impl Command for Uninstall {
    type Reply = UninstallReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let caller = invocation.caller()?;
        if !caller.is_name() {
            let refusal = Error::forbidden("a chat or terminal of Towline's cannot uninstall it");
            return Err(refusal.next("Run it from a shell of your own"));
        }
        let mut reply = UninstallReply::default();
        let home = Home::find()?;
        if !self.yes {
            Progress::confirm(&action(home.as_ref()))?;
        }
        let keeps_record = home.as_ref().is_some_and(has_database);
        if let Some(home) = home {
            if home.is_host() {
                remove_machines(&caller, &home, &mut reply)?;
                stop_host(&HostStop { all: true }, caller, &home, &RequestId::fresh())?;
            } else {
                // Only a running relay can end the processes that its keepers hold.
                crate::daemon::relay_status(&home, client::IfDown::Start)?;
                client::stop(&home, true)?;
            }
            // A damaged list is no reason to stay installed.
            let here = home.worktrees().unwrap_or_default().into_iter();
            reply.worktrees.extend(here.map(|path| Kept { machine: home.name.clone(), path }));
            home.remove()?;
            reply.removed = Some(home.path.display().to_string());
        }
        if let Some(user) = std::env::home_dir() {
            reply.files = skills::uninstall(&user)?;
            reply.files.extend(compat::uninstall(&user)?);
        }
        invocation.console.print(&json!(reply), |page| {
            reply.machines.iter().for_each(|machine| MachineRemove::default().render(machine, page));
            reply.files.iter().chain(&reply.removed).for_each(|path| page.line(format!("Deleted {path}")));
            if reply.files.is_empty() && reply.removed.is_none() {
                page.line("Nothing to remove");
            }
            if keeps_record {
                page.line(
                    "Kept the record in PostgreSQL. To delete it: DROP TABLE towline_head, towline_records",
                );
            }
            for Kept { machine, path } in &reply.worktrees {
                page.line(format!("Kept the worktree {path} on {machine}"));
            }
        })?;
        Ok(0)
    }
}

fn has_database(home: &Home) -> bool {
    home.is_host() && home.hosting().is_ok_and(|it| it.is_some_and(|it| it.store == StoreKind::Postgres))
}

fn action(home: Option<&Home>) -> String {
    let Some(home) = home else { return "delete the skills and commands that Towline has installed".into() };
    let also = match (home.is_host(), home.is_first_host()) {
        (true, _) if has_database(home) => ", with every linked relay, but not the record in PostgreSQL",
        (true, _) => ", with every run, message and linked relay",
        (false, true) => ", but not the host, which has moved and can be uninstalled on its own machine",
        (false, false) => "",
    };
    format!("stop every worker and delete {}{also}", home.path.display())
}

fn remove_machines(caller: &Caller, home: &Home, reply: &mut UninstallReply) -> Result<()> {
    let client = Client::new(caller.clone(), home.clone());
    let (mut machines, mut list) = (Vec::new(), MachineList::default());
    loop {
        let page = client.call(&list, &RequestId::fresh())?.reply()?;
        machines.extend(page.machines.into_iter().filter(|machine| machine.name != home.name));
        list.cursor = page.next_cursor;
        if list.cursor.is_none() {
            break;
        }
    }
    for machine in machines {
        if machine.state != LinkState::Online {
            // A host that has just started has no links yet. If this fails, the removal says so.
            let connect = MachineConnect { name: machine.name.clone(), accept_new_host_key: false };
            let _ = client.call(&connect, &RequestId::fresh());
        }
        reply.worktrees.extend(made_on(&client, &machine));
        let removal = MachineRemove { name: machine.name, force: true, purge: true };
        reply.machines.push(client.call(&removal, &RequestId::fresh())?.reply()?);
    }
    Ok(())
}

/// A machine that cannot say lists its own when `uninstall` is run there.
fn made_on(client: &Client, machine: &Machine) -> Vec<Kept> {
    let list =
        WorktreeList { on: Some(machine.name.to_string()), limit: Some(u32::MAX), ..Default::default() };
    let listed = client.call(&list, &RequestId::fresh()).and_then(|answer| answer.reply());
    let made = listed.into_iter().flat_map(|listed| listed.worktrees).filter(|worktree| worktree.managed);
    made.map(|worktree| Kept { machine: worktree.machine, path: worktree.path }).collect()
}
