//! How a teammate's machine gets in. On a connection whose keys are proven, it sends a
//! `Hello<AdmissionRequest>` and the host answers with a `Hello<Admission>`. Unless the request was to join, the
//! link's own hellos follow.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use crate::calls::MemberRole;
use crate::{Code, Error, HostId, MachineId, Name, Result, Secret};

/// The SHA-256 of a public key, in hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(public_key: &[u8]) -> Self {
        Self(hex::encode(<sha2::Sha256 as sha2::Digest>::digest(public_key)))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// All that `join` needs. As text it is `towline1-` and its JSON in base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinTicket {
    pub host: HostId,
    /// A name or an IP address, with a port.
    pub address: String,
    pub key: Fingerprint,
    pub secret: Secret,
}

impl JoinTicket {
    const PREFIX: &str = "towline";
    const VERSION: u32 = 1;

    pub fn spelled(&self) -> String {
        let json = serde_json::to_vec(self).expect("a ticket has string keys");
        format!("{}{}-{}", Self::PREFIX, Self::VERSION, BASE64_URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for JoinTicket {
    type Err = Error;

    /// White space is ignored, since mail and chat wrap long lines. No refusal quotes the text.
    fn from_str(text: &str) -> Result<Self> {
        let damaged = || {
            Error::new(Code::InvalidTicket, "this is not a whole ticket")
                .next("Copy all of what `towline team invite` printed, from `towline1-` on")
        };
        let text: String = text.split_whitespace().collect();
        let parts = text.strip_prefix(Self::PREFIX).and_then(|rest| rest.split_once('-'));
        let (version, body) = parts.ok_or_else(damaged)?;
        let version: u32 = version.parse().map_err(|_| damaged())?;
        if version > Self::VERSION {
            let message =
                format!("the ticket has format {version}, and this Towline reads {}", Self::VERSION);
            return Err(Error::new(Code::VersionMismatch, message).next("Upgrade Towline"));
        }
        let json = BASE64_URL_SAFE_NO_PAD.decode(body).map_err(|_| damaged())?;
        let ticket: Self = serde_json::from_slice(&json).map_err(|_| damaged())?;
        // The host's id becomes part of a folder's name.
        ticket.host.as_str().parse::<Name>().map_err(|_| damaged())?;
        Ok(ticket)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub join: Option<Joining>,
    /// Lets the host refuse early what the relay would refuse anyway.
    pub accepts_work: bool,
    /// Calls in its outbox, for the log of a refusal.
    pub queued: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joining {
    pub secret: Secret,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    pub host: HostId,
    pub machine: MachineId,
    pub name: Name,
    pub member: Name,
    pub role: MemberRole,
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = include_str!("../../../tests/fixtures/team/v1/ticket.txt");

    #[test]
    fn a_version_1_ticket_opens_even_when_wrapped() {
        let ticket: JoinTicket = RELEASED.parse().unwrap();
        assert_eq!((ticket.host.as_str(), &*ticket.address), ("host_00000000000000a1", "tow.example:7420"));
        assert_eq!(ticket.spelled(), RELEASED.trim());
        assert_eq!(format!("{}\r\n  {}", &RELEASED[..70], &RELEASED[70..]).parse(), Ok(ticket.clone()));
        assert!(!format!("{ticket:?}").contains(&ticket.secret.0));
    }

    #[test]
    fn a_cut_newer_or_path_bearing_ticket_is_refused() {
        let code = |text: &str| text.parse::<JoinTicket>().unwrap_err().code;
        for end in 0..RELEASED.trim().len() {
            assert_eq!(code(&RELEASED[..end]), Code::InvalidTicket);
        }
        assert_eq!(code(&RELEASED.replacen('1', "2", 1)), Code::VersionMismatch);
        let climbing = JoinTicket { host: "../x".into(), ..RELEASED.parse().unwrap() };
        assert_eq!(code(&climbing.spelled()), Code::InvalidTicket);
    }

    #[test]
    fn a_version_1_knock_and_admission_open() {
        let mut lines = include_str!("../../../tests/fixtures/team/v1/greeting.jsonl").lines();
        let request: AdmissionRequest = serde_json::from_str(lines.next().unwrap()).unwrap();
        let admission: Admission = serde_json::from_str(lines.next().unwrap()).unwrap();
        assert_eq!((request.join.unwrap().name, admission.role), (admission.name, MemberRole::Member));
    }
}
