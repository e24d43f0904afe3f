//! What a chat's launch leaves for the next one, and what no record may hold.

use std::fs;

use towline_proto::records::Mode;
use towline_proto::work::{Launch, Program, Variable};

use crate::environments::Environment;
use crate::prelude::*;
use crate::process::{Folder, folder, log};
use crate::{checked, damage};

/// The `--env` of a chat, or of a worker whose check will need it. Its file is readable by its owner
/// alone, and is deleted once nothing can need it.
#[derive(Serialize, Deserialize)]
struct Kept {
    env: Vec<Variable>,
}

/// Gives `launch` the transcript, the environment and the variables of the launch in `earlier`, if any, and keeps
/// its variables for the next.
pub(crate) fn carry(launch: &mut Launch, earlier: Option<&Folder>, folder: &Folder) -> Result<()> {
    let transcript = if launch.mode == Mode::Terminal { folder.transcript() } else { folder.log() };
    fs::create_dir_all(&transcript).map_err(Error::io("cannot make the transcript"))?;
    if let Some(earlier) = earlier {
        let kept = Some(earlier.transcript()).filter(|path| path.exists()).unwrap_or_else(|| earlier.log());
        log::copy(&kept, &transcript).map_err(Error::io("cannot copy the transcript"))?;
        if let Some(environment) = unless_damaged(Environment::read(&earlier.environment()), earlier)? {
            environment.write(&folder.environment())?;
        }
        if let env @ [_, ..] = &unless_damaged(kept_variables(earlier), earlier)?[..] {
            let given = std::mem::replace(&mut launch.env, env.to_vec());
            launch.env.extend(given.into_iter().filter(|variable| variable.value.is_some()));
        }
    }
    keep_variables(launch, folder)
}

/// A secret is not set aside, and goes with the earlier launch's others.
fn unless_damaged<T: Default>(read: Result<T>, earlier: &Folder) -> Result<T> {
    match (read, damage::home_of(&earlier.0)) {
        (Err(error), Some(home)) if checked::is_damage(&error) => {
            let text =
                format!("The environment of {} is damaged\nIts chat no longer has it.", earlier.launch());
            damage::tell(home, &text, None);
            Ok(T::default())
        }
        (read, _) => read,
    }
}

pub(crate) fn kept_variables(folder: &Folder) -> Result<Vec<Variable>> {
    Ok(folder::load_secret(&folder.variables())?.map(|Kept { env }| env).unwrap_or_default())
}

pub(crate) fn keep_variables(launch: &Launch, folder: &Folder) -> Result<()> {
    if launch.env.is_empty() {
        return Ok(());
    }
    folder::save_secret(&folder.variables(), &Kept { env: launch.env.clone() })
}

/// The launch as it is recorded. Its variables keep their names, so that a start after a restart
/// fails rather than runs without them.
pub(crate) fn without_values(launch: &Launch) -> Launch {
    let mut stored = launch.clone();
    stored.env.iter_mut().for_each(|variable| variable.value = None);
    if let Program::Agent(agent) = &mut stored.program
        && let Some(config) = &mut agent.config
    {
        let tables = config.profiles.values_mut().map(|profile| &mut profile.env).chain([&mut config.env]);
        let names = tables.flat_map(|table| std::mem::take(table).into_keys());
        stored.env.extend(names.map(|name| Variable { name, value: None }));
    }
    stored
}

impl Folder {
    /// Whether its agent had lost the conversation that it was to go on with.
    pub(super) fn starts_afresh(&self) -> bool {
        self.0.join("forgotten.json").exists()
    }

    /// Sets the failure aside, so that the launch is started once more.
    pub(super) fn start_afresh(&self) -> Result<()> {
        let state = self.state_file();
        let moved =
            checked::remove_copy(&state).and_then(|()| fs::rename(&state, self.0.join("forgotten.json")));
        moved.map_err(Error::io("cannot start afresh"))
    }
}
