//! A thread is a run's tie to its issue. It follows each remark until a coordinator has had it.

use towline_proto::github::{GithubConfig, RepoConfig, RepoName};
use towline_proto::store::Direction;
use towline_proto::work::Order;

use super::state::{self, log};
use super::{posts, prompt};
use crate::mail::{Draft, leases, messages, recipients};
use crate::prelude::*;
use crate::records::machines::host;
use crate::records::{launches, orders, runs};
use crate::workers::launching::{self, Planned};

/// Starts that fail cost no revival, so this is what ends them.
const FAILED_STARTS: u32 = 10;
/// Remarks past this much go as mail.
const PROMPT_BYTES: usize = 128 * 1024;
/// How many earlier remarks a revived coordinator is shown, beside the first.
const RECALLED: usize = 10;

fn all(cx: &Cx, repo: &RepoName) -> Result<Vec<Thread>> {
    THREADS.listed(cx.tx, THREADS_BY_REPO.within(repo))
}

fn find_open(cx: &Cx, repo: &RepoName, fits: impl Fn(&Thread) -> bool) -> Result<Option<Thread>> {
    for thread in all(cx, repo)?.into_iter().filter(fits) {
        if thread.open_run(cx)?.is_some() {
            return Ok(Some(thread));
        }
    }
    Ok(None)
}

pub(crate) fn of_issue(cx: &Cx, repo: &RepoName, number: u64) -> Result<Option<Thread>> {
    find_open(cx, repo, |thread| thread.issue == number)
}

pub(crate) fn of_pull(cx: &Cx, repo: &RepoName, number: u64) -> Result<Option<Thread>> {
    find_open(cx, repo, |thread| thread.pulls().contains(&number))
}

pub(crate) fn pulls(cx: &Cx, repo: &RepoName) -> Result<Vec<u64>> {
    Ok(all(cx, repo)?.iter().flat_map(Thread::pulls).collect())
}

pub(crate) fn plan(cx: &mut Cx, repo: &RepoConfig) -> Result<Planned> {
    let host = host(cx)?;
    // Its path was written for the first host, wherever the role is now.
    let first = crate::records::machines::named(cx, "host")?
        .filter(|it| it.kind == MachineKind::Host && it.id != cx.host.setup.machine);
    let machine = repo.machine.as_deref().or(first.as_ref().map(|it| it.name.as_str()));
    launching::plan_for_host(cx, &host, machine, &repo.agent, &repo.path)
}

/// Makes the run, orders its coordinator and acknowledges the request.
pub(crate) fn open(cx: &mut Cx, repo: &RepoConfig, issue: &Issue, request: &Remark) -> Result<()> {
    let (planned, host) = (plan(cx, repo)?, host(cx)?);
    let objective = format!("{}#{}: {}", repo.name, issue.number, one_line(&issue.title, 256));
    let run = runs::record(cx, &host, &planned.actor, &objective)?;
    let mut thread = Thread {
        run: run.id.clone(),
        repo: repo.name.clone(),
        issue: issue.number,
        pull: None,
        earlier_pulls: Vec::new(),
        is_uncounted: false,
        chat: planned.actor.id.clone(),
        starting: None,
        lives: 0,
        failed_starts: 0,
        last_failure: None,
    };
    ISSUES.put(cx.tx, &run.id, issue);
    THREADS_BY_REPO.put(cx.tx, In(&repo.name, &run.id), &run.id);
    log(cx, EventKind::RunCreated, Some(&run.id), json!({"url": issue.url}))?;
    let seq = thread.record(cx, request)?;
    thread.start(cx, run, planned, &mut vec![seq])?;
    thread.save(cx);
    let body = format!("Towline has started work on this, as `{}`.", thread.run);
    posts::queue(cx, &thread, issue.number, thread.run.as_str(), &body).map(drop)
}

