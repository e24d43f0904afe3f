//! Reading a page out of a chat's scratch folder, which its agent may be changing meanwhile.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use towline_proto::calls::ChatVisual;
use towline_proto::work::Answer;
use towline_proto::{Code, Error, Result, SessionId, limits};

use super::scratch;
use crate::blocking;
use crate::os::Folder;

pub(crate) async fn read(home: PathBuf, chat: SessionId, file: String) -> Result<Answer> {
    blocking(move || {
        ChatVisual::check_name(&file)?;
        let html = text_of(&scratch::folder(&home, &chat), &file).map_err(|why| {
            Error::new(Code::VisualUnavailable, format!("the visual {file} is unavailable: {why}"))
        })?;
        Ok(Answer::Visual { html })
    })
    .await
}

/// Every check is made on the open file or on the bytes that were read, so no swap gets between.
fn text_of(folder: &Path, file: &str) -> Result<String, String> {
    let opened = Folder::open(folder).and_then(|folder| folder.read(file));
    let opened = opened.map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => "the chat's scratch folder has no such file".to_owned(),
        _ if folder.join(file).is_symlink() => "it is a symbolic link".to_owned(),
        _ => cause.to_string(),
    })?;
    let mut bytes = Vec::new();
    opened.take(limits::VISUAL as u64 + 1).read_to_end(&mut bytes).map_err(|cause| cause.to_string())?;
    if bytes.len() > limits::VISUAL {
        return Err(format!("it is over the limit of {}", limits::spelled(limits::VISUAL)));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| "it is not UTF-8 text".to_owned())
}
