//! Which home a command means.

use std::{env, fs};

use towline_proto::{HostId, Name};

use super::identity::{self, Home, Identity};
use crate::prelude::*;
use crate::{os, variables, versioned};

const CHOICE: &str = "choice.json";
const CHOICE_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Choice {
    version: u32,
    home: PathBuf,
}

impl Home {
    /// `TOWLINE_HOME`, else the saved choice, else the only host in reach. None if there is none.
    pub fn find() -> Result<Option<Self>> {
        match named_by_variable() {
            Some(path) => Self::open_if_made(&path),
            None => find_in(&Self::state_folder()?),
        }
    }

    /// As [`Home::find`], making a host's home if there is none.
    pub fn find_or_make() -> Result<Self> {
        Self::find()?.map_or_else(|| Self::make_host(&Self::host_folder()?), Ok)
    }

    /// Where a new host's home goes.
    pub fn host_folder() -> Result<PathBuf> {
        named_by_variable()
            .map_or_else(|| Ok(Self::state_folder()?.join("host")), |path| identity::absolute(&path))
    }

    /// Makes a folder, or closes one, to all but this user.
    pub fn make_private(folder: &Path) -> std::io::Result<()> {
        os::make_private_folder(folder)
    }

    /// Holds the homes that nobody gave a place, and the saved choice.
    pub fn state_folder() -> Result<PathBuf> {
        os::state_folder().map(|state| state.join("towline")).ok_or_else(|| {
            Error::new(Code::InvalidHome, "this user has no home folder").next("Set HOME or TOWLINE_HOME")
        })
    }

    pub(crate) fn relay_folder(host: &HostId, name: &Name) -> Result<PathBuf> {
        Ok(relays(&Self::state_folder()?).join(format!("{host}-{name}")))
    }

    /// Every home in the state folder, and the one that this binary is installed in.
    pub fn all() -> Result<Vec<Self>> {
        Ok(in_reach(&Self::state_folder()?)?.into_iter().map(|(home, _)| home).collect())
    }

    /// The home that `text` names: by its machine's name, its host's id, its folder's name or its path.
    pub fn named(text: &str) -> Result<Self> {
        let mut homes = Self::all()?;
        homes.retain(|home| {
            home.name.as_str() == text || home.host.as_str() == text || home.path.ends_with(text)
        });
        only(homes)?.map_or_else(|| Self::open(Path::new(text)), Ok)
    }

    /// The saved choice, if its home still exists.
    pub fn chosen() -> Result<Option<Self>> {
        chosen_in(&Self::state_folder()?)
    }

    /// Saves this home as the one that commands mean.
    pub fn choose(&self) -> Result<()> {
        let state = Self::state_folder()?;
        os::make_private_folder(&state)
            .map_err(Error::io(format_args!("cannot make {}", state.display())))?;
        versioned::write(&state.join(CHOICE), &Choice { version: CHOICE_VERSION, home: self.path.clone() })
    }
}

/// Clears what the state folder held for a home that is gone. Folders go only if they are empty.
pub(crate) fn forget(home: &Home) {
    let Ok(state) = Home::state_folder() else { return };
    let file = state.join(CHOICE);
    if matches!(versioned::read(&file, CHOICE_VERSION), Ok(Some(Choice { home: path, .. })) if path == home.path)
    {
        let _ = fs::remove_file(file);
    }
    let _ = fs::remove_dir(relays(&state));
    let _ = fs::remove_dir(state);
}

