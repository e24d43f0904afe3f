//! Processes: ordering them, and what their machines say of them. Only evidence ends one.

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::records::{Activity, Liveness, Mode, ProcessStatus, TerminalState, WorkerState};
use towline_proto::work::{Assignment, Event, Exit, Launch, Order, Program, Variable};
use towline_proto::{Actor, Code, Error, LaunchId, MachineId, Result, SessionId, TerminalId, limits};

use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::dispatches::{self, DispatchRecord, End, Start};
use super::machines::MachineRecord;
use super::scope::{Cx, clipped};
use super::table::{In, Table};
use super::{access, events, links, orders, questions, reports};

const LAUNCHES: Table<LaunchRecord> = Table::new("launch");
/// Those that have not ended, by machine.
const OPEN: Table<LaunchId> = Table::new("launch-open");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LaunchRecord {
    pub(super) id: LaunchId,
    pub(super) actor: ActorId,
    pub(super) machine: MachineId,
    pub(super) mode: Mode,
    pub(super) status: ProcessStatus,
    pub(super) secret_hash: Option<String>,
    /// The relay's records that announced it. A relay that has lost them cannot vouch for it.
    outbox: Option<String>,
    pub(super) pid: Option<u32>,
    /// As its machine found them.
    pub(super) program: Option<String>,
    pub(super) cwd: Option<String>,
    activity: Activity,
    pub(super) stop_ordered: bool,
    pub(super) exit: Option<Exit>,
    /// Why it never ran.
    pub(super) failure: Option<String>,
}

impl LaunchRecord {
    pub(super) fn has_ended(&self) -> bool {
        self.status == ProcessStatus::Exited
    }

    pub(super) fn liveness(&self, cx: &Cx) -> Liveness {
        let outbox = cx.live.links.outbox(&self.machine);
        match self.status {
            ProcessStatus::Exited => Liveness::Exited,
            ProcessStatus::Running if outbox.is_some() && outbox == self.outbox.as_deref() => Liveness::Live,
            _ => Liveness::Unverifiable,
        }
    }

    pub(super) fn activity(&self, cx: &Cx) -> Activity {
        match self.liveness(cx) {
            Liveness::Live => self.activity,
            Liveness::Exited => Activity::Done,
            Liveness::Unverifiable => Activity::Unknown,
        }
    }

    fn save(&self, cx: &mut Cx) {
        LAUNCHES.put(cx.tx, &self.id, self);
        if self.has_ended() {
            OPEN.delete(cx.tx, In(&self.machine, &self.id));
            cx.changed(&self.machine);
        }
        cx.changed(&self.id);
    }

    /// Has its machine end it, now or when it is back. One that has ended may have left children.
    pub(super) fn stop(&mut self, cx: &mut Cx) -> Result<()> {
        if !self.stop_ordered && super::machines::get(cx, &self.machine)?.is_some() {
            self.stop_ordered = true;
            self.save(cx);
            orders::give(cx, &self.machine, Order::Stop { launch: self.id.clone() })?;
        }
        Ok(())
    }

    /// Whether a stop is worth waiting for.
    pub(super) fn is_stopping(&self, cx: &Cx) -> bool {
        !self.has_ended() && cx.live.links.to(&self.machine).is_some()
    }

    /// Deletes an ended launch, here and on its machine.
    pub(super) fn forget(&self, cx: &mut Cx) -> Result<()> {
        LAUNCHES.delete(cx.tx, &self.id);
        orders::give(cx, &self.machine, Order::Forget { launch: self.id.clone() }).map(drop)
    }
}

/// What a caller asks to have started.
pub(super) struct Wanted<'a> {
    pub(super) on: Option<&'a str>,
    pub(super) mode: Mode,
    pub(super) program: Program,
    pub(super) cwd: Option<&'a str>,
    /// Each as `NAME=value`.
    pub(super) env: &'a [String],
}

/// A new actor and its process, checked but not yet recorded.
pub(super) struct Planned {
    pub(super) actor: ActorRecord,
    pub(super) launch: Launch,
    /// The caller's own, on its own machine. Unlike `--env`, a launch can do without it.
    path: Option<String>,
}

