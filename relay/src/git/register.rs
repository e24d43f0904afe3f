//! The worktrees that were made through this home. Each is written down before git is asked for it,
//! so a repeated request finishes the first one's work.

use towline_proto::calls::Warning;
use towline_proto::git::as_git_spells;

use crate::checked;
use crate::prelude::*;

pub(super) const FILE: &str = "worktrees.json";
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Register {
    version: u32,
    pub(super) made: Vec<Made>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Made {
    /// Of the request, or the id of the launch that it is for.
    pub(super) key: String,
    pub(super) path: String,
    pub(super) branch: String,
    /// The commit that it started from.
    pub(super) base: String,
    pub(super) stage: Stage,
    /// What it lacked when it was checked out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Named,
    CheckedOut,
    SetUp,
}

impl Register {
    pub(super) fn read(home: &Path) -> Result<Self> {
        let file = home.join(FILE);
        let mut made = checked::read::<Self>(&file, VERSION)?.map(|stored| stored.made).unwrap_or_default();
        made.iter_mut().for_each(|made| made.path = as_git_spells(&made.path).into_owned());
        Ok(Self { version: VERSION, made, file })
    }

    pub(super) fn by_key(&self, key: &str) -> Option<&Made> {
        self.made.iter().find(|made| made.key == key)
    }

    pub(super) fn at(&self, path: &str) -> Option<&Made> {
        self.made.iter().find(|made| made.path == path)
    }

    /// Replaces or deletes the entry for `path`, and returns once that is on disk.
    pub(super) async fn set(&mut self, path: &str, entry: Option<Made>) -> Result<()> {
        self.made.retain(|made| made.path != path);
        self.made.extend(entry);
        let copy = self.clone();
        crate::blocking(move || checked::write(&copy.file, &copy)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_register_opens() {
        let register = Register::read(&crate::fixture("worktrees/v1")).unwrap();
        let made = register.by_key("launch_00000000000000a1").unwrap();
        assert_eq!((made.branch.as_str(), made.stage), ("fix", Stage::CheckedOut));
    }
}
