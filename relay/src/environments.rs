//! A caller's environment, on its way to the process that it starts.
//!
//! The CLI saves it in the home and sends only its id, so its values never reach the host. The relay
//! moves it into the launch's folder, or keeps it for as long as a start that waits will need it.

use std::fs;
use std::io::ErrorKind;
use std::process::Command;

use towline_proto::EnvironmentId;
use towline_proto::github::TOKEN_VARIABLES;

use crate::prelude::*;
use crate::support::log_undeleted;
use crate::{Home, os, versioned};

const FOLDER: &str = "environments";
const VERSION: u32 = 1;
const SAVED: &str = "json";
const KEPT: &str = "kept";
/// A start that has not come for one by now never will.
const UNCLAIMED: Duration = Duration::from_secs(60 * 60);
/// A link in the home to the SSH agent that was offered last, whose own socket moves with each login.
const SSH_AGENT: &str = "ssh-agent";
pub(crate) const SSH_AGENT_VARIABLE: &str = "SSH_AUTH_SOCK";

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// What a process inherits.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Environment {
    pub(crate) variables: Variables,
    pub(crate) umask: Option<u32>,
}

/// For an agent, and for what it has written. Towline pushes and opens pull requests for it.
pub(crate) fn remove_github_tokens(variables: &mut Variables) {
    variables.retain(|name, _| !TOKEN_VARIABLES.iter().any(|token| name.eq_ignore_ascii_case(token)));
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    variables: Vec<(OsString, OsString)>,
    umask: Option<u32>,
}

impl Environment {
    pub(crate) fn give_to(&self, command: &mut Command) {
        command.env_clear().envs(&self.variables);
        self.umask.inspect(|mask| os::set_umask(command, *mask));
    }

    /// The file is readable by its owner alone.
    pub(crate) fn write(&self, file: &Path) -> Result<()> {
        let variables = self.variables.clone().into_iter().collect();
        versioned::write(file, &Stored { version: VERSION, variables, umask: self.umask })
    }

    pub(crate) fn read(file: &Path) -> Result<Option<Self>> {
        let whole =
            |Stored { variables, umask, .. }| Self { variables: Variables::from_iter(variables), umask };
        Ok(versioned::read(file, VERSION)?.map(whole))
    }
}

/// An id comes over the link and becomes a file's name.
fn file(home: &Path, id: &EnvironmentId, ending: &str) -> Result<PathBuf> {
    let rest = id.as_str().strip_prefix(EnvironmentId::PREFIX).unwrap_or_default();
    if !(1..=64).contains(&rest.len()) || !rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::invalid("that is not the id of an environment"));
    }
    Ok(home.join(FOLDER).join(id.as_str()).with_extension(ending))
}

/// Saves this process's environment. False if a sandbox keeps it from writing to the home.
pub fn save(home: &Home, id: &EnvironmentId) -> Result<bool> {
    let folder = home.path.join(FOLDER);
    match os::make_private_folder(&folder) {
        Err(cause) if os::is_denial(&cause) => return Ok(false),
        made => made.map_err(Error::io(format!("cannot make {}", folder.display())))?,
    }
    if tempfile::tempfile_in(&folder).is_err_and(|cause| os::is_denial(&cause)) {
        return Ok(false);
    }
    let variables = std::env::vars_os().filter(|(name, _)| name != crate::variables::DATABASE_URL).collect();
    let own = Environment { variables, umask: os::umask() };
    offer_ssh_agent(&home.path, &own.variables);
    own.write(&file(&home.path, id, SAVED)?).map(|()| true)
}

/// Deletes one that was saved for a call that started nothing. One that is kept stays.
pub fn discard(home: &Home, id: &EnvironmentId) {
    file(&home.path, id, SAVED).iter().for_each(|file| log_undeleted(file, fs::remove_file(file)));
}

