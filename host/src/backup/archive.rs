//! The backup file. It is lines of text:
//!
//! ```text
//! towline-backup 1
//! {"createdAt":…,"files":{name: base64}}
//! ./PATH <tab> JSON         once for each of the home's files about its worktrees
//! KEY <tab> RECORD          once for each record, in order
//! <tab> SHA-256 of all the lines before this one
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_proto::calls::BackupReply;
use towline_proto::store::{Direction, Source};
use towline_proto::{Code, Error, Result, Time};
use towline_relay::{Home, checked};
use towline_store::Paced;

const LEAD: &str = "towline-backup ";
const VERSION: u32 = 1;
/// Of a home, beside its store. Its identity comes last, since that makes a folder a home.
pub(crate) const FILES: [&str; 3] = ["config.toml", "team-key.json", "home.json"];
/// Before a file's path, in the place of a key.
pub(super) const FILE_LEAD: &str = "./";
const LONGEST_LINE: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Header {
    pub(super) created_at: Time,
    files: BTreeMap<String, String>,
}

impl Header {
    pub(super) fn file(&self, name: &str) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.files.get(name)?).ok()
    }
}

/// The file appears whole or not at all, and only its owner can read it.
pub(crate) fn write(home: &Home, store: &dyn Source, path: &Path) -> Result<BackupReply> {
    let mut lead = Vec::new();
    if File::open(path).and_then(|file| file.take(LEAD.len() as u64).read_to_end(&mut lead)).is_ok()
        && !lead.is_empty()
        && lead != LEAD.as_bytes()
    {
        return Err(Error::invalid(format!(
            "{} exists and is not a backup, so it is not replaced",
            path.display()
        )));
    }
    write_lines(home, store, path)
        .map_err(Error::io(format_args!("cannot write the backup {}", path.display())))
}

fn write_lines(home: &Home, store: &dyn Source, path: &Path) -> io::Result<BackupReply> {
    home.renew_copies();
    let mut header = Header { created_at: SystemTime::now().into(), files: BTreeMap::new() };
    for name in FILES.into_iter().filter(|name| home.path.join(name).exists()) {
        header.files.insert(name.into(), BASE64_STANDARD.encode(fs::read(home.path.join(name))?));
    }
    let folder = path.parent().unwrap_or(path);
    let draft = tempfile::Builder::new().prefix(".towline-backup").tempfile_in(folder)?;
    let (mut out, mut hash) = (Paced::writer(draft.as_file()), Sha256::new());
    let mut line = |parts: &[&[u8]]| {
        let line = [&parts.join(&b'\t')[..], b"\n"].concat();
        if line.len() as u64 > LONGEST_LINE {
            return Err(io::Error::other(format!("{} is over 64 MiB", parts[0].escape_ascii())));
        }
        hash.update(&line);
        out.write_all(&line)
    };
    line(&[format!("{LEAD}{VERSION}").as_bytes()])?;
    line(&[&serde_json::to_vec(&header)?])?;
    for name in home.worktree_files() {
        let fields = checked::read_fields(&home.path.join(&name));
        let fields = fields.or_else(|error| if checked::is_damage(&error) { Ok(None) } else { Err(error) });
        if let Some(fields) = fields.map_err(io::Error::other)? {
            line(&[format!("{FILE_LEAD}{name}").as_bytes(), &serde_json::to_vec(&fields)?])?;
        }
    }
    let (mut after, mut records) = (String::new(), 0);
    loop {
        // Short reads, since commits wait for each.
        let some = store.range(&after, char::MAX.encode_utf8(&mut [0; 4]), Direction::Ascending, 64)?;
        let Some((last, _)) = some.last() else { break };
        after = last.clone();
        records += some.len() as u64;
        some.iter().try_for_each(|(key, record)| line(&[key.as_bytes(), record]))?;
    }
    let sha256 = hex::encode(hash.finalize());
    writeln!(out, "\t{sha256}")?;
    out.flush()?;
    drop(out);
    draft.as_file().sync_all()?;
    let bytes = draft.persist(path)?.metadata()?.len();
    towline_relay::sync_path(folder)?;
    Ok(BackupReply { file: path.display().to_string(), records, bytes, sha256 })
}

/// Gives each record to `take`. Only its own result says that the file was whole.
pub(crate) fn read(path: &Path, mut take: impl FnMut(String, Vec<u8>) -> Result<()>) -> Result<Header> {
    let bad = |why: &str| Error::new(Code::InvalidBackup, format!("{} {why}", path.display()));
    let failed = || Error::io(format!("cannot read {}", path.display()));
    let mut file = BufReader::new(File::open(path).map_err(failed())?);
    let mut next = || {
        let mut line = Vec::new();
        file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(failed()).map(|_| line)
    };

    let first = next()?;
    let version = String::from_utf8_lossy(&first)
        .strip_prefix(LEAD)
        .and_then(|rest| rest.trim_end().parse::<u32>().ok());
    match version {
        None => return Err(bad("is not a Towline backup")),
        Some(version) if version > VERSION => {
            let message =
                format!("{} has format {version}, and this Towline reads up to {VERSION}", path.display());
            return Err(Error::new(Code::VersionMismatch, message).next("Upgrade Towline"));
        }
        Some(_) => {}
    }
    let header = next()?;
    let mut hash = Sha256::new_with_prefix(first).chain_update(&header);
    loop {
        let line = next()?;
        let whole = line.strip_suffix(b"\n").ok_or_else(|| bad("is cut short"))?;
        let text = str::from_utf8(whole).ok().and_then(|text| text.split_once('\t'));
        match text.ok_or_else(|| bad("is damaged"))? {
            ("", sum) if sum == hex::encode(hash.finalize_reset()) && next()?.is_empty() => {
                return serde_json::from_slice(&header).map_err(|_| bad("is damaged"));
            }
            ("", _) => return Err(bad("is damaged: its checksum does not match")),
            (key, record) => take(key.to_owned(), record.into())?,
        }
        hash.update(&line);
    }
}
