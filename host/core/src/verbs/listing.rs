//! `ls` and `wait`.

use super::tasks::WHOLE_RUN;
use crate::auth::{Caller, access};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::prelude::*;
use crate::work::names;
use crate::workers::quotas;

/// A question is mail, which a run's viewers do not read.
pub(super) fn shown(cx: &Cx, caller: &Caller, task: &TaskRecord) -> Result<(TaskSummary, bool)> {
    let mut summary = task.summary(cx)?;
    let may_read = summary.state > TaskState::Failed && task.reviews.is_none()
        || access::has_role(caller, &RUNS.linked(cx.tx, &task.run)?, RunRole::Answer);
    summary.detail.take_if(|_| !may_read);
    Ok((summary, may_read))
}

impl Rule for Ls {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<LsReply> {
        let ranges = match self.all {
            true => Phase::ALL.map(|phase| TASKS_BY_PHASE.within(In(phase, Phase::ANYWHERE))).into(),
            false => vec![names::list_of(caller, Phase::Open)],
        };
        let wanted = self.search.as_ref().map(|text| text.to_lowercase());
        let page = Range::merged_page(
            &ranges,
            cx.tx,
            Paging::newest(&self.cursor, self.limit.unwrap_or(WHOLE_RUN))?,
            |id| {
                let task = TASKS.linked(cx.tx, &id)?;
                if !task.is_seen_by(cx, caller)?
                    || wanted.as_ref().map(|text| mentions(cx, &task, text)).transpose()? == Some(false)
                {
                    return Ok(None);
                }
                let mut summary = shown(cx, caller, &task)?.0;
                summary.detail = summary
                    .detail
                    .map(|text| one_line(text.trim_start().lines().next().unwrap_or_default(), 200));
                Ok(Some(summary))
            },
        )?;
        let (next_cursor, mut tasks) = (page.next_cursor(), page.items);
        tasks.reverse();
        tasks.sort_by_key(|task| task.state);
        Ok(LsReply { tasks, next_cursor, quotas: quotas::known(cx, caller)? })
    }
}

fn mentions(cx: &Cx, task: &TaskRecord, text: &str) -> Result<bool> {
    let mut texts = vec![task.name.clone(), task.label.clone(), SPECS.linked(cx.tx, &task.id)?];
    texts.extend(FEEDBACK.get(cx.tx, &task.id)?.into_iter().flatten().map(|it| it.text));
    let result = RESULTS.get(cx.tx, &task.id)?.and_then(|it| it.parse::<Value>().ok()).unwrap_or_default();
    texts.extend(["subject", "body"].iter().filter_map(|part| result[part].as_str()).map(String::from));
    Ok(texts.iter().any(|it| it.to_lowercase().contains(text)))
}

impl Flow for Wait {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        if self.tasks.len() > limits::DEPENDENCIES {
            return Err(Error::invalid(format!("wait takes up to {} tasks", limits::DEPENDENCIES)));
        }
        let mut ids = self
            .tasks
            .iter()
            .map(|text| Ok(names::find(cx, caller, text)?.id))
            .collect::<Result<Vec<_>>>()?;
        for task in if ids.is_empty() { names::listed(cx, caller, Phase::Open)? } else { Vec::new() } {
            let is_awaited =
                task.summary(cx)?.is_moving() || !task.needs(cx, task.worker(cx)?.as_ref())?.is_empty();
            ids.extend(is_awaited.then_some(task.id));
        }
        self.resume(cx, caller, &Progress::Tasks(ids), Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        const LONGEST: usize = 8000;
        let Progress::Tasks(ids) = progress else { return Err(progress.unfit()) };
        let (mut tasks, mut needs) = (Vec::new(), Vec::new());
        for id in ids {
            let task = names::find(cx, caller, id.as_str())?;
            let ((mut summary, may_read), worker) = (shown(cx, caller, &task)?, task.worker(cx)?);
            if summary.state == TaskState::NeedsYou && may_read && needs.len() < 8 {
                needs.extend(task.needs(cx, worker.as_ref())?.into_iter().take(1));
            }
            summary.detail = summary.detail.map(|text| clipped(&text, LONGEST.min(limits::BODY / ids.len())));
            tasks.push(summary);
        }
        let seen = Vec::from_iter(tasks.iter().map(|it| (it.state, &it.detail)));
        let cursor = digest(&[&json!([seen, Vec::from_iter(needs.iter().map(|it| &it.id))]).to_string()]);
        let has_news = match &self.cursor {
            Some(earlier) => *earlier != cursor,
            None => {
                tasks.iter().all(|it| !it.is_moving())
                    || tasks.iter().any(|it| it.state == TaskState::NeedsYou)
            }
        };
        if has_news || wakeup.is_timeout() {
            return Ok(Step::Done(WaitReply { tasks, needs, timed_out: !has_news, cursor }));
        }
        Ok(Step::watch(ANYTHING, self.timeout_ms.unwrap_or(Self::TIMEOUT_MS)).remembering(progress.clone()))
    }
}