pub(crate) fn load(home: &Path, id: &EnvironmentId) -> Result<Environment> {
    let found = match Environment::read(&file(home, id, SAVED)?)? {
        None => Environment::read(&file(home, id, KEPT)?)?,
        saved => saved,
    };
    found.ok_or_else(|| {
        Error::new(Code::LaunchFailed, "the environment of the shell that asked for it is no longer saved")
            .next("Ask for it again")
    })
}

/// Keeps one until the host says that no start needs it, or else deletes it.
pub(crate) fn settle(home: &Path, id: &EnvironmentId, keep: bool) -> Result<()> {
    let (saved, kept) = (file(home, id, SAVED)?, file(home, id, KEPT)?);
    let changes = match keep {
        true => vec![fs::rename(&saved, &kept).and_then(|()| os::sync_folder(&home.join(FOLDER)))],
        false => vec![fs::remove_file(&saved), fs::remove_file(&kept)],
    };
    let failure = changes.into_iter().filter_map(Result::err).find(|it| it.kind() != ErrorKind::NotFound);
    failure.map_or(Ok(()), |cause| Err(Error::io(format!("cannot change {}", saved.display()))(cause)))
}

/// Deletes those that nothing came for. The host must have had the time to give its orders.
pub(crate) fn sweep(home: &Path) {
    for entry in fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten() {
        if crate::support::is_older(&entry, UNCLAIMED)
            && entry.path().extension().is_none_or(|ending| ending != KEPT)
        {
            log_undeleted(&entry.path(), fs::remove_file(entry.path()));
        }
    }
}

pub(crate) fn delete_all(home: &Path) {
    log_undeleted(&home.join(FOLDER), fs::remove_dir_all(home.join(FOLDER)));
}

/// An agent that was killed leaves its socket behind.
pub fn is_live(socket: &Path) -> bool {
    cfg!(unix) && os::connect(socket).is_ok()
}

/// The home's link, if an agent is behind it.
pub fn ssh_agent(home: &Path) -> Option<PathBuf> {
    Some(home.join(SSH_AGENT)).filter(|link| is_live(link))
}

/// Points the home's link at the agent that these variables name, if that is there.
pub(crate) fn offer_ssh_agent(home: &Path, variables: &Variables) {
    let named = variables.get(std::ffi::OsStr::new(SSH_AGENT_VARIABLE)).filter(|it| is_live(it.as_ref()));
    let Some(Ok(socket)) = named.map(fs::canonicalize) else { return };
    let draft = home.join(format!("{SSH_AGENT}.{}", std::process::id()));
    let _ = os::link_folder(&socket, &draft).and_then(|()| fs::rename(&draft, home.join(SSH_AGENT)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_is_swept_only_if_it_is_old_and_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::make_host(folder.path()).unwrap();
        let [fresh, old, kept] = [1, 2, 3].map(EnvironmentId::mint);
        for id in [&old, &kept] {
            assert!(save(&home, id).unwrap());
            let saved = fs::File::open(file(&home.path, id, SAVED).unwrap()).unwrap();
            saved.set_modified(std::time::SystemTime::now() - 2 * UNCLAIMED).unwrap();
        }
        save(&home, &fresh).unwrap();
        settle(&home.path, &kept, true).unwrap();
        sweep(&home.path);
        assert_eq!([&fresh, &old, &kept].map(|id| load(&home.path, id).is_ok()), [true, false, true]);
        settle(&home.path, &kept, false).unwrap();
        assert!(load(&home.path, &kept).is_err());
    }

    #[test]
    fn one_of_version_1_is_read() {
        let read = Environment::read(&crate::fixture("environment/v1/environment.json")).unwrap();
        let variables = Variables::from([("STAGE".into(), "test".into())]);
        assert_eq!(read, Some(Environment { variables, umask: Some(0o022) }));
    }

    #[test]
    fn an_id_that_is_a_path_is_refused() {
        for id in ["env_../../home", "env_", "home"] {
            assert_eq!(load("/".as_ref(), &id.into()).unwrap_err().code, Code::InvalidArgument);
        }
    }
}