pub(super) fn plan(cx: &mut Cx, caller: &Caller, wanted: Wanted) -> Result<Planned> {
    let machine = access::target(cx, caller, wanted.on)?;
    let words = match &wanted.program {
        Program::Command(words) if words.is_empty() => return Err(Error::invalid("give a command after --")),
        Program::Command(words) => words.concat(),
        Program::Shell(line) => line.clone().unwrap_or_default(),
        Program::Agent(_) => String::new(),
    };
    limits::check("the command", &words, limits::BODY)?;
    limits::check("the environment", &wanted.env.concat(), limits::BODY)?;
    limits::check("the folder", wanted.cwd.unwrap_or_default(), 4 * limits::SUBJECT)?;
    let env = wanted.env.iter().map(|pair| variable(pair)).collect::<Result<_>>()?;
    links::require(cx, &machine.id)?;

    let here = Some(&caller.context).filter(|_| machine.id == caller.machine.id);
    let cwd = match (wanted.cwd, here.and_then(|here| here.cwd.as_deref())) {
        (Some(cwd), Some(base)) if !is_rooted(cwd) => Some(format!("{base}/{cwd}")),
        (cwd, base) => cwd.or(base).map(String::from),
    };
    let actor = match wanted.mode {
        Mode::Chat => Actor::Chat(SessionId::mint(cx.random())),
        Mode::Terminal => Actor::Terminal(TerminalId::mint(cx.random())),
    };
    let launch = Launch {
        id: LaunchId::mint(cx.random()),
        actor: actor.clone(),
        mode: wanted.mode,
        program: wanted.program,
        cwd,
        env,
        env_is_whole: false,
        piped: false,
        screen: None,
        assignment: None,
        resumes: None,
        orca_compat: false,
    };
    let mut actor = ActorRecord::new(actor, &machine, cx.now);
    actor.made_from = caller.machine.id.clone();
    actor.depth = access::depth(cx, caller)?;
    actor.launch = Some(launch.id.clone());
    Ok(Planned { actor, launch, path: here.and_then(|here| here.path.clone()) })
}

/// The path is another machine's, so this one's idea of "absolute" does not apply.
fn is_rooted(path: &str) -> bool {
    path.starts_with(['/', '\\', '~']) || path.get(1..2) == Some(":")
}

fn variable(pair: &str) -> Result<Variable> {
    match pair.split_once('=') {
        Some((name, value)) if !name.is_empty() => {
            Ok(Variable { name: name.into(), value: Some(value.into()) })
        }
        _ => Err(Error::invalid("--env takes NAME=value")),
    }
}

impl Planned {
    /// Records the actor and orders its process.
    pub(super) fn order(
        self,
        cx: &mut Cx,
        caller: &Caller,
        assignment: Option<Assignment>,
    ) -> Result<LaunchId> {
        let Self { mut actor, mut launch, path } = self;
        actor.save(cx)?;
        let id = launch.id.clone();
        let record = LaunchRecord {
            id: id.clone(),
            actor: actor.id.clone(),
            machine: actor.machine.clone(),
            mode: launch.mode,
            status: ProcessStatus::Starting,
            secret_hash: None,
            outbox: None,
            pid: None,
            program: None,
            cwd: None,
            activity: Activity::Working,
            stop_ordered: false,
            exit: None,
            failure: None,
        };
        record.save(cx);
        OPEN.put(cx.tx, In(&actor.machine, &id), &id);

        let run = assignment.as_ref().map(|assignment| assignment.run.clone());
        launch.assignment = assignment;
        let mut stored = launch.clone();
        stored.env.iter_mut().for_each(|variable| variable.value = None);
        if path.is_some() {
            launch.env.insert(0, Variable { name: "PATH".into(), value: path });
        }
        let sent = Order::Start(Box::new(launch));
        if super::table::size(&sent) > limits::FRAME - limits::SUBJECT {
            let limit = limits::spelled(limits::FRAME);
            return Err(Error::invalid(format!(
                "the command, environment and brief are together over {limit}"
            )));
        }
        orders::give_as(cx, &actor.machine, Order::Start(Box::new(stored)), Some(sent))?;
        let data = json!({"address": actor.address(), "machine": actor.machine_name});
        events::log(cx, caller, "process_ordered", run.as_ref(), data)?;
        Ok(id)
    }
}

pub(super) fn get(cx: &Cx, id: &LaunchId) -> Result<Option<LaunchRecord>> {
    LAUNCHES.get(cx.tx, id)
}

pub(super) fn of(cx: &Cx, actor: &ActorRecord) -> Result<Option<LaunchRecord>> {
    Ok(actor.launch.as_ref().map(|id| get(cx, id)).transpose()?.flatten())
}

/// The process of a chat or terminal that is to be given input.
pub(super) fn running(cx: &Cx, actor: &ActorRecord) -> Result<LaunchRecord> {
    let launch = of(cx, actor)?.filter(|launch| !launch.has_ended() && !launch.stop_ordered);
    launch.ok_or_else(|| {
        Error::new(Code::TerminalNotRunning, format!("{} has no running process", actor.address()))
    })
}