pub(crate) fn route_all(cx: &mut Cx, config: &GithubConfig, repo: &RepoConfig) -> Result<()> {
    for mut thread in all(cx, &repo.name)? {
        let Some(run) = thread.open_run(cx)? else {
            thread.close(cx)?;
            continue;
        };
        let before = thread.clone();
        thread.route(cx, run, config, repo)?;
        if thread != before {
            thread.save(cx);
        }
    }
    Ok(())
}

pub(crate) fn held(cx: &Cx, run: &RunId, seq: Seq) -> Result<Option<HeldComment>> {
    let Some(RemarkState::Held(reason)) = REMARK_STATES.get(cx.tx, In(run, seq))? else { return Ok(None) };
    let Remark { author, url, body, at, .. } = REMARKS.linked(cx.tx, In(run, seq))?;
    Ok(Some(HeldComment { run_id: run.clone(), author, url, body, reason, created_at: at }))
}

impl Thread {
    pub(crate) fn save(&self, cx: &mut Cx) {
        THREADS.put(cx.tx, &self.run, self);
    }

    fn open_run(&self, cx: &Cx) -> Result<Option<RunRecord>> {
        Ok(RUNS.get(cx.tx, &self.run)?.filter(|run| run.closed_at.is_none()))
    }

    /// Takes a remark in, for [`route_all`] to pass on.
    pub(super) fn add(&self, cx: &mut Cx, remark: &Remark) -> Result<()> {
        self.record(cx, remark).map(drop)
    }

    fn record(&self, cx: &mut Cx, remark: &Remark) -> Result<Seq> {
        let seq = cx.next_seq()?;
        REMARKS.put(cx.tx, In(&self.run, seq), remark);
        self.set_way(cx, seq, Some(RemarkState::New));
        let data = json!({"what": remark.kind, "author": remark.author, "url": remark.url});
        log(cx, EventKind::GithubReceived, Some(&self.run), data)?;
        Ok(seq)
    }

    fn remark(&self, cx: &Cx, seq: Seq) -> Result<Remark> {
        REMARKS.linked(cx.tx, In(&self.run, seq))
    }

    fn ways(&self, cx: &Cx) -> Result<Vec<(Seq, RemarkState)>> {
        REMARK_STATES.within(&self.run).after(cx.tx, None, Direction::Ascending, usize::MAX)
    }

    fn set_way(&self, cx: &mut Cx, seq: Seq, way: Option<RemarkState>) {
        match way {
            Some(RemarkState::Held(_)) => {
                PENDING.put(cx.tx, seq, &PendingItem::Comment(self.run.clone(), seq))
            }
            _ => PENDING.delete(cx.tx, seq),
        }
        match way {
            Some(way) => REMARK_STATES.put(cx.tx, In(&self.run, seq), &way),
            None => REMARK_STATES.delete(cx.tx, In(&self.run, seq)),
        }
    }

    fn route(&mut self, cx: &mut Cx, run: RunRecord, config: &GithubConfig, repo: &RepoConfig) -> Result<()> {
        let alive = state::has_coordinator(cx, &run)?;
        let mut due = self.due(cx, alive)?;
        if !alive && !due.is_empty() {
            let kinds = due.iter().map(|seq| Ok(self.remark(cx, *seq)?.kind)).collect::<Result<Vec<_>>>()?;
            let is_uncounted = kinds.iter().all(|kind| *kind == RemarkKind::Merge);
            let planned = match self.obstacle(cx, config, is_uncounted)? {
                Some(reason) => Err(reason),
                None => plan(cx, repo).map_err(|error| error.message),
            };
            match planned {
                Ok(planned) => {
                    let mut run = run.clone();
                    run.generation += 1;
                    leases::fence(cx, &Mailbox::Run(run.id.clone()))?;
                    let data = json!({"previous": run.coordinator_handle});
                    log(cx, EventKind::GithubRevived, Some(&run.id), data)?;
                    self.start(cx, run, planned, &mut due)?;
                    (self.lives, self.is_uncounted) = (self.lives - u32::from(is_uncounted), is_uncounted);
                }
                Err(reason) => return due.into_iter().try_for_each(|seq| self.hold(cx, seq, &reason)),
            }
        }
        for seq in due {
            let draft = Draft::notice(host(cx)?.origin(), MessageType::Escalation);
            let draft = prompt::as_mail(draft, &self.repo, &self.remark(cx, seq)?);
            let id = messages::post(cx, draft, recipients::run(&run))?.id().clone();
            self.set_way(cx, seq, Some(RemarkState::Mail(id)));
        }
        Ok(())
    }

