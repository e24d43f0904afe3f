//! Each stage of a landing: which commit must travel for it, what is then asked, and what follows from the answer.

use towline_proto::forge::ChecksState;
use towline_proto::landing::{LandingAnswer, LandingCheck, LandingQuery, Merge, Proposal};
use towline_proto::transfer::{Commit, RepoFolder};

use super::{dependencies, message, queue, repair};
use crate::auth::{access, lookup};
use crate::prelude::*;
use crate::records::machines;
use crate::scheduler::timers::Timers;
use crate::transfer::{repos, results, steps};
use crate::workers::recorded::Variables;
use crate::workers::{evidence, reviews, workplace};

pub(super) struct Question {
    pub(super) transfer: Option<TransferPlan>,
    pub(super) machine: MachineId,
    pub(super) query: LandingQuery,
}

/// None if the two are one repository.
fn transfer(
    from: (&MachineId, &str),
    to: (&MachineId, &str),
    label: &str,
    commit: &Commit,
) -> Option<TransferPlan> {
    let depot = RepoFolder { folder: to.1.to_owned(), guarded: false };
    let destination = Destination { machine: to.0.clone(), depot, new_checkout: None };
    let items = vec![TransferItem::commit(from.0, from.1, label, commit.clone())];
    (from != to).then(|| TransferPlan::new(destination, items, Purpose::Commits))
}

/// `is_repeat` is set unless it is known that this stage's question has never been put.
pub(super) fn question(cx: &Cx, landing: &Landing, is_repeat: bool) -> Result<Question> {
    let Landing { to, asker, options, .. } = landing;
    let environment = |machine: &MachineId| asker.environment.clone().filter(|_| *machine == asker.machine);
    let (branch, pull) = (landing.branch(), landing.pull.as_ref().map(|it| it.branch(&landing.task)));
    let at_home = |transfer, query| Ok(Question { transfer, machine: to.machine.clone(), query });
    match &landing.stage {
        LandingStage::Moving(MergeCommit { tip, commit, .. }) if landing.epoch == cx.host.restore_epoch => {
            return at_home(
                None,
                LandingQuery::Advance { branch, from: tip.clone(), to: commit.clone(), is_repeat },
            );
        }
        _ if landing.epoch != cx.host.restore_epoch => {
            return Err(Error::forbidden(
                "the host was restored, and the task may have landed since the backup",
            ));
        }
        LandingStage::Pushing(commit) => {
            return at_home(None, LandingQuery::Push { branch, commit: commit.clone() });
        }
        _ => {}
    }

    let (task, caller) = (TASKS.linked(cx.tx, &landing.task)?, asker.recall(cx)?);
    lookup::steered_run(cx, &caller, &task)?;
    queue::require_reach(cx, &caller, to)?;
    match (&landing.stage, pull.clone(), landing.pull.as_ref().and_then(|it| it.proposed.clone())) {
        (LandingStage::Publishing, Some(pull), Some(Proposal { from, commit, .. })) => {
            return at_home(None, LandingQuery::Publish { branch, head: pull.head, from, to: commit });
        }
        (LandingStage::Fetching(hold), Some(pull), _) => {
            return at_home(
                None,
                LandingQuery::Fetch {
                    branch,
                    pull: pull.into(),
                    with_base: hold.reason == HoldReason::Conflict,
                },
            );
        }
        _ => {}
    }
    let result = task
        .result(cx)?
        .ok_or_else(|| Error::new(Code::TaskNotStartable, "no report of it names a commit"))?;
    let (home, away) = ((&to.machine, to.repo.as_str()), (&result.machine, result.repo.as_str()));
    let places = workplace::all(cx, &task.id)?;
    let check = queue::check_of(cx, landing)?;
    let subfolder = places
        .last()
        .filter(|_| check.as_ref().is_some_and(|it| !it.is_default))
        .and_then(|it| it.subfolder());
    if landing.stage == LandingStage::Queued {
        let bases = ROUNDS.within(&task.id).all(cx.tx)?.into_iter().filter_map(|round| round.result?.base);
        let merge = Merge {
            branch,
            result: result.commit.clone(),
            base: result.base.clone(),
            message: match landing.pull.as_ref().filter(|it| it.pushed.is_some()) {
                Some(pull) => message::of_round(cx, &task, pull)?,
                None => message::of(cx, &task)?,
            },
            needs: dependencies::landed_apart(cx, &task, pull.is_some())?
                .into_iter()
                .map(|(_, it)| it)
                .collect(),
            pull,
            keep_commits: options.keep_commits.then(|| bases.collect()),
            check: check.map(|it| it.command),
            subfolder,
            accepted: options.accepted.clone(),
        };
        return at_home(transfer(away, home, task.name(), &result.commit), LandingQuery::Merge(merge.into()));
    }

    access::target(cx, &caller, Some(&machines::name_of(cx, &result.machine)?))?;
    let (transfer, query) = match (&landing.stage, check, places.last()) {
        (LandingStage::Checking(MergeCommit { attempt, commit, .. }), Some(verify), _) => {
            let own = repos::at(cx, &to.machine, &to.repo)?;
            let copies =
                own.map(|repo| repo.copies(attempt.clone(), &result.machine, false)).unwrap_or_default();
            let names = task.worker(cx)?.map(|it| it.requested.env).unwrap_or_default();
            let check = LandingCheck {
                task: task.id.clone(),
                attempt: attempt.clone(),
                repo: result.repo.clone(),
                commit: commit.clone(),
                subfolder,
                setup: repos::at(cx, &result.machine, &result.repo)?.and_then(|repo| repo.setup),
                verify,
                is_restricted: places.iter().any(|it| it.depot.guarded),
                environment: environment(&result.machine),
                variables: cx.memory::<Variables>().require(&task, &names)?,
                copies: copies.0,
            };
            let plan = transfer(home, away, &to.branch, commit)
                .map(|plan| TransferPlan { copies: copies.1, ..plan });
            (plan, LandingQuery::Check(check.into()))
        }
        (LandingStage::Updating(_, tip, base), _, Some(place)) => {
            let update = LandingQuery::Update {
                depot: place.depot.clone(),
                task: task.id.clone(),
                tip: tip.clone(),
                base: base.clone(),
            };
            (transfer(home, away, &to.branch, tip), update)
        }
        _ => return Err(Error::new(Code::InvalidTransition, "its settings changed while it was landing")),
    };
    Ok(Question { transfer, machine: result.machine.clone(), query })
}