pub(super) fn open_on(cx: &Cx, machine: &MachineId) -> Result<Vec<LaunchRecord>> {
    OPEN.within(machine).all(cx.tx)?.iter().map(|id| LAUNCHES.linked(cx.tx, id)).collect()
}

/// A removed machine will never say how its processes ended.
pub(super) fn forget_machine(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    OPEN.within(machine).clear(cx.tx)
}

/// An event from `machine`. It speaks only for its own launches, and may repeat itself.
pub(super) fn hear(cx: &mut Cx, machine: &MachineRecord, event: Event) -> Result<()> {
    let id = match &event {
        Event::Announced { launch, .. }
        | Event::Started { launch, .. }
        | Event::StartFailed { launch, .. }
        | Event::Activity { launch, .. }
        | Event::Exited { launch, .. } => launch,
        Event::Injected { dispatch } => {
            let dispatch = dispatches::get(cx, dispatch)?.filter(|dispatch| dispatch.machine == machine.id);
            return dispatch.map_or(Ok(()), |mut dispatch| dispatch.confirm(cx));
        }
        _ => return Ok(()),
    };
    let launch = get(cx, id)?.filter(|launch| launch.machine == machine.id && !launch.has_ended());
    let Some(mut launch) = launch else { return Ok(()) };
    match event {
        Event::Announced { secret_hash, .. } => {
            launch.secret_hash = Some(clipped(&secret_hash, 128));
            launch.outbox = cx.live.links.outbox(&machine.id).map(String::from);
        }
        Event::Started { pid, program, cwd, .. } if launch.status == ProcessStatus::Starting => {
            launch.status = ProcessStatus::Running;
            launch.pid = Some(pid);
            (launch.program, launch.cwd) = (Some(clipped(&program, 4096)), Some(clipped(&cwd, 4096)));
            if let Some(mut dispatch) = dispatch_of(cx, &launch)? {
                dispatch.confirm(cx)?;
            }
        }
        Event::Activity { activity, .. } => launch.activity = activity,
        Event::StartFailed { stage, error, .. } => {
            launch.failure = Some(clipped(&error, 4096));
            ended(cx, machine, &mut launch, Some(clipped(&stage, 40)), &[])?;
        }
        Event::Exited { exit, tail, .. } => {
            launch.exit = Some(exit);
            ended(cx, machine, &mut launch, None, &tail)?;
        }
        _ => return Ok(()),
    }
    launch.save(cx);
    Ok(())
}

fn dispatch_of(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    let dispatch = actors::get(cx, &launch.actor)?.map(|actor| dispatches::latest(cx, &actor)).transpose()?;
    Ok(dispatch.flatten().filter(|dispatch| dispatch.launch.as_ref() == Some(&launch.id)))
}

fn ended(
    cx: &mut Cx,
    machine: &MachineRecord,
    launch: &mut LaunchRecord,
    failed_stage: Option<String>,
    tail: &[String],
) -> Result<()> {
    launch.status = ProcessStatus::Exited;
    questions::withdraw(cx, &launch.actor)?;
    let dispatch = dispatch_of(cx, launch)?;
    let data = json!({"address": launch.actor, "exit": launch.exit, "failedStage": failed_stage});
    events::log(cx, machine, "process_ended", dispatch.as_ref().map(|dispatch| &dispatch.run), data)?;

    let Some(mut dispatch) = dispatch else { return Ok(()) };
    if dispatch.start == Start::Unconfirmed {
        dispatch.start = Start::Failed { stage: failed_stage.unwrap_or_else(|| "input".into()) };
    }
    if !dispatch.status.is_active() {
        if dispatch.state == WorkerState::StopUnknown {
            dispatch.state = WorkerState::Stopped;
        }
        if dispatch.terminal_state == TerminalState::ReleasePending {
            dispatch.terminal_state = TerminalState::Released;
        }
        return dispatch.save(cx);
    }
    match &launch.failure {
        Some(why) => {
            // Whoever waits on the start is told there; otherwise it takes mail.
            let unheard = cx.live.waits.watching(dispatch.id.to_string()).is_empty();
            let task = dispatch.end(cx, machine, End::NeverStarted(why.clone()))?;
            if unheard { reports::never_started(cx, machine, &dispatch, &task, why) } else { Ok(()) }
        }
        None => reports::exited(cx, machine, dispatch, launch, tail),
    }
}
