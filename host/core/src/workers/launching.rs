//! Ordering processes: new ones for a caller, and a chat's next one.

use towline_proto::work::{Assignment, Launch, Order, Program, Variable};
use towline_proto::{SessionId, TerminalId};

use super::placement::search::Place;
use super::{budgets, environments};
use crate::auth::{Caller, access, agents};
use crate::mail::{loops, turns};
use crate::prelude::*;
use crate::records::{Cause, dispatches, events, launches, links, machines, moves, orders};
use crate::transfer::{bases, worktrees};

/// What a caller asks to have started.
pub(crate) struct Wanted<'a> {
    pub(crate) place: Place,
    pub(crate) mode: Mode,
    pub(crate) program: Program,
    /// Each as `NAME=value`.
    pub(crate) env: &'a [String],
}

/// A new actor and its process, checked but not yet recorded.
pub(crate) struct Planned {
    pub(crate) actor: ActorRecord,
    pub(crate) launch: Launch,
    /// The caller's own, from a relay of version 1. Unlike `--env`, a launch can do without it.
    path: Option<String>,
    new_worktree: Option<LaunchWorktree>,
    transfer: Option<TransferPlan>,
}

/// Whether the caller may start this anywhere. Gives its variables.
pub(crate) fn admit(cx: &Cx, caller: &Caller, program: &Program, env: &[String]) -> Result<Vec<Variable>> {
    if !matches!(program, Program::Agent(_)) || !env.is_empty() {
        agents::require_unrestricted(cx, caller, "give a command or --env")?;
    }
    let words = match program {
        Program::Command(words) if words.is_empty() => {
            return Err(Error::invalid("give --agent, or a command after --"));
        }
        Program::Command(words) => words.concat(),
        Program::Shell(line) => line.clone().unwrap_or_default(),
        Program::Agent(_) => String::new(),
    };
    limits::check("the command", &words, limits::BODY)?;
    limits::check("the environment", &env.concat(), limits::BODY)?;
    env.iter().map(|pair| variable(pair)).collect()
}

pub(crate) fn plan(cx: &mut Cx, caller: &Caller, wanted: Wanted) -> Result<Planned> {
    let Place { machine, cwd, new, chosen } = wanted.place;
    let env = admit(cx, caller, &wanted.program, wanted.env)?;
    let agent = match &wanted.program {
        Program::Agent(agent) => Some(*agent.clone()),
        _ => None,
    };
    links::require(cx, &machine.id)?;
    chosen.map_or(Ok(()), |checkout| worktrees::remember(cx, &machine.id, &checkout))?;

    let is_shared = environments::is_shared(cx, caller, &machine.id)?;
    let (path, environment) =
        (caller.context.path.clone().filter(|_| is_shared), environments::given(cx, caller, &machine.id)?);
    if environment.is_none() {
        environments::decline(cx, caller)?;
    }
    if agent.is_some() && cwd.is_none() {
        let message = format!("an agent needs a folder to work in on {}", machine.name);
        return Err(Error::new(Code::RepoNotFound, message)
            .next(format!("Add its checkout of your repository: towline repo add PATH --on {}", machine.name))
            .next("Or name a folder with --cwd"));
    }
    let actor = match wanted.mode {
        Mode::Chat => Actor::Chat(SessionId::mint(cx.random())),
        Mode::Terminal => Actor::Terminal(TerminalId::mint(cx.random())),
    };
    let id = LaunchId::mint(cx.random());
    let (worktree, new_worktree, transfer) =
        new.map(|new| (Some(new.worktree), Some(new.new_worktree), new.transfer)).unwrap_or_default();
    // A command cannot be asked to resolve them.
    let transfer = transfer.map(|transfer| TransferPlan { keeps_conflicts: agent.is_some(), ..transfer });
    let launch = Launch {
        cwd,
        env,
        worktree,
        environment,
        ..bare(cx, id, actor.clone(), wanted.mode, wanted.program)
    };
    let mut actor = ActorRecord::new(actor, &machine, cx.now);
    actor.made_from = caller.machine.id.clone();
    actor.depth = access::depth(cx, caller)?;
    actor.launch = Some(launch.id.clone());
    actor.agent = agent;
    Ok(Planned { actor, launch, path, new_worktree, transfer })
}