/// Takes the answer to the question of the landing's present stage.
pub(super) fn hear(
    cx: &mut Cx,
    mut landing: Landing,
    asked: &LandingQuery,
    answer: Result<LandingAnswer>,
) -> Result<()> {
    use {HoldReason as Why, LandingAnswer as A, LandingStage as S};
    let (branch, listed) = (landing.to.branch.clone(), |files: &[String]| results::paths(files).join(", "));
    let next = match (landing.stage.clone(), answer) {
        (S::Pushing(_), answer) => {
            return queue::pushed(cx, landing, answer.err().map(|it| one_line(&it.message, 2000)));
        }
        (S::Queued, Ok(A::Merged { tip, commit })) if tip == commit => {
            return queue::landed(cx, landing, tip, commit, None);
        }
        (S::Queued, Ok(A::Proposed { proposal })) if let LandingQuery::Merge(merge) = asked => {
            let Proposal { commit, result, base: tip, .. } = Proposal::clone(&proposal);
            let (is_there, pull) = (proposal.from.as_ref() == Some(&commit), landing.pull_mut());
            pull.proposed = Some(*proposal);
            match pull.round.take_if(|_| is_there) {
                Some((_, hold)) => Err(repair::unchanged(hold)),
                None if is_there => Ok(published(cx, &mut landing)),
                None if merge.check.is_none() => Ok(S::Publishing),
                None => Ok(S::Checking(MergeCommit {
                    attempt: format!("{:032x}", cx.random()),
                    result,
                    tip,
                    commit,
                })),
            }
        }
        (S::Queued, Ok(A::Diverged { tip, base, files })) => {
            let message = format!(
                "It conflicts with what others have pushed to its pull request, in {}",
                listed(&files)
            );
            return repair::begin(cx, landing, Hold::new(Why::Conflict, message), tip, Some(base));
        }
        (S::Fetching(hold), Ok(A::Diverged { tip, base, .. })) => Ok(S::Updating(hold, tip, Some(base))),
        (S::Fetching(hold), Ok(A::Conflict { tip, .. })) => Ok(S::Updating(hold, tip, None)),
        (S::Publishing, Ok(A::Done)) => Ok(published(cx, &mut landing)),
        (S::Checking(_), Ok(A::Checked { run })) if run.passed && landing.pull.is_some() => Ok(S::Publishing),
        (S::Queued, Ok(A::Merged { tip, commit })) if let LandingQuery::Merge(merge) = asked => {
            let merged = MergeCommit {
                attempt: format!("{:032x}", cx.random()),
                result: merge.result.clone(),
                tip,
                commit,
            };
            Ok(if merge.check.is_some() { S::Checking(merged) } else { S::Moving(merged) })
        }
        (S::Queued, Ok(A::Conflict { tip, files })) => {
            let hold = Hold::new(Why::Conflict, format!("It conflicts with {branch} in {}", listed(&files)));
            return repair::begin(cx, landing, hold, tip, None);
        }
        (S::Queued, Ok(A::Lacks { commit })) => {
            let (task, is_pull) = (TASKS.linked(cx.tx, &landing.task)?, landing.pull.is_some());
            let dep =
                dependencies::landed_apart(cx, &task, is_pull)?.into_iter().find(|(_, it)| *it == commit);
            let (whose, step) = if is_pull { ("the remote's", "Push") } else { ("your", "Pull") };
            let message = format!(
                "It builds on {}, which {whose} {branch} does not have as {commit:.8}\n{step} that first. If it is there as \
                 another commit: towline task-update --id {} --deps []",
                dep.as_ref().map_or("a task", |(dep, _)| dep.name()),
                task.id
            );
            Err(Hold::new(Why::Dependency, message))
        }
        (S::Queued, Ok(A::ScriptsChanged { files })) => Err(Hold::new(
            Why::CheckChanged,
            format!(
                "Its worker changed {}, which a check or git runs\nRead its diff, and then land it by name",
                listed(&files)
            ),
        )),
        (S::Queued | S::Moving(_), Ok(A::Blocked { checkout, files })) => Err(Hold::new(
            Why::LocalChanges,
            format!(
                "Your local changes are in the way: {}\nCommit, stash or move them in {}",
                listed(&files),
                one_line(&checkout, 1000)
            ),
        )),
        (S::Checking(merged), Ok(A::Checked { run })) if run.passed => Ok(S::Moving(merged)),
        (S::Checking(merged), Ok(A::Checked { run })) => {
            let message = format!("Merged with {branch}, {}", evidence::bounded_run(run).account());
            return repair::begin(cx, landing, Hold::new(Why::CheckFailed, message), merged.tip, None);
        }
        (S::Moving(merged), Ok(A::Done)) => {
            return queue::landed(cx, landing, merged.tip, merged.commit, None);
        }
        (S::Moving(_) | S::Publishing, Ok(A::Moved)) => Ok(S::Queued),
        (S::Updating(hold, _, base), Ok(A::Updated { conflicts })) => {
            return repair::send_back(cx, landing, hold, base.is_some(), &results::paths(&conflicts));
        }
        (_, answer) => return fail(cx, landing, answer.err().unwrap_or_else(steps::unfit)),
    };
    match next {
        // Its repository may have been given a reviewer meanwhile.
        Ok(S::Moving(_) | S::Publishing)
            if reviews::unapproved(cx, &TASKS.linked(cx.tx, &landing.task)?)?.is_some() =>
        {
            landing.enter(cx, S::Waiting)
        }
        Ok(stage) => landing.enter(cx, stage),
        Err(hold) => queue::hold(cx, landing, hold)?,
    }
    Ok(())
}

