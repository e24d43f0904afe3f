//! The targets of the host's config, and whom each belongs to.

use towline_proto::alerts::Target;

use crate::prelude::*;
use crate::records::members;

pub(crate) struct NamedTarget {
    /// Its kind, with a number from the second of that kind on. Its queue goes by this, so what waits there is sent to
    /// a URL that has been put right, and the store holds nothing of any URL.
    pub(crate) name: String,
    pub(crate) target: Target,
    /// None if the config names nobody of the team. It then hears of nothing.
    pub(crate) member: Option<MemberId>,
}

pub(crate) fn all(cx: &Cx) -> Result<Vec<NamedTarget>> {
    let targets = &cx.host.config.notify;
    let named = |(at, target): (usize, &Target)| {
        let name = match targets[..at].iter().filter(|earlier| earlier.kind == target.kind).count() {
            0 => target.kind.to_string(),
            earlier => format!("{}-{}", target.kind, earlier + 1),
        };
        let member = match &target.member {
            Some(name) => members::named(cx, name)?.map(|member| member.id),
            None => Some(MemberId::first()),
        };
        Ok(NamedTarget { name, target: target.clone(), member })
    };
    targets.iter().enumerate().map(named).collect()
}
