//! The daemon's log: `towline.log` and one older file beside it.

use std::sync::Mutex;

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::{Home, variables};

const FILE_BYTES: usize = 4 << 20;

pub(super) fn start(home: &Home) {
    let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
    let file = FileRotate::new(home.log_file(), AppendCount::new(1), limit, Compression::None, None);
    let asked = std::env::var(variables::LOG).ok().filter(|level| !level.is_empty());
    let level = asked.map_or(Ok(Level::INFO), |level| level.trim().parse());
    // What libraries say at the lower levels may hold secrets.
    let targets = Targets::new()
        .with_default(Level::INFO)
        .with_target("towline", *level.as_ref().unwrap_or(&Level::INFO));
    let layer = tracing_subscriber::fmt::layer().with_writer(Mutex::new(file)).log_internal_errors(false);
    if tracing_subscriber::registry().with(layer).with(targets).try_init().is_ok() {
        level.err().inspect(|cause| tracing::warn!("{} is ignored: {cause}", variables::LOG));
        // A detached daemon's stderr goes nowhere.
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            tracing::error!("{panic}");
            print(panic);
        }));
    }
}
