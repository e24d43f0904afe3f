//! What work may use, what it has used, and why it is paused.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Error, Name, Result, Time};

words! {
    /// What a budget limits.
    pub enum Measure {
        Time = "time",
        Tokens = "tokens",
        Cost = "cost",
    }
}

shapes! {
    /// What an agent has used, by its own count. No token is in two of these.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Usage {
        /// Those that were not read from the provider's cache.
        pub input_tokens: u64,
        pub cached_input_tokens: u64,
        pub output_tokens: u64,
        /// In US dollars, if the agent estimates it or its prices are configured.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cost_usd: Option<f64>,
    }

    /// What is left out has no limit.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Budget {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub max_tokens: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub max_cost_usd: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub max_time_ms: Option<u64>,
    }

    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Spent {
        pub usage: Usage,
        /// Counted only under a limit on time.
        pub time_ms: u64,
    }

    /// What an agent's provider last said of its quota on one machine.
    pub struct Quota {
        pub machine: Name,
        pub agent: String,
        /// Of the window that is nearest to its limit.
        pub used_percent: Option<f64>,
        pub resets_at: Option<Time>,
        /// The host starts no more of that agent there.
        pub is_limited: bool,
    }
}

/// In US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    input: Price,
    cached_input: Price,
    output: Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
struct Price(f64);

impl TryFrom<f64> for Price {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        let unfit = "a price is from 0 to 1000000 dollars for a million tokens";
        (0.0..=1e6).contains(&dollars).then_some(Self(dollars)).ok_or(unfit)
    }
}

/// What a keeper holds its launch to. The limits are for all that the launch uses, from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchBudget {
    pub limits: Budget,
    pub prices: Option<Prices>,
}

/// Why a keeper holds its process back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Pause {
    Interrupted,
    Budget {
        measure: Measure,
    },
    /// It has a limit on cost, and its agent gives none.
    Unmeasured,
    /// Its provider takes no more for now. `until` is the provider's word.
    Limited {
        until: Option<Time>,
        retry_at: Time,
    },
}

/// A provider's refusal that no waiting mends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountFault {
    Login,
    Balance,
}

impl Pause {
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::Limited { .. })
    }

    pub fn is_budget(&self) -> bool {
        matches!(self, Self::Budget { .. } | Self::Unmeasured)
    }

    pub fn until(&self) -> Option<Time> {
        if let Self::Limited { until, .. } = self { *until } else { None }
    }
}

impl Measure {
    /// Tokens, dollars or milliseconds, as people write them.
    pub fn spelled(self, amount: f64) -> String {
        match self {
            Self::Tokens => format!("{amount:.0} tokens"),
            Self::Cost if amount > 0.0 && amount < 0.01 => format!("${amount:.4}"),
            Self::Cost => format!("${amount:.2}"),
            Self::Time if amount < 1000.0 => format!("{amount:.0}ms"),
            Self::Time => humantime::format_duration(Duration::from_secs(amount as u64 / 1000)).to_string(),
        }
    }
}

impl Budget {
    /// From `--max-tokens`, `--max-cost` and `--max-time`.
    pub fn given(tokens: Option<u64>, cost: Option<f64>, time: Option<&str>) -> Result<Self> {
        let span = |text: &str| {
            let unfit = |_| Error::invalid(format!("{text:.40?} is not a length of time, such as 30m or 2h"));
            let span = humantime::parse_duration(text.trim()).map_err(unfit)?;
            Ok(u64::try_from(span.as_millis()).unwrap_or(u64::MAX))
        };
        let budget =
            Self { max_tokens: tokens, max_cost_usd: cost, max_time_ms: time.map(span).transpose()? };
        match budget.limits().find(|(_, most)| !(*most > 0.0 && *most <= 1e15)) {
            Some((measure, _)) => {
                Err(Error::invalid(format!("a limit on {measure} must be above 0, and below 10^15")))
            }
            None => Ok(budget),
        }
    }

    pub fn of(limit: impl Fn(Measure) -> Option<f64>) -> Self {
        let whole = |measure| limit(measure).map(|amount| amount as u64);
        Self {
            max_tokens: whole(Measure::Tokens),
            max_cost_usd: limit(Measure::Cost),
            max_time_ms: whole(Measure::Time),
        }
    }

    pub fn get(&self, measure: Measure) -> Option<f64> {
        match measure {
            Measure::Tokens => self.max_tokens.map(|most| most as f64),
            Measure::Cost => self.max_cost_usd,
            Measure::Time => self.max_time_ms.map(|most| most as f64),
        }
    }