    /// Forgets the ways that have arrived, and gives the remarks that have none or have lost theirs.
    fn due(&mut self, cx: &mut Cx, alive: bool) -> Result<Vec<Seq>> {
        let failed = self.settle_start(cx)?;
        let mut due = Vec::new();
        for (seq, way) in self.ways(cx)? {
            match way {
                RemarkState::New | RemarkState::Held(_) => due.push(seq),
                RemarkState::Prompt if failed => due.push(seq),
                RemarkState::Prompt if self.starting.is_some() => {}
                RemarkState::Prompt => self.set_way(cx, seq, None),
                RemarkState::Mail(id) => match unread(cx, &id)? {
                    None => self.set_way(cx, seq, None),
                    Some(_) if alive => {}
                    // It goes in the next prompt instead.
                    Some(slot) => {
                        slot.mark_read(cx);
                        slot.mark_delivered(cx)?;
                        due.push(seq);
                    }
                },
            }
        }
        Ok(due)
    }

    /// True if the latest start has just turned out to have failed.
    fn settle_start(&mut self, cx: &mut Cx) -> Result<bool> {
        let Some(id) = &self.starting else { return Ok(false) };
        let failure = match LAUNCHES.get(cx.tx, id)? {
            Some(launch) if launch.status != ProcessStatus::Starting => launch.failure,
            Some(launch) if MACHINES.get(cx.tx, &launch.machine)?.is_some() => return Ok(false),
            Some(_) => Some("its machine was removed".to_owned()),
            None => None,
        };
        self.starting = None;
        let Some(failure) = failure.map(|failure| one_line(&failure, 500)) else { return Ok(false) };
        (self.lives, self.failed_starts) =
            (self.lives.saturating_sub(u32::from(!self.is_uncounted)), self.failed_starts + 1);
        log(cx, EventKind::GithubStartFailed, Some(&self.run), json!({"error": failure}))?;
        self.last_failure = Some(failure);
        Ok(true)
    }

    /// Why no coordinator is to be revived now.
    fn obstacle(&self, cx: &Cx, config: &GithubConfig, is_uncounted: bool) -> Result<Option<String>> {
        for open in PENDING.whole().all(cx.tx)? {
            let PendingItem::Gate(id) = open else { continue };
            let gate = GATES.linked(cx.tx, id)?.gate;
            if gate.run_id == self.run && !TASKS.linked(cx.tx, &gate.task_id)?.is_settled() {
                return Ok(Some(format!("the run waits on a person, at {}", gate.id)));
            }
        }
        Ok(if self.lives > config.revivals && !is_uncounted {
            Some(format!("the run's budget of revivals ({}) is spent", config.revivals))
        } else if self.failed_starts >= FAILED_STARTS {
            let last = self.last_failure.as_deref().unwrap_or_default();
            Some(format!("{FAILED_STARTS} starts of a coordinator have failed; the last: {last}"))
        } else {
            None
        })
    }

    fn hold(&self, cx: &mut Cx, seq: Seq, reason: &str) -> Result<()> {
        let way = Some(RemarkState::Held(reason.to_owned()));
        if REMARK_STATES.get(cx.tx, In(&self.run, seq))? == way {
            return Ok(());
        }
        self.set_way(cx, seq, way);
        let url = self.remark(cx, seq)?.url;
        log(cx, EventKind::GithubHeld, Some(&self.run), json!({"url": url, "reason": reason}))
    }

