//! The `[github]` table of a host's `config.toml`.

use std::fmt;
use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, Serialize, de};

pub const PUBLIC_API: &str = "https://api.github.com";
pub const POLL_SECONDS: u32 = 30;

/// Where the host looks for its token: the first two for GitHub's own servers, and the others for an Enterprise server.
pub const TOKEN_VARIABLES: [&str; 4] =
    ["GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct GithubConfig {
    /// Needed only with `repos`.
    pub bot: Option<Login>,
    #[serde(default)]
    pub allow: Vec<Login>,
    #[serde(default = "public_api")]
    pub api_url: String,
    #[serde(default = "half_a_minute")]
    pub poll_seconds: NonZeroU32,
    /// How often one run's coordinator may be replaced.
    #[serde(default = "three")]
    pub revivals: u32,
    #[serde(default)]
    pub repos: Vec<RepoConfig>,
}

impl<'de> Deserialize<'de> for GithubConfig {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Self::deserialize(from)? {
            Self { bot: None, repos, .. } if !repos.is_empty() => Err(de::Error::missing_field("bot")),
            config => Ok(config),
        }
    }
}

fn public_api() -> String {
    PUBLIC_API.into()
}

fn half_a_minute() -> NonZeroU32 {
    NonZeroU32::new(POLL_SECONDS).expect("it is not zero")
}

fn three() -> u32 {
    3
}

impl GithubConfig {
    pub fn allows(&self, login: &str) -> bool {
        self.allow.iter().any(|allowed| allowed.is(login))
    }

    pub fn repo(&self, name: &RepoName) -> Option<&RepoConfig> {
        self.repos.iter().find(|repo| repo.name == *name)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RepoConfig {
    pub name: RepoName,
    pub agent: String,
    /// The first host's if none.
    pub machine: Option<String>,
    pub path: String,
    /// Its coordinators may open pull requests.
    #[serde(default)]
    pub pull_requests: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Login(String);

impl Login {
    pub fn is(&self, other: &str) -> bool {
        self.0.eq_ignore_ascii_case(other)
    }
}

impl TryFrom<String> for Login {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.strip_suffix("[bot]").unwrap_or(&text);
        if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')) {
            return Ok(Self(text));
        }
        Err(format!("{text:?} is not a GitHub login, which is written with no @"))
    }
}

/// `owner/name` in lower case. Safe in a URL and a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoName(String);

impl TryFrom<String> for RepoName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_part = |part: &str| {
            !["", ".", ".."].contains(&part)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
        };
        match text.split_once('/') {
            Some((owner, name)) if text.len() <= 140 && is_part(owner) && is_part(name) => {
                Ok(Self(text.to_ascii_lowercase()))
            }
            _ => Err(format!("{text:?} is not a repository's name, such as acme/widgets")),
        }
    }
}

impl fmt::Display for RepoName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