    pub fn limits(&self) -> impl Iterator<Item = (Measure, f64)> {
        Measure::ALL.iter().filter_map(|measure| Some((*measure, self.get(*measure)?)))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// With those of `other`'s limits that it lacks.
    pub fn or(self, other: Self) -> Self {
        Self::of(|measure| self.get(measure).or(other.get(measure)))
    }

    /// The limits that have been reached, that on time first.
    pub fn reached(&self, spent: Spent) -> impl Iterator<Item = Measure> {
        /// Keepers and the host add up costs in different orders.
        const ROUNDING: f64 = 1e-9;
        self.limits().filter(move |(measure, most)| spent.get(*measure) + ROUNDING >= *most).map(|(it, _)| it)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.limits().map(|(measure, most)| measure.spelled(most))).join(", "))
    }
}

impl Spent {
    pub fn get(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Tokens => self.usage.tokens() as f64,
            Measure::Cost => self.usage.cost_usd.unwrap_or_default(),
            Measure::Time => self.time_ms as f64,
        }
    }
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.cached_input_tokens).saturating_add(self.output_tokens)
    }

    /// Configured prices count over the agent's own estimate.
    pub fn priced(self, prices: Option<Prices>) -> Self {
        let cost = |Prices { input, cached_input, output }| {
            let parts = [
                (input, self.input_tokens),
                (cached_input, self.cached_input_tokens),
                (output, self.output_tokens),
            ];
            parts.iter().map(|(Price(dollars), tokens)| dollars * *tokens as f64 / 1e6).sum()
        };
        Self { cost_usd: prices.map(cost).or(self.cost_usd), ..self }
    }

    /// By how much each count is above the earlier one.
    pub fn beyond(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_sub(earlier.cached_input_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cost_usd: self.cost_usd.map(|cost| (cost - earlier.cost_usd.unwrap_or_default()).max(0.0)),
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cost_usd: self.cost_usd.into_iter().chain(other.cost_usd).reduce(|sum, more| sum + more),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input_tokens, cached_input_tokens, output_tokens, cost_usd } = self;
        write!(f, "{input_tokens} tokens in, {cached_input_tokens} cached, {output_tokens} out")?;
        cost_usd.map_or(Ok(()), |cost| write!(f, ", {}", Measure::Cost.spelled(cost)))
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}: ", self.agent, self.machine)?;
        match self.used_percent.filter(|_| !self.is_limited) {
            Some(percent) => write!(f, "{percent:.0}% of its quota is used")?,
            None => f.write_str("its quota is spent")?,
        }
        self.resets_at.map_or(Ok(()), |at| write!(f, "; it is reset at {}", at.to_the_second()))
    }
}

/// For `--max-tokens`, which also takes a count as `ls` shows one.
pub(crate) fn count(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().replace('_', "");
    let scaled = [(['k', 'K'], 1e3), (['m', 'M'], 1e6)].into_iter().find_map(|(unit, scale)| {
        Some(text.strip_suffix(unit)?.parse::<f64>().ok().filter(|it| it.is_finite())? * scale)
    });
    scaled
        .map(|count| count.round() as u64)
        .or(text.parse().ok())
        .ok_or("give a count, such as 500000, 500k or 2M")
}

/// For `--max-cost`.
pub(crate) fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse::<f64>().ok().filter(|it| it.is_finite());
    amount.ok_or("give an amount of US dollars, such as 5 or 0.50")
}

/// A number, or text as the flag takes it.
fn in_file<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<Option<T>, D::Error> {
    let value = serde_json::Value::deserialize(from)?;
    parse(&value.as_str().map_or_else(|| value.to_string(), String::from))
        .map(Some)
        .map_err(de::Error::custom)
}

pub fn tokens_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    in_file(from, count)
}

pub fn cost_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    in_file(from, dollars)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_people_type_them() {
        assert_eq!(["500k", "1.5M", "20_000"].map(count), [Ok(500_000), Ok(1_500_000), Ok(20_000)]);
        assert_eq!(["$5", " 0.50"].map(dollars), [Ok(5.0), Ok(0.5)]);
        assert!(["", "k", "1,5", "nank", "-3"].iter().all(|text| count(text).is_err()));
        assert!(["nan", "inf", "0,50", ""].iter().all(|text| dollars(text).is_err()));
        assert_eq!(
            Budget::given(Some(9), Some(2.0), Some("1h 30m")).unwrap().to_string(),
            "1h 30m, 9 tokens, $2.00"
        );
    }

    #[test]
    fn a_limit_that_means_nothing_is_refused() {
        let unfit = [
            (Some(0), None, None),
            (None, Some(f64::NAN), None),
            (None, Some(-1.0), None),
            (None, None, Some("30")),
            (None, None, Some("0s")),
        ];
        for (tokens, cost, time) in unfit {
            assert!(Budget::given(tokens, cost, time).is_err(), "{tokens:?} {cost:?} {time:?}");
        }
    }
}