/// A chat that the host itself wants. Its order waits if its machine is away.
pub(crate) fn plan_for_host(
    cx: &mut Cx,
    host: &MachineRecord,
    on: Option<&str>,
    agent: &str,
    cwd: &str,
) -> Result<Planned> {
    let on = on.unwrap_or(host.name.as_str());
    let machine = machines::named(cx, on)?.filter(|machine| !machine.adding);
    let machine =
        machine.ok_or_else(|| Error::new(Code::MachineNotFound, format!("no machine is named {on:?}")))?;
    let agent = agents::as_configured(cx, agent)?;
    let (chat, id) = (Actor::Chat(SessionId::mint(cx.random())), LaunchId::mint(cx.random()));
    let mut actor = ActorRecord::new(chat.clone(), &machine, cx.now);
    (actor.made_from, actor.launch, actor.agent) = (host.id.clone(), Some(id.clone()), Some(agent.clone()));
    if !access::may_resume(cx, &actor)? {
        return Err(Error::forbidden(format!("{on} takes no work from the host's machine")));
    }
    let launch = bare(cx, id, chat, Mode::Chat, Program::Agent(Box::new(agent)));
    Ok(Planned {
        actor,
        launch: Launch { cwd: Some(cwd.to_owned()), ..launch },
        path: None,
        new_worktree: None,
        transfer: None,
    })
}

pub(super) fn bare(cx: &Cx, id: LaunchId, actor: Actor, mode: Mode, program: Program) -> Launch {
    Launch {
        id,
        actor,
        mode,
        program,
        cwd: None,
        env: Vec::new(),
        env_is_whole: false,
        piped: false,
        screen: None,
        assignment: None,
        resumes: None,
        orca_compat: cx.host.config.orca_compat,
        worktree: None,
        environment: None,
        budget: None,
        takes_over: None,
        reviews: None,
        moved: false,
    }
}

/// What `--agent` or a command after `--` asks for. Exactly one must be given.
pub(crate) fn program(cx: &Cx, caller: &Caller, flags: AgentFlags, command: &[String]) -> Result<Program> {
    match agents::requested(cx, caller, flags)? {
        Some(_) if !command.is_empty() => Err(Error::invalid("give --agent or a command after --, not both")),
        Some(agent) => Ok(Program::Agent(Box::new(agent))),
        None => Ok(Program::Command(command.to_vec())),
    }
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
    pub(crate) fn order<'a>(
        self,
        cx: &mut Cx,
        cause: impl Into<Cause<'a>>,
        mut assignment: Option<Assignment>,
    ) -> Result<LaunchId> {
        let Self { mut actor, mut launch, path, new_worktree, transfer } = self;
        if actor.actor.kind() == ActorKind::Chat {
            actor.variables = launch.env.iter().map(|variable| variable.name.clone()).collect();
        }
        actor.save(cx)?;
        let id = launch.id.clone();
        LaunchRecord::begin(cx, &actor, &launch, new_worktree);
        if actor.actor.kind() == ActorKind::Chat {
            CHAT_PROGRAMS.put(cx.tx, &actor.id, &(launch.program.clone(), launch.cwd.clone()));
        }
        if let Some((assignment, transfer)) = assignment.as_mut().zip(transfer) {
            bases::fetch_for(cx, &id, assignment, transfer)?;
        }
        let run = assignment.as_ref().map(|assignment| assignment.run.clone());
        launch.assignment = assignment;
        give_start(cx, &actor.machine, launch, path)?;
        let data = json!({"address": actor.address(), "machine": actor.machine_name});
        events::log(cx, cause, EventKind::ProcessOrdered, run.as_ref(), data)?;
        Ok(id)
    }
}

/// The values of its variables are sent, and not stored.
pub(super) fn give_start(
    cx: &mut Cx,
    machine: &MachineId,
    mut launch: Launch,
    path: Option<String>,
) -> Result<()> {
    let mut stored = launch.clone();
    stored.env.iter_mut().for_each(|variable| variable.value = None);
    if path.is_some() {
        launch.env.insert(0, Variable { name: "PATH".into(), value: path });
    }
    let sent = Order::Start(Box::new(launch));
    if size(&sent) > limits::FRAME - limits::SUBJECT {
        let limit = limits::spelled(limits::FRAME);
        return Err(Error::invalid(format!("the command, environment and brief are together over {limit}")));
    }
    orders::give_as(cx, machine, Order::Start(Box::new(stored)), Some(sent)).map(drop)
}

/// Starts a chat whose process has ended again, under the same address. `id` is for a launch that
/// somebody already waits on.
pub(crate) fn resume(
    cx: &mut Cx,
    actor: &mut ActorRecord,
    mode: Mode,
    id: Option<LaunchId>,
) -> Result<LaunchId> {
    let launch = next_launch(cx, actor, mode, id)?;
    let id = launch.id.clone();
    orders::give(cx, &actor.machine, Order::Start(Box::new(launch))).map(|_| id)
}