    /// Orders a coordinator, and takes from `due` what fits in its prompt.
    fn start(
        &mut self,
        cx: &mut Cx,
        mut run: RunRecord,
        mut planned: Planned,
        due: &mut Vec<Seq>,
    ) -> Result<()> {
        let remarks = REMARKS.within(&run.id);
        let mut earlier = remarks.after(cx.tx, due.first().copied(), Direction::Descending, RECALLED)?;
        if earlier.len() == RECALLED {
            earlier.extend(remarks.after(cx.tx, None, Direction::Ascending, 1)?);
            earlier.dedup_by_key(|(seq, _)| *seq);
        }
        let earlier: Vec<_> = earlier.into_iter().rev().map(|(_, remark)| remark).collect();
        let (mut fresh, mut bytes) = (Vec::new(), 0);
        while !due.is_empty() && bytes < PROMPT_BYTES {
            let seq = due.remove(0);
            let remark = self.remark(cx, seq)?;
            bytes += remark.body.len() + remark.url.len();
            fresh.push(remark);
            self.set_way(cx, seq, Some(RemarkState::Prompt));
        }
        let state = (self.lives > 0).then(|| prompt::state(cx, self, &earlier)).transpose()?;
        let may_open = cx
            .host
            .config
            .github
            .as_ref()
            .and_then(|it| it.repo(&self.repo))
            .is_some_and(|it| it.pull_requests);
        let text = prompt::write(self, &ISSUES.linked(cx.tx, &run.id)?, state, &fresh, may_open);

        // A confined machine sees only the runs that were made on it.
        run.made_on = planned.actor.machine.clone();
        run.hand_to(cx, &mut planned.actor)?;
        self.chat = planned.actor.id.clone();
        let host = host(cx)?;
        let launch = planned.order(cx, &host, None)?;
        orders::give(cx, &run.made_on, Order::Turn { launch: launch.clone(), text, is_urgent: false })?;
        (self.starting, self.lives) = (Some(launch), self.lives + 1);
        Ok(())
    }

    /// Its run is over. Ends the chat that was started for it once that is idle, and forgets the thread.
    fn close(&self, cx: &mut Cx) -> Result<()> {
        for (seq, way) in self.ways(cx)? {
            let missed = match &way {
                RemarkState::Prompt => false,
                RemarkState::Mail(id) => unread(cx, id)?.is_some(),
                RemarkState::New | RemarkState::Held(_) => true,
            };
            if missed {
                let url = self.remark(cx, seq)?.url;
                log(cx, EventKind::GithubUnreadAtClose, Some(&self.run), json!({"url": url}))?;
            }
            self.set_way(cx, seq, None);
        }
        let chat = ACTORS.get(cx.tx, &self.chat)?;
        let has_other_work = |chat: &ActorRecord| {
            chat.dispatch.is_some() || chat.current_run.as_ref().is_some_and(|run| *run != self.run)
        };
        let chat = chat.filter(|chat| !has_other_work(chat));
        let launch = chat.map(|chat| launches::of(cx, &chat)).transpose()?.flatten();
        if let Some(mut launch) = launch.filter(|launch| !launch.has_ended()) {
            if !launch.is_idle() && MACHINES.get(cx.tx, &launch.machine)?.is_some() {
                return Ok(());
            }
            launch.stop(cx)?;
        }
        REMARKS.within(&self.run).clear(cx.tx)?;
        ISSUES.delete(cx.tx, &self.run);
        THREADS.delete(cx.tx, &self.run);
        THREADS_BY_REPO.delete(cx.tx, In(&self.repo, &self.run));
        Ok(())
    }
}

/// The slot of a message that nobody has taken in yet.
fn unread(cx: &Cx, id: &MessageId) -> Result<Option<Slot>> {
    let Some(record) = MESSAGES.get(cx.tx, id)? else { return Ok(None) };
    let slot = record.slot();
    Ok((record.view(cx)?.read == 0).then_some(slot))
}
