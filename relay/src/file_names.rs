//! The files at the top of a home that more than one module must know.

pub(crate) const IDENTITY: &str = "home.json";
pub(crate) const CONFIG: &str = "config.toml";
pub const TEAM_KEY: &str = "team-key.json";
pub(crate) const MEMBERSHIP: &str = "team.json";
