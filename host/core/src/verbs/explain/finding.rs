//! Causes as they are found, with the commands that would lift them.

use crate::auth::{Caller, access};
use crate::prelude::*;

const MOST_REMEDIES: usize = 10;

#[derive(Default)]
pub(crate) struct Finding {
    pub(super) causes: Vec<Hindrance>,
    remedies: Vec<Remedy>,
    /// For what needs nobody. They are given only where no remedy is.
    pastimes: Vec<Remedy>,
}

impl Finding {
    /// A root cause that is no record.
    pub(super) fn reason(text: impl ToString) -> Self {
        let cause = Hindrance { text: text.to_string(), root: true, ..Hindrance::default() };
        Self { causes: vec![cause], ..Self::default() }
    }

    /// A record, which is a root cause until something is put behind it.
    pub(super) fn record(id: impl ToString, state: impl ToString, text: impl ToString) -> Self {
        let mut found = Self::reason(text);
        (found.causes[0].id, found.causes[0].state) = (Some(id.to_string()), Some(state.to_string()));
        found
    }

    pub(super) fn since(mut self, time: Time) -> Self {
        self.causes[0].since = Some(time);
        self
    }

    /// Its first cause only leads to others.
    pub(super) fn leading_on(mut self) -> Self {
        self.causes[0].root = false;
        self
    }

    pub(super) fn remedy(mut self, why: &str, line: impl std::fmt::Display) -> Self {
        self.remedies.push(Remedy::new(why, line));
        self
    }

    pub(super) fn meanwhile(mut self, why: &str, line: impl std::fmt::Display) -> Self {
        self.pastimes.push(Remedy::new(why, line));
        self
    }

    pub(super) fn needs_somebody(&self) -> bool {
        !self.remedies.is_empty()
    }

    pub(super) fn because(self, deeper: Self) -> Self {
        let mut found = if deeper.causes.is_empty() { self } else { self.leading_on() };
        found.add(1, deeper);
        found
    }

    pub(super) fn add(&mut self, depth: usize, other: Self) {
        self.causes.extend(other.causes.into_iter().map(|it| Hindrance { depth: it.depth + depth, ..it }));
        self.remedies.extend(other.remedies);
        self.pastimes.extend(other.pastimes);
    }

    /// Completes `reply`, whose summary is the first root cause unless it has one.
    pub(super) fn conclude(self, mut reply: ExplainReply) -> ExplainReply {
        if let Some(root) = self.causes.iter().find(|cause| cause.root).filter(|_| reply.summary.is_empty()) {
            reply.summary.clone_from(&root.text);
        }
        let offered = if self.needs_somebody() { self.remedies } else { self.pastimes };
        for remedy in offered {
            if reply.next.len() < MOST_REMEDIES && !reply.next.contains(&remedy) {
                reply.next.push(remedy);
            }
        }
        ExplainReply { causes: self.causes, ..reply }
    }
}

/// A machine that is not online. Why not is for those who may use it.
pub(crate) fn outage(cx: &Cx, caller: &Caller, id: &MachineId) -> Result<Option<Finding>> {
    let Some(machine) = MACHINES.get(cx.tx, id)? else {
        return Ok(Some(Finding::reason("its machine has been removed")));
    };
    let (name, (state, error)) = (&machine.name, machine.state(cx));
    if state == LinkState::Online {
        return Ok(None);
    }
    let in_reach = access::reaches(caller, &machine);
    let cause = match error.filter(|_| in_reach) {
        _ if machine.joined.is_some() => "; it dials in once any towline command has run there".into(),
        Some(error) => format!(": {}", one_line(&error, 200)),
        None => String::new(),
    };
    let found = Finding::record(name, state, format!("the machine is out of reach{cause}"));
    Ok(Some(match in_reach && machine.joined.is_none() {
        true => found.remedy(&format!("Reconnect {name}"), format!("machine connect {name}")),
        false => found,
    }))
}
