//! Which adapter serves an agent.

use towline_proto::agents::Protocol;

use super::adapter::Adapter;

macro_rules! adapters {
    ($($name:ident: $protocol:ident,)*) => {
        /// The presets, then each protocol that has no preset of its name.
        const ALL: &[(&str, Protocol, &Adapter)] = &[
            $((stringify!($name), Protocol::$protocol, &super::$name::ADAPTER),)*
            ("acp", Protocol::Acp, &super::acp::ADAPTER),
            ("lines", Protocol::Lines, &super::lines::ADAPTER),
        ];
    };
}
towline_proto::with_presets!(adapters);

/// The preset that speaks `protocol` and whose name `is_its`, or else the protocol's own adapter.
pub(crate) fn find(protocol: Protocol, is_its: impl Fn(&str) -> bool) -> &'static Adapter {
    let named =
        |fits: &dyn Fn(&str) -> bool| ALL.iter().find(|(name, its, _)| *its == protocol && fits(name));
    named(&is_its)
        .or_else(|| named(&|name| name == protocol.as_str()))
        .map_or(&super::lines::ADAPTER, |it| it.2)
}
