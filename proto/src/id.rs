//! Ids. Any text parses as one, so that a mistyped id is "not found" rather than bad usage.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use crate::Time;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident $($prefix:literal)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[schemars(inline, description = "")]
        pub struct $name(String);

        impl $name {
            $(
                pub const PREFIX: &str = $prefix;

                pub fn mint(random: u128) -> Self {
                    Self(format!("{}{:016x}", $prefix, random as u64))
                }
            )?

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl FromStr for $name {
            type Err = Infallible;

            fn from_str(text: &str) -> Result<Self, Infallible> {
                Ok(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

ids! {
    RunId "run_";
    TaskId "task_";
    DispatchId "ctx_";
    MessageId "msg_";
    GateId "gate_";
    DeliveryId "delivery_";
    TerminalId "term_";
    /// One process of a chat or terminal.
    LaunchId "launch_";
    /// A caller's variables, as they are saved on its own machine.
    EnvironmentId "env_";
    /// Records hold this rather than the name, so a reused name inherits nothing.
    MachineId "machine_";
    /// Names a store for life, across restarts and restores.
    HostId "host_";
    /// A chat's id, minted by the host. Never an agent's own conversation id.
    SessionId;
}

/// The time in steps of 4 ms, which ten hex digits hold until the year 2109.
fn tick(now: Time) -> u64 {
    (now.millis() / 4).min((1 << 40) - 1)
}

impl MessageId {
    /// Begins with the time, so that the store has recent messages side by side. That leaves few
    /// random bits: the caller makes sure that the id is new.
    pub fn mint_at(now: Time, random: u128) -> Self {
        Self::mint((u128::from(tick(now)) << 24) | (random & 0xff_ffff))
    }
}

/// A request id for a caller that chose none: `req_`, the time, and random digits.
pub fn fresh_request_id(now: Time, random: u64) -> String {
    format!("req_{:010x}{:014x}", tick(now), random & ((1 << 56) - 1))
}

/// The digits of the time in a [`fresh_request_id`].
pub fn request_time(id: &str) -> Option<&str> {
    let is_fresh = |digits: &&str| digits.len() == 24 && digits.bytes().all(|it| it.is_ascii_hexdigit());
    Some(&id.strip_prefix("req_").filter(is_fresh)?[..10])
}

impl SessionId {
    /// Shaped as a UUID, so that a bare id is never taken for a name.
    pub fn mint(random: u128) -> Self {
        let hex = format!("{random:032x}");
        let parts = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        Self(parts.join("-"))
    }

    pub(crate) fn is_shaped_like(text: &str) -> bool {
        text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_ids_sort_later_whatever_their_random_bits() {
        let (early, late) = (Time::from_millis(1_800_000_000_000), Time::from_millis(1_800_000_000_004));
        assert!(MessageId::mint_at(early, u128::MAX) < MessageId::mint_at(late, 0));
        let (first, second) = (fresh_request_id(early, u64::MAX), fresh_request_id(late, 0));
        assert!(request_time(&first).unwrap() < request_time(&second).unwrap());
        for chosen in ["", "req_", "req_12", "deploy-7", "req_éééééééééééé"] {
            assert_eq!(request_time(chosen), None);
        }
    }
}
