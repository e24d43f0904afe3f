//! What one process of Claude's has used.
//!
//! Its totals include subagents and cost, but come only with a turn's result, or when asked for. They go on from an earlier
//! process when it resumes, and begin again at `/clear`. In between, each answer gives its input tokens.

use std::collections::HashSet;

use serde_json::Value;
use towline_proto::records::Usage;

use crate::agents::json::{self, text};

#[derive(Default)]
pub(crate) struct Meter {
    /// Up to its last totals.
    settled: Usage,
    /// Claude's own totals then.
    totals: Usage,
    /// Of the answers since, by their ids: each comes once for each of its blocks.
    running: Usage,
    answers: HashSet<String>,
}

/// Of one answer, or of one turn without its subagents.
pub(crate) fn tokens(counts: &Value) -> Usage {
    let input = ["input_tokens", "cache_creation_input_tokens"];
    json::used(counts, [&input, &["cache_read_input_tokens"], &["output_tokens"]])
}

fn totals(by_model: &Value, cost: &Value) -> Option<Usage> {
    let input = ["inputTokens", "cacheCreationInputTokens"];
    let each = |counts| json::used(counts, [&input, &["cacheReadInputTokens"], &["outputTokens"]]);
    let sum = by_model.as_object()?.values().map(each).fold(Usage::default(), |sum, more| sum + more);
    Some(Usage { cost_usd: json::cost(cost), ..sum })
}

impl Meter {
    /// `session` is what Claude says that the conversation had used before this process.
    pub(crate) fn resume(&mut self, session: &Value) {
        self.totals = totals(&session["model_usage"], &session["total_cost_usd"]).unwrap_or_default();
    }

    pub(crate) fn cleared(&mut self) {
        self.totals = Usage::default();
    }

    pub(crate) fn answer(&mut self, message: &Value) -> Usage {
        if self.answers.insert(text(&message["id"]).to_owned()) {
            self.running = self.running + tokens(&message["usage"]);
        }
        self.settled + self.running
    }

    /// `session` is what Claude says in the middle of a turn.
    pub(crate) fn step(&mut self, session: &Value) -> Usage {
        match totals(&session["model_usage"], &session["total_cost_usd"]) {
            Some(now) => self.settle(now),
            None => self.settled + self.running,
        }
    }

    pub(crate) fn result(&mut self, result: &Value) -> Usage {
        let now = totals(&result["modelUsage"], &result["total_cost_usd"]);
        self.answers.clear();
        self.settle(now.unwrap_or(self.totals + tokens(&result["usage"])))
    }

    fn settle(&mut self, now: Usage) -> Usage {
        let before = std::mem::replace(&mut self.totals, now);
        // A count that has fallen has begun again.
        let more = if before.beyond(now).tokens() > 0 { now } else { now.beyond(before) };
        (self.settled, self.running) = (self.settled + more, Usage::default());
        self.settled
    }
}
