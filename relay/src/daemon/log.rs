//! The daemon's log: `towline.log` and one older file beside it.

use std::sync::Mutex;

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};

use crate::Home;

const FILE_BYTES: usize = 4 << 20;

pub(super) fn start(home: &Home) {
    let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
    let file = FileRotate::new(home.log_file(), AppendCount::new(1), limit, Compression::None, None);
    let logger = tracing_subscriber::fmt().with_writer(Mutex::new(file)).log_internal_errors(false);
    if logger.try_init().is_ok() {
        // A detached daemon's stderr goes nowhere.
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            tracing::error!("{panic}");
            print(panic);
        }));
    }
}
