//! The connections that this process keeps for its next calls.

use std::sync::Mutex;

use crate::prelude::*;
use crate::{locked, os};

/// Each holds a file open in the relay.
const MOST_IDLE: usize = 4;

/// By the paths of their sockets, oldest first.
static IDLE: Mutex<Vec<(PathBuf, Arc<os::Socket>)>> = Mutex::new(Vec::new());

pub(super) fn take(path: &Path) -> Option<Arc<os::Socket>> {
    let mut idle = locked(&IDLE);
    let newest = idle.iter().rposition(|(its, _)| its == path)?;
    Some(idle.remove(newest).1)
}

pub(super) fn keep(path: PathBuf, socket: Arc<os::Socket>) {
    let mut idle = locked(&IDLE);
    if idle.len() == MOST_IDLE {
        idle.remove(0);
    }
    idle.push((path, socket));
}