/// As [`resume`], with what the chat's machine has deleted if the chat was released.
pub(crate) fn resume_for(
    cx: &mut Cx,
    caller: &Caller,
    actor: &mut ActorRecord,
    cwd: &str,
    env: &[String],
) -> Result<()> {
    let environment = environments::given(cx, caller, &actor.machine)?;
    let stored =
        Launch { cwd: Some(cwd.to_owned()), environment, ..next_launch(cx, actor, Mode::Chat, None)? };
    let sent =
        Launch { env: env.iter().map(|pair| variable(pair)).collect::<Result<_>>()?, ..stored.clone() };
    orders::give_as(cx, &actor.machine, Order::Start(stored.into()), Some(Order::Start(sent.into())))
        .map(drop)
}

fn next_launch(cx: &mut Cx, actor: &mut ActorRecord, mode: Mode, id: Option<LaunchId>) -> Result<Launch> {
    if moves::is_moving(cx, actor)? {
        let message = format!("{} is being moved to another machine", actor.address());
        return Err(Error::new(Code::ActorBusy, message).next("Send it mail, which follows it"));
    }
    let id = id.unwrap_or_else(|| LaunchId::mint(cx.random()));
    let earlier = launches::of(cx, actor)?;
    let (mut program, cwd) = CHAT_PROGRAMS.linked(cx.tx, &actor.id)?;
    if let Program::Agent(agent) = &mut program {
        agent.conversation = actor.conversation.clone();
    }
    let cwd = earlier.as_ref().and_then(|earlier| earlier.cwd.clone()).or(cwd);
    let resumes = actor.launch.replace(id.clone());
    actor.earlier_usage = actor.usage(earlier.as_ref());
    actor.save(cx)?;
    let mut budget = None;
    if let Some(mut dispatch) = dispatches::latest(cx, actor)?.filter(|dispatch| dispatch.launch == resumes) {
        dispatch.launch = Some(id.clone());
        dispatch.save(cx)?;
        budget = budgets::at_start(cx, &dispatch, actor)?;
    }
    // Its machine has their values, unless it has been told to delete them.
    let env = actor.variables.iter().map(|name| Variable { name: name.clone(), value: None }).collect();
    let launch = Launch { cwd, resumes, env, budget, ..bare(cx, id, actor.actor.clone(), mode, program) };
    LaunchRecord::begin(cx, actor, &launch, None);
    Ok(launch)
}

/// The process of a chat or terminal that is to be given input. A chat that has ended is resumed.
pub(crate) fn for_input(cx: &mut Cx, actor: &mut ActorRecord) -> Result<LaunchRecord> {
    let ended = launches::of(cx, actor)?.is_some_and(|launch| launch.has_ended());
    if ended && actor.actor.kind() == ActorKind::Chat {
        links::require(cx, &actor.machine)?;
        resume(cx, actor, Mode::Chat, None)?;
    }
    launches::running(cx, actor)
}

/// Takes an actor out of listings and out of reach. Mail and dispatches keep its address.
pub(crate) fn remove_actor(cx: &mut Cx, actor: &ActorRecord) -> Result<()> {
    loops::restart(cx, &actor.id)?;
    cx.host.effects.holders.insert(actor.id.clone());
    ACTORS_BY_KIND.delete(cx.tx, In(actor.actor.kind(), actor.seq));
    if let Actor::Name(name) = &actor.actor {
        ACTORS_BY_NAME.delete(cx.tx, In(name, &actor.machine));
    }
    delete_owned(cx.tx, Owner::Actor, &actor.id)
}

/// New mail has come for this actor. A chat with an agent that has ended is resumed for it.
pub(crate) fn mail_came(cx: &mut Cx, id: &ActorId) -> Result<()> {
    let Some(mut actor) = ACTORS.get(cx.tx, id)? else { return Ok(()) };
    let Some(mut launch) = launches::of(cx, &actor)? else { return Ok(()) };
    if launch.has_ended() && actor.agent.is_some() && actor.actor.kind() == ActorKind::Chat {
        if access::may_resume(cx, &actor)? && !moves::is_moving(cx, &actor)? {
            resume(cx, &mut actor, Mode::Chat, None)?;
        }
        return Ok(());
    }
    launch.refused_offers = 0;
    turns::offer(cx, &mut launch).map(drop)
}
