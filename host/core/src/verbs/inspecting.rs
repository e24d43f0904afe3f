//! `logs`, `diff`, `shell` and `cp`.

use towline_proto::files::{FileAnswer, FileQuery, Span, WorkerFile};
use towline_proto::transfer::{CHUNK, RepoFolder};
use towline_proto::work::{Answer, Program, Query};

use super::{picking, terminals, workers};
use crate::auth::{Caller, access, agents, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::{dispatches, events, machines};
use crate::transfer::{results, steps::unfit};
use crate::work::names;
use crate::workers::launching::{self, Wanted};
use crate::workers::placement::search::Place;
use crate::workers::workplace::{self, Workplace};

/// Short, since a chat lives on after its round, and so no output says that the round has ended.
const FOLLOW_MS: u64 = 1000;

/// None for the round that is under way.
fn round(cx: &Cx, task: &TaskRecord, number: u32) -> Result<Option<Round>> {
    let is_open = task.worker(cx)?.is_some_and(|it| it.report().is_none());
    match ROUNDS.get(cx.tx, In(&task.id, Seq(number.into())))? {
        None if !is_open || number != task.rounds + 1 => {
            let count = task.rounds + u32::from(is_open);
            Err(Error::invalid(format!(
                "{} has no round {number} on record; it has had {count}",
                task.name()
            )))
        }
        round => Ok(round),
    }
}

fn not_started(task: &TaskRecord) -> Error {
    Error::new(Code::DispatchNotFound, format!("{} has not started", task.name()))
        .next(format!("towline wait {}", task.name()))
}

fn as_read(call: &Logs, dispatch: DispatchId) -> WorkerRead {
    WorkerRead {
        dispatch,
        cursor: call.cursor.clone(),
        limit: call.limit,
        follow: call.follow,
        source: None,
        written: None,
    }
}

impl Flow for Logs {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let task = picking::pick_started(cx, caller, self.task.as_deref())?;
        let (all, round) =
            (dispatches::of_task(cx, &task.id)?, self.round.map(|it| round(cx, &task, it)).transpose()?);
        let place = all.iter().rposition(|it| {
            round.as_ref().and_then(Option::as_ref).is_none_or(|round| round.dispatch == it.id)
        });
        let (dispatch, later) =
            place.map(|at| (&all[at], &all[at + 1..])).ok_or_else(|| not_started(&task))?;
        let (mut call, mut until) = (as_read(self, dispatch.id.clone()), None);
        if round.is_some() {
            call.cursor.get_or_insert_with(|| dispatch.log_start.unwrap_or_default().to_string());
            until = later.iter().filter(|it| it.assignee == dispatch.assignee).find_map(|it| it.log_start);
        }
        Ok(workers::read(&call, cx, caller, FOLLOW_MS, until)?
            .remembering(Progress::Dispatch(dispatch.id.clone())))
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Progress::Dispatch(id) = progress else { return Err(progress.unfit()) };
        let dispatch = lookup::dispatch(cx, caller, id)?;
        let is_over = !dispatch.is_active()
            && (dispatch.successor(cx)?.is_some() || dispatch.process(cx)?.is_some_and(|it| it.is_idle()));
        let mut step = as_read(self, id.clone()).resume(
            cx,
            caller,
            &Progress::Launch(dispatch.launch.unwrap_or_default()),
            wakeup,
        )?;
        if let Step::Done(reply) = &mut step
            && self.follow
            && is_over
            && self.cursor.as_ref() == Some(&reply.cursor)
        {
            reply.status = ProcessStatus::Exited;
        }
        Ok(step)
    }
}

fn files(wakeup: Wakeup) -> Result<FileAnswer> {
    wakeup.answer(|it| if let Answer::Files { answer } = it { Some(answer) } else { None })
}

/// Which machine has what is to be compared, and where.
fn span(
    cx: &Cx,
    caller: &Caller,
    task: &TaskRecord,
    number: Option<u32>,
) -> Result<(MachineId, RepoFolder, Span)> {
    let worker = task.worker(cx)?.ok_or_else(|| not_started(task))?;
    if !results::may_have(cx, caller, &worker)? {
        return Err(results::refusal(caller, task.name()));
    }
    let commits = |machine, folder, base, commit| {
        Ok((machine, RepoFolder { folder, guarded: false }, Span::Commits { base, commit }))
    };
    let round = number.map(|number| round(cx, task, number)).transpose()?;
    let place = workplace::latest(cx, &task.id)?;
    match (round, task.landed().cloned(), worker.result(), place) {
        (Some(Some(Round { result: Some(it), .. })), ..) => {
            commits(it.machine, it.repo, it.round_base.or(it.base), it.commit)
        }
        (None, Some(Landed { on, from, commit, .. }), ..) => commits(on.machine, on.repo, Some(from), commit),
        (None, _, Some(it), _) if task.is_settled() => commits(it.machine, it.repo, it.base, it.commit),
        (None, .., Some(Workplace { dispatch: DispatchRecord { kept: Some(it), machine, .. }, .. })) => {
            commits(machine, it.repo, it.base, it.commit)
        }
        (Some(Some(_)), ..) => Err(Error::new(Code::RepoNotFound, "no commit was reported in that round")),
        (round, ..) => {
            let Workplace { dispatch, depot, .. } = workplace::present(cx, task)?;
            Ok((dispatch.machine, depot, Span::Folder { is_round: round.is_some() }))
        }
    }
}

