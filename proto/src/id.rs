//! Ids. Any text parses as one, so that a mistyped id is "not found" rather than bad usage.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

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
    /// Records hold this rather than the name, so a reused name inherits nothing.
    MachineId "machine_";
    /// Names a store for life, across restarts and restores.
    HostId "host_";
    /// A chat's id, minted by the host. Never an agent's own conversation id.
    SessionId;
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