fn named_by_variable() -> Option<PathBuf> {
    env::var_os(variables::HOME).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn relays(state: &Path) -> PathBuf {
    state.join("relays")
}

fn chosen_in(state: &Path) -> Result<Option<Home>> {
    let choice: Option<Choice> = versioned::read(&state.join(CHOICE), CHOICE_VERSION)?;
    choice.map_or(Ok(None), |choice| Home::open_if_made(&choice.home))
}

/// Each home, with the computer that made it.
fn in_reach(state: &Path) -> Result<Vec<(Home, String)>> {
    let relays = fs::read_dir(relays(state)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = relays.filter(|path| path.is_dir()).chain([state.join("host")]).collect();
    folders.sort();
    if let Ok(binary) = env::current_exe()
        && let Some(installed) = binary.parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent)
        && matches!(Identity::read(installed), Ok(Some(_)))
        && !folders.iter().any(|folder| folder.canonicalize().is_ok_and(|folder| folder == installed))
    {
        folders.push(installed.to_owned());
    }
    let mut homes = Vec::new();
    for folder in folders {
        if let Some(identity) = Identity::read(&folder)? {
            let computer = identity.computer.clone();
            homes.push((identity.at(folder), computer));
        }
    }
    Ok(homes)
}

fn find_in(state: &Path) -> Result<Option<Home>> {
    if let Some(home) = chosen_in(state)? {
        return Ok(Some(home));
    }
    let homes = in_reach(state)?;
    // Of one host's homes, one made on this computer comes first, and then the host's own.
    let here = os::computer();
    let rank = |(home, computer): &(Home, String)| (*computer == here, home.is_first_host());
    let best = homes
        .iter()
        .filter(|one| !homes.iter().any(|other| other.0.host == one.0.host && rank(other) > rank(one)));
    only(best.map(|(home, _)| home.clone()).collect())
}

fn only(mut homes: Vec<Home>) -> Result<Option<Home>> {
    if homes.len() <= 1 {
        return Ok(homes.pop());
    }
    let paths: Vec<_> = homes.iter().map(|home| home.path.display().to_string()).collect();
    let message = format!("several Towline homes are in reach: {}", paths.join(", "));
    let choices = paths.iter().map(|path| towline_proto::quoted(path));
    let error = choices.fold(Error::new(Code::HomeAmbiguous, message), |error, path| {
        error.next(format!("towline use {path}"))
    });
    Err(error.with("homes", paths))
}

#[cfg(test)]
mod tests {
    use towline_proto::MachineKind;

    use super::*;

    fn relay(state: &Path, host: &HostId, name: &str) -> Home {
        let path = relays(state).join(format!("{host}-{name}"));
        let (host, machine, name) = (host.clone(), name.into(), name.parse().unwrap());
        Home { path, host, machine, name, kind: MachineKind::Ssh }.make(&[]).unwrap()
    }

    #[test]
    fn a_host_and_its_loopback_relay_are_one_but_two_hosts_need_a_choice() {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path();
        assert_eq!(find_in(state), Ok(None));
        let host = Home::make_host(&state.join("host")).unwrap();
        relay(state, &host.host, "loop");
        assert_eq!(find_in(state), Ok(Some(host.clone())));

        let other = relay(state, &HostId::mint(1), "box");
        let refusal = find_in(state).unwrap_err();
        assert_eq!(refusal.code, Code::HomeAmbiguous);
        assert_eq!(refusal.data.details["homes"], serde_json::json!([host.path, other.path]));

        versioned::write(&state.join(CHOICE), &Choice { version: 1, home: other.path.clone() }).unwrap();
        assert_eq!(find_in(state), Ok(Some(other)));
    }

    #[test]
    fn machines_that_share_a_home_folder_each_find_their_own_relay() {
        let folder = tempfile::tempdir().unwrap();
        let theirs = relays(folder.path()).join("elsewhere");
        fs::create_dir_all(&theirs).unwrap();
        fs::copy(crate::fixture("home/v1/home.json"), theirs.join("home.json")).unwrap();
        let ours = relay(folder.path(), &Home::open(&theirs).unwrap().host, "here");
        assert_eq!(find_in(folder.path()), Ok(Some(ours)));
    }

    #[test]
    fn a_version_1_choice_opens() {
        let choice: Choice =
            versioned::read(&crate::fixture("choice/v1.json"), CHOICE_VERSION).unwrap().unwrap();
        assert_eq!(choice.home, Path::new("/srv/towline"));
    }
}
