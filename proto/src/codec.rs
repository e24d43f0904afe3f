//! Frames as bytes: a big-endian `u32` length, then bincode. The only module that names bincode.
//!
//! bincode misreads a changed type without an error, so a released frame type is never edited:
//! enums only gain variants at their end, and whatever may grow travels as [`Json`].

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, limits};

pub const HEADER: usize = 4;

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<{ limits::FRAME }>()
}

/// A whole frame, header included.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut frame = vec![0; HEADER];
    let length = write_body(value, &mut frame)?;
    let header = u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes();
    body_length(header, limits::FRAME)?;
    frame[..HEADER].copy_from_slice(&header);
    Ok(frame)
}

/// How long the frame of `value` is.
pub fn size(value: &impl Serialize) -> Result<usize> {
    Ok(HEADER + write_body(value, &mut std::io::sink())?)
}

fn write_body(value: &impl Serialize, to: &mut impl std::io::Write) -> Result<usize> {
    bincode::serde::encode_into_std_write(value, to, config())
        .map_err(|cause| Error::invalid(format!("cannot encode a frame: {cause}")))
}

/// How many bytes follow a header. Checked before any of them is read.
pub fn body_length(header: [u8; HEADER], limit: usize) -> Result<usize> {
    let length = u32::from_be_bytes(header) as usize;
    if length > limit {
        let limit = limits::spelled(limit);
        return Err(Error::invalid(format!("a frame of {length} bytes is over the limit of {limit}")));
    }
    Ok(length)
}

/// A frame's body, all of which must be used.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    match bincode::serde::decode_from_slice(body, config()) {
        Ok((value, used)) if used == body.len() => Ok(value),
        Ok(_) => Err(Error::invalid("a frame has bytes left over")),
        Err(cause) => Err(Error::invalid(format!("a frame is malformed: {cause}"))),
    }
}

/// A `T` as JSON text inside a frame, so that it can gain fields and variants.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Json<T>(String, #[serde(skip)] PhantomData<fn() -> T>);

impl<T> Json<T> {
    pub fn from_text(text: String) -> Self {
        Self(text, PhantomData)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<T: Serialize + DeserializeOwned> Json<T> {
    pub fn new(value: &T) -> Self {
        Self::from_text(serde_json::to_string(value).expect("Towline's own types have string keys"))
    }

    pub fn parse(&self) -> Result<T> {
        serde_json::from_str(&self.0).map_err(|cause| {
            Error::new(Code::VersionMismatch, format!("this version cannot read what its peer sent: {cause}"))
                .next("Use the same version of Towline on both machines")
        })
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Self::from_text(self.0.clone())
    }
}

impl<T> PartialEq for Json<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// For `#[serde(with)]`: raw bytes as base64 in JSON.
pub mod bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
