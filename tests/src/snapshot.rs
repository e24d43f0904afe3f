use std::fs;
use std::path::Path;

/// Compares `text` with `tests/snapshots/NAME`, or rewrites that file if `UPDATE_SNAPSHOTS` is set.
#[track_caller]
pub fn assert_snapshot(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, text).expect("the snapshot is written");
    }
    let saved = fs::read_to_string(&path).unwrap_or_default();
    assert!(saved == text, "{name} has changed; UPDATE_SNAPSHOTS=1 accepts this:\n{text}");
}