impl Flow for Diff {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let task = picking::pick_started(cx, caller, self.task.as_deref())?;
        let (machine, depot, span) = span(cx, caller, &task, self.round)?;
        let most = if self.stat {
            0
        } else {
            self.max_bytes.unwrap_or(Self::USUAL_BYTES).clamp(1024, Self::MOST_BYTES)
        };
        let offset = parse_cursor(&self.cursor)?.unwrap_or_default();
        let query = FileQuery::Diff { depot, task: task.id.clone(), span, offset, most };
        Ok(Step::ask(machine, Query::Files { query }).remembering(Progress::Tasks(vec![task.id])))
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let (Progress::Tasks(ids), FileAnswer::Diff { base, commit, files, patch, has_more }) =
            (progress, files(wakeup)?)
        else {
            return Err(unfit());
        };
        let worker = TASKS.find(cx.tx, ids.first())?.map(|task| task.worker(cx)).transpose()?.flatten();
        let evidence = worker.and_then(|it| it.evidence).filter(|it| it.result() == Some(commit.as_str()));
        let lost =
            |files| Warning { code: "files_left_out".into(), message: format!("its result lacks {files}") };
        let end = parse_cursor(&self.cursor)?.unwrap_or_default().saturating_add(patch.len() as u64);
        let mut reply = DiffReply {
            base: base.to_string(),
            commit: commit.to_string(),
            files,
            patch: String::new(),
            patch_bytes: Vec::new(),
            next_cursor: has_more.then(|| end.to_string()),
            warnings: Vec::from_iter(evidence.and_then(|it| it.lost_work()).map(lost)),
        };
        reply.set_patch(patch);
        Ok(Step::Done(reply))
    }
}

/// The task's folder and its machine, for a caller who may run anything there.
fn entered(cx: &Cx, caller: &Caller, task: &TaskRecord) -> Result<(MachineRecord, Workplace)> {
    agents::require_unrestricted(cx, caller, "reach into another worker's folder")?;
    access::require_share(caller, &RUNS.linked(cx.tx, &task.run)?, RunRole::Coordinate)?;
    let place = workplace::present(cx, task)?;
    Ok((access::target(cx, caller, Some(&machines::name_of(cx, &place.dispatch.machine)?))?, place))
}

impl Flow for Shell {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let task = picking::pick_started(cx, caller, self.task.as_deref())?;
        let (machine, Workplace { depot, .. }) = entered(cx, caller, &task)?;
        let program = if self.command.is_empty() {
            Program::Shell(None)
        } else {
            Program::Command(self.command.clone())
        };
        let place = Place { machine, cwd: Some(depot.folder), chosen: None, new: None };
        let mut planned =
            launching::plan(cx, caller, Wanted { place, mode: Mode::Terminal, program, env: &[] })?;
        planned.actor.title = Some(format!("A shell for {}", task.id));
        (planned.launch.screen, planned.launch.piped) =
            (caller.context.screen, caller.context.screen.is_none());
        let launch = planned.order(cx, caller, None)?;
        terminals::started(cx, &launch, &Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        terminals::started(cx, progress.launch()?, &wakeup)
    }
}

impl Flow for Cp {
    const UNSTORED: Option<&str> = Some("chunk");

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        if matches!(wakeup, Wakeup::Answered(_)) {
            let chunk = if let FileAnswer::Chunk { chunk } = files(wakeup)? { Some(chunk) } else { None };
            let length = chunk.as_ref().or(self.chunk.as_ref()).map_or(0, |it| it.bytes.len() as u64);
            return Ok(Step::Done(CpReply { bytes: self.offset.saturating_add(length), chunk }));
        }
        let task = names::find(cx, caller, &self.task)?;
        let (machine, place) = entered(cx, caller, &task)?;
        limits::check("the path", &self.path, 4 * limits::SUBJECT)?;
        if self.offset == 0 {
            let data =
                json!({"taskId": task.id, "direction": if self.chunk.is_some() { "to" } else { "from" }});
            events::log(cx, caller, EventKind::FileCopied, Some(&task.run), data)?;
        }
        let file =
            WorkerFile { top: place.top().to_owned(), folder: place.depot.folder, path: self.path.clone() };
        let query = match self.chunk.clone() {
            Some(chunk) if chunk.bytes.len() > CHUNK => {
                return Err(Error::invalid(format!("a chunk has up to {CHUNK} bytes")));
            }
            Some(chunk) => FileQuery::Write { file, offset: self.offset, chunk },
            None => FileQuery::Read { file, offset: self.offset },
        };
        Ok(Step::ask(machine.id, Query::Files { query }))
    }
}
