//! `task-show`.

use serde::de::DeserializeOwned;

use super::{listing, picking, tasks};
use crate::auth::{Caller, access};
use crate::calls::Rule;
use crate::prelude::*;
use crate::records::accounts;
use crate::transfer::results;
use crate::workers::{reviews, workplace};

/// Of attempts, of rounds and of escalations. With [`LONGEST`], all of them fit in a frame.
const MOST: usize = 50;
const LONGEST: usize = 8000;

/// The latest, oldest first, and whether there are more.
fn latest<T>(cx: &Cx, range: Range<T>) -> Result<(Vec<T>, bool)>
where
    T: serde::Serialize + DeserializeOwned + Clone + 'static,
{
    let mut page = range.page(cx.tx, Paging::newest(&None, MOST as u32)?, |it| Ok(Some(it)))?;
    page.items.reverse();
    Ok((page.items, page.more))
}

impl Rule for TaskShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskShowReply> {
        let task = picking::pick(cx, caller, self.task.as_deref(), "is open", |_| Ok(true))?;
        let run = RUNS.linked(cx.tx, &task.run)?;
        let reads_mail = access::has_role(caller, &run, RunRole::Answer);
        let (dispatches, more_attempts) = latest(cx, DISPATCHES_BY_TASK.within(&task.id))?;
        let (escalations, more_escalations) = latest(cx, ESCALATIONS.within(&task.id))?;
        let first = (task.rounds + 1).saturating_sub(MOST as u32).max(1);
        let mut rounds = Vec::new();
        for number in first..=task.rounds {
            rounds.extend(ROUNDS.get(cx.tx, In(&task.id, Seq(number.into())))?.map(|it| (number, it)));
        }
        let history = History {
            feedback: FEEDBACK.get(cx.tx, &task.id)?.filter(|_| reads_mail).unwrap_or_default(),
            verdict: reviews::of(cx, &task.id)?.latest,
            reads_mail,
            rounds,
            escalations,
        };
        let attempts = dispatches.iter().map(|id| history.attempt(cx, DISPATCHES.linked(cx.tx, id)?));

        let worker = task.worker(cx)?;
        let is_in_git = task.landed().is_some()
            || worker.as_ref().is_some_and(|it| it.result().is_some())
            || workplace::latest(cx, &task.id)?.is_some_and(|it| it.worktree.is_some() && !it.is_removed);
        let origin = ORIGINS.get(cx.tx, &task.id)?.filter(|it| it.machine == caller.machine.id);
        Ok(TaskShowReply {
            task: tasks::view(cx, &task)?,
            summary: listing::shown(cx, caller, &task)?.0,
            usage: accounts::of_task(cx, &task.id)?.spent.usage,
            rounds: task.rounds,
            attempts: attempts.collect::<Result<_>>()?,
            has_earlier: more_attempts || more_escalations || first > 1,
            repo: origin.map(|it| it.repo),
            can_steer: access::may_steer(caller, &run, RunRole::Coordinate) && run.closed_at.is_none(),
            has_diff: is_in_git
                && worker.map(|it| results::may_have(cx, caller, &it)).transpose()? == Some(true),
        })
    }
}

struct History {
    rounds: Vec<(u32, Round)>,
    escalations: Vec<(DispatchId, MessageId)>,
    feedback: Vec<Feedback>,
    /// The task's latest.
    verdict: Option<VerdictRecord>,
    reads_mail: bool,
}

impl History {
    fn attempt(&self, cx: &Cx, dispatch: DispatchRecord) -> Result<Attempt> {
        let own = Vec::from_iter(self.rounds.iter().filter(|(_, round)| round.dispatch == dispatch.id));
        let rounds = own.iter().enumerate().map(|(place, (number, round))| {
            self.round(cx, *number, round, (place + 1 == own.len()).then_some(&dispatch))
        });
        let mut escalations = Vec::new();
        for (_, id) in self.escalations.iter().filter(|(its, _)| *its == dispatch.id && self.reads_mail) {
            escalations.extend(MESSAGES.get(cx.tx, id)?.map(|MessageRecord { message, .. }| Escalation {
                subject: message.subject,
                body: clipped(&message.body, LONGEST),
                at: message.created_at,
            }));
        }
        Ok(Attempt {
            worker: dispatch.worker(cx)?,
            failure: dispatch
                .last_failure()
                .filter(|_| dispatch.report().is_none())
                .map(|it| clipped(it, LONGEST)),
            rounds: rounds.collect::<Result<_>>()?,
            escalations,
        })
    }

    /// `ended` is the dispatch, if this was its last round. That knows of a report whose round does not.
    fn round(
        &self,
        cx: &Cx,
        number: u32,
        round: &Round,
        ended: Option<&DispatchRecord>,
    ) -> Result<ReportedRound> {
        let id = round.report.as_ref().or(ended.and_then(|it| Some(it.report()?.1)));
        let message = MESSAGES.find(cx.tx, id)?.map(|it| it.message);
        let payload: Value =
            message.as_ref().and_then(|it| it.payload.as_ref()?.parse().ok()).unwrap_or_default();
        let text = |it: &Value| it.as_str().map(|it| clipped(it, 300));
        let report =
            message.zip(serde_json::from_value(payload["outcome"].clone()).ok()).map(|(it, outcome)| {
                RoundReport {
                    outcome,
                    subject: it.subject,
                    body: clipped(&it.body, 2 * LONGEST),
                    files_modified: payload["filesModified"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .take(100)
                        .filter_map(text)
                        .collect(),
                    report_path: text(&payload["reportPath"]),
                    at: it.created_at,
                }
            });
        let commit = round.result.as_ref().map(|it| &it.commit);
        let verdict =
            round.verdict.as_ref().or(self.verdict.as_ref().filter(|it| Some(&it.commit) == commit));
        let requests = self.feedback.iter().filter(|it| it.round == number).take(5);
        Ok(ReportedRound {
            number,
            requests: requests.map(|it| clipped(&it.text, LONGEST)).collect(),
            report,
            commit: commit.map(ToString::to_string),
            evidence: serde_json::from_value(payload["evidence"].clone())
                .ok()
                .or_else(|| ended?.evidence.clone()),
            review: verdict.map(|it| RoundReview {
                verdict: it.verdict,
                by: it.by.clone(),
                text: if self.reads_mail { clipped(&it.text, LONGEST) } else { String::new() },
            }),
        })
    }
}
