//! The flags of a budget, which several verbs take.

/// As [`arguments!`], for a verb that also takes a budget.
macro_rules! budgeted_arguments {
    ($(#[$($meta:tt)*])* pub struct $name:ident { $($fields:tt)* }) => {
        arguments! {
            $(#[$($meta)*])*
            pub struct $name {
                $($fields)*
                /// Pause once this many tokens are used, cached ones included, such as 500k
                #[arg(long, value_name = "N", value_parser = crate::budget::count)]
                pub max_tokens: Option<u64>,
                /// Pause once this many US dollars are used
                #[arg(long, value_name = "USD", value_parser = crate::budget::dollars)]
                pub max_cost: Option<f64>,
                /// Pause after this much time at work, such as 30m
                #[arg(long, value_name = "TIME")]
                pub max_time: Option<String>,
            }
        }

        impl $name {
            pub fn budget(&self) -> crate::Result<crate::budget::Budget> {
                crate::budget::Budget::given(self.max_tokens, self.max_cost, self.max_time.as_deref())
            }
        }
    };
}
