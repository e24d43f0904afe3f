//! What holds a launch back. Several causes can hold at once, and it goes on only when none does.

use towline_proto::budget::{LaunchBudget, Pause, Spent};

#[derive(Default)]
pub(crate) struct Pauses {
    pub(crate) budget: LaunchBudget,
    pub(crate) spent: Spent,
    /// All that it has used is counted, so a cost that is missing will not come.
    pub(crate) is_counted: bool,
    pub(crate) is_interrupted: bool,
    /// A [`Pause::Limited`].
    pub(crate) limit: Option<Pause>,
    told: Option<Pause>,
}

impl Pauses {
    /// The one that needs a person most.
    pub(crate) fn current(&self) -> Option<Pause> {
        let (limits, usage) = (self.budget.limits, self.spent.usage.priced(self.budget.prices));
        let reached = limits.reached(Spent { usage, ..self.spent }).next();
        let lacks_cost = self.is_counted && usage.tokens() > 0 && usage.cost_usd.is_none();
        let causes = [
            reached.map(|measure| Pause::Budget { measure }),
            (lacks_cost && limits.max_cost_usd.is_some()).then_some(Pause::Unmeasured),
            self.is_interrupted.then_some(Pause::Interrupted),
            self.limit,
        ];
        causes.into_iter().flatten().next()
    }

    /// Whether the current one has changed since the last call.
    pub(crate) fn take_news(&mut self) -> bool {
        let current = self.current();
        std::mem::replace(&mut self.told, current) != current
    }

    pub(crate) fn was_paused(&self) -> bool {
        self.told.is_some()
    }

    pub(crate) fn limits_usage(&self) -> bool {
        self.budget.limits.max_tokens.is_some() || self.budget.limits.max_cost_usd.is_some()
    }
}
