//! Files that a person hands to Towline.

use std::fs;

use sha2::{Digest, Sha256};
use towline_fuzz::{cases, cases_costing, fixture, fixture_lines};
use towline_proto::{Code, Result};
use towline_relay::Home;
use towline_tests::World;

/// A restore that fails must leave nothing, and one that succeeds a whole home.
fn restore(world: &World, backup: &[u8]) -> Result<()> {
    let (file, parent) = (world.write("backup", backup), world.root().join("restored"));
    fs::create_dir(&parent).unwrap();
    let restored = towline_host::restore(file.as_ref(), &parent.join("home"), "lead".parse().unwrap());
    assert_eq!(fs::read_dir(&parent).unwrap().count(), usize::from(restored.is_ok()));
    assert_eq!(Home::open(&parent.join("home")).is_ok(), restored.is_ok());
    fs::remove_dir_all(parent).unwrap();
    restored.map(drop)
}

#[test]
fn any_altered_backup_is_refused() {
    let (world, whole) = (World::new(), fixture("backup/v1"));
    restore(&world, &whole).unwrap();
    cases(|case| {
        let altered = case.bytes(&[&whole]);
        if altered != whole {
            let code = restore(&world, &altered).unwrap_err().code;
            assert!(matches!(code, Code::InvalidBackup | Code::VersionMismatch), "{code}");
        }
    });
}

#[test]
fn a_backup_that_was_edited_and_summed_again_is_restored_whole_or_not_at_all() {
    let (world, mut lines) = (World::new(), fixture_lines("backup/v1"));
    lines.pop();
    let fields = Vec::from_iter(lines.iter().flat_map(|line| line.split('\t')));
    cases_costing(40, |case| {
        let mut edited = lines.clone();
        let line = &mut edited[case.random.usize(1..lines.len())];
        let mut parts = Vec::from_iter(line.split('\t').map(String::from));
        let part = case.random.choice(parts.iter_mut()).unwrap();
        *part = String::from_utf8_lossy(&case.changed(part.as_bytes(), &fields)).into_owned();
        *line = parts.join("\t");
        let body = edited.join("\n") + "\n";
        _ = restore(&world, format!("{body}\t{}\n", hex::encode(Sha256::digest(&body))).as_bytes());
    });
}

#[test]
fn a_config_is_read_or_refused_with_a_line_that_it_has() {
    let (folder, samples) = (tempfile::tempdir().unwrap(), [fixture("config/v1/config.toml")]);
    let home = Home::make_host(folder.path()).unwrap();
    cases(|case| {
        let bytes = case.bytes(&samples);
        fs::write(home.config_file(), &bytes).unwrap();
        let Err(refusal) = home.config() else { return };
        assert_eq!(refusal.code, Code::InvalidConfig);
        match refusal.message.split_once(", line ") {
            Some((_, rest)) => {
                let line: usize = rest.split(':').next().unwrap().parse().unwrap();
                assert!(line <= bytes.split(|byte| *byte == b'\n').count(), "{refusal}");
            }
            None => assert!(str::from_utf8(&bytes).is_err(), "{refusal}"),
        }
    });
}
