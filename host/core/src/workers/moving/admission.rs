//! Which tasks can be moved, by whom and where to. All of it is asked before anything is stopped.

use towline_proto::agents::{AgentLaunch, Protocol};
use towline_proto::git::AddRules;
use towline_proto::moving::{ConversationSource, Departure};
use towline_proto::transfer::RepoFolder;

use crate::auth::{Caller, access, agents, lookup};
use crate::prelude::*;
use crate::records::{links, runs};
use crate::transfer::results;
use crate::workers::{capacity, workplace};

/// A worker that can be moved as far as the host can tell.
pub(crate) struct Movable {
    pub(crate) dispatch: DispatchRecord,
    pub(crate) agent: AgentLaunch,
    pub(crate) launch: LaunchRecord,
    pub(crate) source: ConversationSource,
    pub(crate) depot: RepoFolder,
    pub(crate) to: MachineRecord,
}

/// The task's worker and the machine named `to`, if the caller may have the one go to the other.
pub(crate) fn authorize(
    cx: &Cx,
    caller: &Caller,
    task: &TaskRecord,
    to: &str,
) -> Result<(DispatchRecord, ActorRecord, MachineRecord)> {
    let run = lookup::steered_run(cx, caller, task)?;
    agents::require_unrestricted(cx, caller, "move a task")?;
    run.require_open()?;
    let dispatch = task.worker(cx)?.filter(DispatchRecord::is_active);
    let actor = ACTORS.find(cx.tx, dispatch.as_ref().map(|it| &it.assignee))?;
    let Some((dispatch, actor)) = dispatch.zip(actor) else {
        return Err(restart(task, to, "no worker of it runs"));
    };
    // The right to read its chat, and to give that input.
    access::require_driving(cx, caller, &actor)?;
    let to = access::target(cx, caller, Some(to))?;
    let is_insider =
        [&caller.machine.member, &run.owner].contains(&&to.member) || run.shares.contains_key(&to.member);
    if to.id != dispatch.machine && !is_insider {
        let message = format!("{} is another member's, who could then read the task's conversation", to.name);
        return Err(Error::forbidden(message)
            .next(format!("To allow that: towline run-share --id {} --with MEMBER", run.id)));
    }
    Ok((dispatch, actor, to))
}

fn refusal(task: &TaskRecord, why: &str) -> Error {
    Error::new(Code::InvalidTransition, format!("{} cannot be moved: {why}", task.name()))
}

fn restart(task: &TaskRecord, to: &str, why: &str) -> Error {
    let (name, to) = (task.name(), towline_proto::quoted(to));
    refusal(task, why).next(format!("To start it again there, with its work: towline retry {name} --on {to}"))
}

/// Only these two keep a conversation in one file that works on another machine.
pub(super) fn portable_conversation(cx: &Cx, actor: &ActorRecord) -> Option<String> {
    let protocol = agents::protocol(cx, &actor.agent.as_ref()?.name);
    actor.conversation.clone().filter(|_| matches!(protocol, Some(Protocol::Claude | Protocol::Codex)))
}

pub(crate) fn admit(
    cx: &Cx,
    task: &TaskRecord,
    dispatch: DispatchRecord,
    actor: &ActorRecord,
    to: MachineRecord,
) -> Result<Movable> {
    let restart = |why| Err(restart(task, to.name.as_str(), why));
    let later = |why| Err(refusal(task, why).next("Try again in a moment"));
    let Some(agent) = actor.agent.clone() else {
        return restart("it is a command, which cannot go on from its middle");
    };
    let Some(launch) = dispatch.process(cx)?.filter(|it| !it.has_ended() && !it.stop_ordered) else {
        return restart("its process is ending");
    };
    if actor.actor.kind() != ActorKind::Chat {
        return restart("its agent runs in a terminal, whose address is its machine's");
    } else if launch.mode != Mode::Chat {
        return Err(refusal(task, "its chat is open in a terminal").next("Leave that view first"));
    } else if !actor.started_as_worker || task.reviews.is_some() {
        return Err(refusal(task, "it is a review, or its chat was not started for it"));
    } else if dispatch.is_starting() || launch.status != ProcessStatus::Running {
        return later("it is still starting");
    } else if dispatch.checking_since.is_some() {
        return later("it has reported, and its check is running");
    }
    let Some(place) = workplace::latest(cx, &task.id)?.filter(|it| it.worktree.is_some() && !it.is_removed)
    else {
        return Err(refusal(task, "it works in a folder that Towline did not make for it"));
    };
    if !to.accepts_work() {
        return Err(Error::forbidden(format!(
            "{} accepts no work, and so takes no task from another machine",
            to.name
        ))
        .next(format!("On {}, join again with --accept-work", to.name)));
    }
    for run in runs::open_of(cx, &actor.id)? {
        let run = RUNS.linked(cx.tx, &run)?;
        if !access::machine_sees_run(cx, &to.id, &run)? {
            return Err(refusal(
                task,
                &format!("it coordinates {}, which it could not do on {}", run.id, to.name),
            ));
        }
    }
    [&dispatch.machine, &to.id].into_iter().try_for_each(|it| links::require(cx, it).map(drop))?;
    capacity::require_free(cx, &to.id).map_err(|error| {
        Error::new(error.code, error.message)
            .next(format!("Raise the cap: towline machine set {} --max-workers N", to.name))
    })?;
    if !launch.control.can_pause {
        let message = format!("{} was started by an older Towline, which cannot move it", task.name());
        return Err(
            Error::new(Code::VersionMismatch, message).next("Let it finish, or stop it and start it again")
        );
    }
    let source = ConversationSource { launch: launch.id.clone(), id: portable_conversation(cx, actor) };
    Ok(Movable { dispatch, agent, launch, source, depot: place.depot, to })
}

/// Judges what the worker's machine has said of it.
pub(crate) fn require_whole(task: &TaskRecord, found: &Departure) -> Result<()> {
    limits::check("the ignore rules", &json!(found.rules).to_string(), 2 * AddRules::LARGEST)?;
    if found.left_out.is_empty() {
        return Ok(());
    }
    let files = LeftOut::listed(&results::left_out(found.left_out.clone()));
    Err(Error::new(
        Code::WorktreeHasWork,
        format!("{} cannot be moved: no commit can hold {files}", task.name()),
    )
    .next("Have those files removed or ignored first"))
}

impl Movable {
    /// A profile that allows no more than it has. What one machine's settings allow says nothing of another's, so
    /// where those decided, it gets the strictest.
    pub(super) fn permissions_there(&self, cx: &Cx, found: &Departure) -> Option<String> {
        let AgentLaunch { name, permissions, .. } = &self.agent;
        let configured = cx.host.config.agents.get(name).and_then(|it| it.permissions.clone());
        let strictest = agents::has_modes(cx, name).then(|| "ask".to_owned());
        permissions.clone().or(if found.sets_permissions {
            strictest.or(configured)
        } else {
            configured.or(strictest)
        })
    }
}
