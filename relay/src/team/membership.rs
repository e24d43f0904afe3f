//! Joining a team, and what a joined machine remembers of it.

use std::fs;

use towline_proto::link::{Admission, AdmissionRequest, Fingerprint, JoinTicket, Joining};
use towline_proto::{MachineKind, Name};

use super::{Key, ask_admission};
use crate::file_names::{CONFIG, MEMBERSHIP, TEAM_KEY};
use crate::prelude::*;
use crate::{Home, checked, client, os, variables};

const VERSION: u32 = 1;
const MOST_ADDRESSES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    version: u32,
    pub(crate) address: String,
    pub(crate) host_key: Fingerprint,
    pub(crate) accepts_work: bool,
    /// Those of the machines that the host may move to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_addresses: Vec<String>,
}

impl Membership {
    pub(crate) fn learn(folder: &Path, mut addresses: Vec<String>) -> Result<()> {
        let known = Self::open(folder)?;
        addresses.retain(|address| *address != known.address);
        addresses.truncate(MOST_ADDRESSES);
        if addresses == known.other_addresses {
            return Ok(());
        }
        checked::write(&folder.join(MEMBERSHIP), &Self { other_addresses: addresses, ..known })
    }

    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let file = folder.join(MEMBERSHIP);
        checked::read(&file, VERSION)?.ok_or_else(|| {
            Error::new(Code::InvalidHome, format!("{} is missing", file.display()))
                .next("Join again, with any ticket of this host")
        })
    }
}

/// Makes this machine one of the ticket's member, and saves its home as the choice. Joining again
/// keeps the machine and its key, and changes only the host's address and `accepts_work`.
pub fn join(ticket: &JoinTicket, name: Option<Name>, accepts_work: bool) -> Result<(Home, Admission)> {
    let (path, name) = place(ticket, name)?;
    let is_new = !Key::is_in(&path);
    os::make_private_folder(&path).map_err(Error::io(format_args!("cannot make {}", path.display())))?;
    // On disk before the ticket is spent, so that a join whose answer is lost can be repeated.
    let key = Key::open_or_make(&path)?;

    let join = Some(Joining { secret: ticket.secret.clone(), name });
    let request = AdmissionRequest { join, accepts_work, queued: 0 };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("cannot start the runtime"))?;
    let answer = runtime.block_on(async {
        let answer = ask_admission(&ticket.address, &ticket.key, &key, &request).await;
        // Lets the connection's last packet leave, which tells the host of a key that was not expected.
        tokio::task::yield_now().await;
        answer.map(|(admission, _)| admission)
    });
    runtime.shutdown_background();
    let admission = match answer {
        Ok(admission) => admission,
        Err(error) if error.code == Code::OperationUnknown => {
            return Err(error.next("Run the same command again"));
        }
        Err(error) => {
            if is_new {
                let _ = checked::remove(&path.join(TEAM_KEY)).and_then(|()| fs::remove_dir(&path));
            }
            return Err(error);
        }
    };

    let (address, host_key) = (ticket.address.clone(), ticket.key.clone());
    checked::write(
        &path.join(MEMBERSHIP),
        &Membership { version: VERSION, address, host_key, accepts_work, other_addresses: Vec::new() },
    )?;
    let Admission { host, machine, name, .. } = admission.clone();
    let home = Home { path, host, machine, name, kind: MachineKind::Team }.make(&[TEAM_KEY, MEMBERSHIP])?;
    home.choose()?;
    // A running relay has read the older settings. Its workers run on.
    client::stop(&home, false)?;
    Ok((home, admission))
}

/// The folder and the machine's name, checked before the ticket is spent.
fn place(ticket: &JoinTicket, name: Option<Name>) -> Result<(PathBuf, Name)> {
    let is_ours = |home: &Home| home.kind == MachineKind::Team && home.host == ticket.host;
    let joined = Home::all()?.into_iter().find(is_ours).map(|home| home.name);
    let name = name.or(joined).unwrap_or_else(|| Name::nearest(&os::computer()));
    let path = match std::env::var_os(variables::HOME).filter(|path| !path.is_empty()) {
        Some(path) => std::path::absolute(path).map_err(Error::io("cannot find the home"))?,
        None => Home::relay_folder(&ticket.host, &name)?,
    };
    let is_free = || {
        let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
        entries.all(|entry| {
            [TEAM_KEY, MEMBERSHIP, CONFIG].contains(&checked::original(&entry.file_name().to_string_lossy()))
        })
    };
    match Home::open(&path) {
        Ok(home) if !is_ours(&home) => {}
        Ok(_) if Membership::open(&path).is_ok_and(|joined| joined.host_key != ticket.key) => {
            let message = "the ticket carries another host key than the one that this machine has pinned";
            return Err(Error::new(Code::HostKeyMismatch, message)
                .next("If the host has a new key, run `towline uninstall` here and then join"));
        }
        Ok(_) => return Ok((path, name)),
        Err(_) if is_free() => return Ok((path, name)),
        Err(_) => {}
    }
    Err(Error::new(Code::InvalidHome, format!("{} is in use for something else", path.display()))
        .next(format!("Unset {}, or point it at an empty folder", variables::HOME)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_membership_opens() {
        let membership = Membership::open(&crate::fixture("team/v1")).unwrap();
        assert_eq!((&*membership.address, membership.accepts_work), ("tow.example:7420", false));
    }
}
