//! Small helpers that every room uses.

/// A panic in one call must not take the daemon's other callers with it.
pub(crate) fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs work that waits on the disk or on processes away from the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> towline_proto::Result<T> + Send + 'static,
) -> towline_proto::Result<T> {
    let cut_short = towline_proto::Error::io("the relay's work was cut short");
    tokio::task::spawn_blocking(work).await.map_err(cut_short)?
}

pub(crate) fn random() -> towline_proto::Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(towline_proto::Error::io("cannot get random bytes"))?;
    Ok(u128::from_ne_bytes(bytes))
}

/// Logs a deletion that failed, of something that must not stay on the disk unnoticed.
pub(crate) fn log_undeleted(path: &std::path::Path, deleted: std::io::Result<()>) {
    if let Some(cause) = deleted.err().filter(|cause| cause.kind() != std::io::ErrorKind::NotFound) {
        tracing::warn!("cannot delete {}: {cause}", path.display());
    }
}

/// False if its time cannot be read.
pub(crate) fn is_older(entry: &std::fs::DirEntry, than: std::time::Duration) -> bool {
    entry.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > than))
}
