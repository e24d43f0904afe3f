//! [Versioned](crate::versioned) files that outlast damage. Each ends in a checksum of itself, and has a
//! copy beside it that is read in its place if it is damaged or missing.

use std::fs;
use std::io::{self, ErrorKind, Write};

use serde::de::DeserializeOwned;

use crate::prelude::*;
use crate::{damage, os, versioned};

const FIELD: &str = r#","crc32":""#;
const COPY: &str = ".copy";

fn ending(fields: &[u8]) -> String {
    format!("{FIELD}{:08x}\"}}", crc32fast::hash(fields))
}

/// `value`, which must be a struct, with the checksum as its last field.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).expect("keys are strings");
    bytes.pop();
    bytes.extend(ending(&bytes).into_bytes());
    bytes
}

/// A file with no checksum is taken as it is: version 1 wrote none.
pub(crate) fn decode<T: DeserializeOwned>(file: &Path, bytes: &[u8], ours: u32) -> Result<T> {
    let text = bytes.trim_ascii_end();
    let (fields, end) = text.split_at(text.len().saturating_sub(ending(&[]).len()));
    if end.starts_with(FIELD.as_bytes()) && end != ending(fields).as_bytes() {
        let message = format!("{} is damaged: its checksum does not match", file.display());
        return Err(Error::new(Code::InvalidHome, message));
    }
    versioned::parse(file, bytes, ours)
}

pub fn is_damage(error: &Error) -> bool {
    error.code == Code::InvalidHome
}

pub(crate) fn copy_of(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(COPY);
    name.into()
}

/// The name of the file that `name` is, or is the copy of.
pub(crate) fn original(name: &str) -> &str {
    name.strip_suffix(COPY).unwrap_or(name)
}

/// None if neither the file nor its copy is there. It never writes to either, since their writer may be at work.
pub fn read<T: DeserializeOwned>(file: &Path, ours: u32) -> Result<Option<T>> {
    let one = |file: &Path| versioned::bytes(file)?.map(|bytes| decode(file, &bytes, ours)).transpose();
    let first = one(file);
    if first.as_ref().map_or_else(|error| !is_damage(error), Option::is_some) {
        return first;
    }
    match one(&copy_of(file)) {
        // Both were written since the first look.
        Ok(Some(_)) if first.is_ok() && file.exists() => read(file, ours),
        Ok(Some(copy)) => {
            // Nothing is lost, and the file may hold a secret, so only the fact is kept.
            if let Some(home) = damage::home_of(file) {
                damage::set_aside(home, &file.strip_prefix(home).unwrap_or(file).to_string_lossy(), &[]);
            }
            Ok(Some(copy))
        }
        Err(error) if !is_damage(&error) => Err(error),
        _ => first,
    }
}

/// As [`read`], for a file of any kind and version. What it gives can be given to [`write()`].
pub fn read_fields(file: &Path) -> Result<Option<serde_json::Map<String, serde_json::Value>>> {
    let mut fields = read::<serde_json::Map<_, _>>(file, u32::MAX)?;
    fields.iter_mut().for_each(|fields| _ = fields.shift_remove("crc32"));
    Ok(fields)
}

/// Replaces the file whole, and returns once it is on disk. The copy is never older than the file, but a
/// crash or a full disk may leave none.
pub fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = encode(value);
    remove_copy(file).map_err(Error::io(format_args!("cannot write {}", file.display())))?;
    versioned::replace(file, &bytes)?;
    let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file));
    let _ = draft.and_then(|mut it| it.write_all(&bytes).and_then(|()| os::persist(it, &copy_of(file))));
    Ok(())
}

/// Gives a file a checksum and a copy, if it is from version 1 or one of the two is damaged. Nobody may be writing it.
pub(crate) fn renew(file: &Path) -> Result<()> {
    let Some(fields) = read_fields(file)? else { return Ok(()) };
    let whole = Some(encode(&fields));
    if versioned::bytes(file)? == whole && versioned::bytes(&copy_of(file))? == whole {
        return Ok(());
    }
    // Should the file be the damaged one, its copy must stay until it is replaced.
    [file.to_owned(), copy_of(file)].iter().try_for_each(|path| versioned::replace(path, &encode(&fields)))
}

fn unless_missing(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

pub fn remove_copy(file: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(copy_of(file)))
}

/// One that is not there is no error.
pub fn remove(file: &Path) -> io::Result<()> {
    remove_copy(file).and_then(|()| unless_missing(fs::remove_file(file)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn text(file: &Path) -> Result<Option<Value>> {
        Ok(read::<Value>(file, 1)?.map(|value| value["text"].clone()))
    }

    #[test]
    fn no_flipped_bit_changes_what_is_read_and_neither_does_a_deletion() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("record.json");
        write(&file, &json!({"version": 1, "text": "older"})).unwrap();
        write(&file, &json!({"version": 1, "text": "kept"})).unwrap();
        let whole = fs::read(&file).unwrap();
        for bit in 0..8 * whole.len() {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            fs::write(&file, bytes).unwrap();
            assert_eq!(text(&file), Ok(Some("kept".into())), "bit {bit}");
        }
        fs::remove_file(&file).unwrap();
        assert_eq!(text(&file), Ok(Some("kept".into())));
        remove(&file).unwrap();
        assert_eq!(text(&file), Ok(None));
    }

    #[test]
    fn damage_to_both_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("record.json");
        write(&file, &json!({"version": 1, "text": "kept"})).unwrap();
        for path in [copy_of(&file), file.clone()] {
            fs::write(&path, fs::read_to_string(&path).unwrap().replace("kept", "kelp")).unwrap();
        }
        assert!(is_damage(&text(&file).unwrap_err()));
    }
}