/// The pull request's branch has the proposal. Gives the next stage.
fn published(cx: &mut Cx, landing: &mut Landing) -> LandingStage {
    let pull = landing.pull_mut();
    (pull.pushed, pull.round) = (pull.proposed.take(), None);
    if let Some(Proposal { from, .. }) = pull.pushed.clone().filter(|it| it.from.as_ref() != Some(&it.commit))
    {
        pull.replaced.extend(from);
        (pull.pushed_at, pull.checks) = (cx.now, ChecksState::Pending);
    }
    cx.host.memory.get_mut::<Timers>().pulls = Some(cx.now);
    LandingStage::Opening
}

/// A step could not be taken.
pub(super) fn fail(cx: &mut Cx, landing: Landing, error: Error) -> Result<()> {
    let advice = error.data.next_steps.iter().take(3).map(|step| format!("\n{}", one_line(step, 500)));
    let why = clipped(&error.message, 2000) + &String::from_iter(advice);
    let hold = match landing.stage.clone() {
        LandingStage::Pushing(_) => return queue::pushed(cx, landing, Some(why)),
        LandingStage::Fetching(hold) | LandingStage::Updating(hold, ..) => repair::unsent(hold, &why),
        _ if error.code == Code::TaskNotStartable => Hold::new(HoldReason::NotDone, why),
        _ => Hold::new(HoldReason::Error, why),
    };
    queue::hold(cx, landing, hold)
}
