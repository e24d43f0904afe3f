//! `notify test`.

use std::time::Duration;

use towline_proto::alerts::Notification;

use crate::alerts::sending::{self, Senders};
use crate::alerts::targets;
use crate::auth::{Caller, access};
use crate::calls::{Awaiting, Flow, Next, Step, Wakeup};
use crate::prelude::*;

/// Longer than the host gives any target.
const PATIENCE: Duration = Duration::from_secs(60);
const UNANSWERED: &str = "it has not answered";

impl Flow for NotifyTest {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let mut tests =
            if let Progress::Testing(tests) = progress { tests.clone() } else { begin(cx, caller)? };
        for (id, target) in &mut tests {
            if let Some(error) = cx.memory_mut::<Senders>().tests.remove(id) {
                (target.ok, target.error) = (error.is_none(), error);
            }
        }
        let open = tests.iter().filter(|(_, target)| target.error.as_deref() == Some(UNANSWERED));
        let topics = Vec::from_iter(open.map(|(id, _)| id.clone()));
        if topics.is_empty() || wakeup.is_timeout() {
            return Ok(Step::Done(NotifyTestReply {
                targets: tests.into_iter().map(|(_, target)| target).collect(),
            }));
        }
        let awaiting = Awaiting::Change { topics, patience: PATIENCE, for_mail: false };
        Ok(Step::Later { progress: Progress::Testing(tests), awaiting })
    }
}

fn begin(cx: &mut Cx, caller: &Caller) -> Result<Vec<(String, TestedTarget)>> {
    access::require_person(caller, "test alerts")?;
    if let Some(error) = cx.host.config_error.clone().filter(|_| access::is_admin(caller)) {
        return Err(error);
    }
    let mut tests = Vec::new();
    for to in targets::all(cx)?.into_iter().filter(|target| sending::is_callers(caller, target)) {
        let (id, stranger) = (format!("alert_{:032x}", cx.random()), sending::stranger(&to));
        let (name, kind) = (to.name, to.target.kind);
        if stranger.is_none() {
            let (title, text) = (
                "A test from Towline".into(),
                format!("{} asked for it. Alerts reach you here.", caller.address),
            );
            let notification = Notification { id: id.clone(), title, text, alerts: Vec::new(), url: None };
            cx.output(Output::Notify { target: Box::new(to.target), notification });
        }
        tests.push((id, TestedTarget { name, kind, ok: false, error: stranger.or(Some(UNANSWERED.into())) }));
    }
    let none = || {
        Error::new(Code::InvalidConfig, "the host's config.toml has no [[notify]] target of yours")
            .next("Add one, such as: [[notify]] with kind = \"ntfy\" and the url of your topic")
    };
    (!tests.is_empty()).then_some(tests).ok_or_else(none)
}
