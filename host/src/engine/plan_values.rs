//! The `env` values of plan files, for as long as a task may be started with them.
//!
//! They outlast a restart, but a plan may hold a secret, so they stay out of the store and its backups.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use towline_relay::{Home, checked, damage};

use towline_core::PlanValues;

pub(crate) const FILE: &str = "plan-env.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<V> {
    version: u32,
    tasks: V,
}

fn file(home: &Home) -> PathBuf {
    home.path.join(FILE)
}

/// A task whose values are lost is not started, and its coordinator is told why.
pub(super) fn load(home: &Home) -> PlanValues {
    match checked::read(&file(home), VERSION) {
        Ok(stored) => return stored.map(|Stored { tasks, .. }| tasks).unwrap_or_default(),
        // It is not set aside, since it may hold secrets.
        Err(error) if checked::is_damage(&error) => {
            save(home, &PlanValues::new());
            let text = "The file plan-env.json is damaged\nApply again each plan that has `env`.";
            damage::tell(&home.path, text, None);
        }
        Err(error) => tracing::error!("{error}"),
    }
    PlanValues::new()
}

pub(super) fn save(home: &Home, tasks: &PlanValues) {
    let saved = match tasks.is_empty() {
        true => {
            checked::remove(&file(home)).map_err(towline_proto::Error::io("cannot delete a plan's values"))
        }
        false => checked::write(&file(home), &Stored { version: VERSION, tasks }),
    };
    saved.unwrap_or_else(|error| tracing::error!("{error}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_version_1_is_read_and_is_what_this_version_writes() {
        let folder = tempfile::tempdir().unwrap();
        let (home, fixture) =
            (Home::make_host(folder.path()).unwrap(), towline_fuzz::fixture("plan-env/v1/plan-env.json"));
        std::fs::write(file(&home), &fixture).unwrap();
        let values = load(&home);
        assert_eq!(values[&"task_1".into()], ["LEVEL=debug"]);
        save(&home, &values);
        assert_eq!(std::fs::read(file(&home)).unwrap(), fixture);
    }
}
