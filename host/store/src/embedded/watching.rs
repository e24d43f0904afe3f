//! Telling a damaged store from one that only cannot be read now.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::chunks;

/// Set once any read, on any thread, has found sled's files damaged.
#[derive(Clone, Default)]
pub(super) struct Damage(Arc<AtomicBool>);

impl Damage {
    pub(super) fn is_found(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn watch<T>(&self, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let read = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(chunks::damaged()));
        read.inspect_err(|cause| _ = self.0.fetch_or(is_damage(cause), Ordering::Relaxed))
    }
}

pub(super) fn is_damage(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}
