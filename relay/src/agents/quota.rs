//! Why a provider refuses an agent, and when to ask it again.

use towline_proto::Time;
use towline_proto::budget::{AccountFault, Pause};

use crate::prelude::*;

/// With no time given, the wait doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
/// They take a little over a day, and so outlast a daily quota. After them a person is told.
const MOST_TRIES: u32 = 58;
/// No provider's window is longer.
const LONGEST_WINDOW: Duration = Duration::from_secs(32 * 24 * 60 * 60);
/// After a reset, each agent waits a second and a random part of this, so that machines differ.
const SPREAD_MS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// A spent quota, a rate limit or an overloaded provider.
    Limit {
        until: Option<Time>,
    },
    Account(AccountFault),
}

impl Refusal {
    pub(crate) const LIMIT: Self = Self::Limit { until: None };
    pub(crate) const LOGIN: Self = Self::Account(AccountFault::Login);
    pub(crate) const BALANCE: Self = Self::Account(AccountFault::Balance);

    /// From a provider's own status and words, where the agent has no name for them.
    pub(crate) fn of(status: Option<u64>, error: &str) -> Option<Self> {
        let error = error.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
        match status {
            // OpenAI answers an empty balance with 429 too.
            _ if says(&["insufficient_quota", "credit balance", "insufficient balance"]) => {
                Some(Self::BALANCE)
            }
            Some(402) => Some(Self::BALANCE),
            Some(401) => Some(Self::LOGIN),
            Some(429 | 529) => Some(Self::LIMIT),
            _ if says(&["api key not valid", "no api key"]) => Some(Self::LOGIN),
            _ => says(&["usage limit", "resource_exhausted"]).then_some(Self::LIMIT),
        }
    }

    /// For an error that starts with its status, as Pi's do.
    pub(crate) fn of_text(error: &str) -> Option<Self> {
        Self::of(error.split([' ', ':']).next().and_then(|word| word.parse().ok()), error)
    }

    /// From Claude's name for an error.
    pub(crate) fn of_claude(name: &str, until: Option<Time>) -> Option<Self> {
        match name {
            "rate_limit" => Some(Self::Limit { until }),
            "overloaded" => Some(Self::LIMIT),
            "authentication_failed" | "oauth_org_not_allowed" => Some(Self::LOGIN),
            "billing_error" => Some(Self::BALANCE),
            _ => None,
        }
    }
}

/// One span of a provider's quota, such as five hours or a week.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub(crate) used_percent: f64,
    pub(crate) resets_at: Option<Time>,
}

impl Window {
    /// Of those that are spent, the one that ends last. Otherwise the fullest.
    pub(crate) fn nearest_to_limit(all: impl Iterator<Item = Self>) -> Option<Self> {
        all.max_by_key(|window| (window.used_percent.min(100.0) as u32, window.resets_at))
    }
}

pub(crate) fn epoch_seconds(value: &Value) -> Option<Time> {
    value.as_u64().map(|seconds| Time::from_millis(seconds.saturating_mul(1000)))
}

/// The pause after one more refusal in a row. None once waiting has been tried for long enough.
pub(crate) fn pause(until: Option<Time>, earlier_tries: u32, now: Time, random: u64) -> Option<Pause> {
    let until = until.filter(|until| *until > now && until.since(now) < LONGEST_WINDOW);
    let backoff = LONGEST_WAIT.min(FIRST_WAIT * 2u32.pow(earlier_tries.min(10)));
    let retry_at = until.unwrap_or(now + backoff) + Duration::from_millis(1000 + random % SPREAD_MS);
    (until.is_some() || earlier_tries < MOST_TRIES).then_some(Pause::Limited { until, retry_at })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_usable_time_the_waits_grow_and_end_after_a_day() {
        let now = Time::from_millis(1_800_000_000_000);
        for until in [None, Some(now - FIRST_WAIT), Some(now + 2 * LONGEST_WINDOW)] {
            let waits = (0..).map_while(|tries| match pause(until, tries, now, 0)? {
                Pause::Limited { until: None, retry_at } => Some(retry_at.since(now).as_secs()),
                other => panic!("{other:?}"),
            });
            let waits = Vec::from_iter(waits);
            assert_eq!(waits[..3], [11, 21, 41]);
            assert_eq!(waits.iter().sum::<u64>() / 3600, 25);
        }
    }

    #[test]
    fn an_empty_balance_and_a_lost_login_are_no_quota() {
        for (error, refusal) in [
            (r#"429 {"error":{"type":"rate_limit_error"}}"#, Some(Refusal::LIMIT)),
            (r#"429 {"error":{"code":"insufficient_quota"}}"#, Some(Refusal::BALANCE)),
            (r#"400 {"error":{"message":"Your credit balance is too low"}}"#, Some(Refusal::BALANCE)),
            (r#"401 {"error":{"type":"authentication_error"}}"#, Some(Refusal::LOGIN)),
            ("400 the prompt has 429 tokens too many", None),
        ] {
            assert_eq!(Refusal::of_text(error), refusal, "{error}");
        }
    }
}
