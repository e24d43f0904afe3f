//! An `orca` command for a shell that Towline did not start.

use std::path::{Path, PathBuf};
use std::{env, fs};

use schemars::JsonSchema;
use serde::Serialize;

use super::homes::own_user_home;
use crate::os;
use crate::prelude::*;

const FOLDER: &str = ".local/bin";
const NAME: &str = "orca";

/// Make `orca` run Towline in your own shell, for scripts written for Orca
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline compat install")]
pub(crate) struct CompatInstall {}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CompatReply {
    path: String,
    /// Whether its folder is on PATH.
    on_path: bool,
}

impl Command for CompatInstall {
    type Reply = CompatReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let folder = own_user_home(invocation)?.join(FOLDER);
        let link = folder.join(NAME);
        let path: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        // Hiding one that is elsewhere on PATH would replace it just as well.
        let mut others = path.iter().map(|folder| folder.join(NAME)).filter(|other| other.is_file());
        let taken = (link.symlink_metadata().is_ok() && !is_ours(&link)).then(|| link.clone());
        if let Some(other) = taken.or_else(|| others.find(|other| !is_ours(other))) {
            let message = format!("{} is another program, and is left as it is", other.display());
            return Err(Error::forbidden(message).next("Write `towline` for `orca` in your scripts"));
        }
        let place = || {
            fs::create_dir_all(&folder)?;
            if is_ours(&link) {
                fs::remove_file(&link)?;
            }
            os::symlink(env::current_exe()?, &link)
        };
        place().map_err(Error::io(format!("cannot make {}", link.display())))?;

        let reply = CompatReply { path: link.display().to_string(), on_path: path.contains(&folder) };
        invocation.console.print(&json!(reply), |page| {
            page.line(format!("Installed {}", reply.path));
            if !reply.on_path {
                page.aside(format!("Add {} to PATH", folder.display()));
            }
        })?;
        Ok(0)
    }
}

/// A link to this binary, or to one of its name that may since have moved.
fn is_ours(link: &Path) -> bool {
    fs::read_link(link)
        .is_ok_and(|target| target.ends_with("towline") || env::current_exe().is_ok_and(|own| own == target))
}

/// Gives the link if it removed one.
pub(crate) fn uninstall(user: &Path) -> Result<Option<String>> {
    let link = user.join(FOLDER).join(NAME);
    if !is_ours(&link) {
        return Ok(None);
    }
    fs::remove_file(&link).map_err(Error::io(format!("cannot remove {}", link.display())))?;
    Ok(Some(link.display().to_string()))
}
