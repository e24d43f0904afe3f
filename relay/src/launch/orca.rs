//! What a child needs to run scripts that were written for Orca.

use std::io;

use super::environment::{Variables, is_identity, path_with_first};
use crate::os::child;
use crate::prelude::*;
use crate::variables;

/// Adds the `orca` command, and a twin of each variable that is the child's own.
pub(crate) fn equip(environment: &mut Variables, home: &Path) -> Result<()> {
    // A folder apart from `bin`, which is on every child's PATH.
    let folder = home.join("compat");
    match std::fs::create_dir_all(&folder).and_then(|()| child::alias(&folder.join("orca"))) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
        linked => linked.map_err(Error::io(format!("cannot make {}/orca", folder.display())))?,
    }
    let path = path_with_first(&folder, environment.get(OsStr::new("PATH")));
    environment.insert("PATH".into(), path_with_first(&home.join("bin"), Some(&path)));

    for (name, value) in environment.clone() {
        let Some(name) = name.to_str().filter(|name| is_identity(name)) else { continue };
        if name == variables::SCRATCH {
            environment.insert("ORCA_CHAT_VISUALS_DIR".into(), value.clone());
        }
        environment.extend(name.strip_prefix("TOWLINE_").map(|rest| (format!("ORCA_{rest}").into(), value)));
    }
    Ok(())
}
