//! The launch on the machine that a task moves to, and the worktree that is made for it there.

use towline_proto::agents::AgentLaunch;
use towline_proto::git::{Checkout, NewWorktree, branch_name};
use towline_proto::moving::ConversationSource;
use towline_proto::transfer::RepoFolder;
use towline_proto::work::{Launch, Program};

use super::admission;
use crate::prelude::*;
use crate::records::machines;
use crate::transfer::{bases, repos};
use crate::workers::placement::search::WorktreeRequest;
use crate::workers::recorded::Variables;
use crate::workers::workplace::{self, Workplace};
use crate::workers::{budgets, environments, launching};

const ARRIVAL: &str = "From Towline: you have been moved to another machine, and go on with your task from where you \
    were. Your working folder is a new one, so use no path of the old one. It has all of your changes, as commits. Files \
    that git ignores did not come along. A command that was running may not have finished, so look before you rely on \
    it. A question of yours that is open still stands, and its answer comes as mail. Report as before; `towline brief` \
    prints your task.";

/// The chat's record as it is to be on `machine`.
pub(super) fn chat_there(
    cx: &Cx,
    record: &MoveRecord,
    actor: ActorRecord,
    machine: &MachineRecord,
) -> ActorRecord {
    ActorRecord {
        conversation: admission::portable_conversation(cx, &actor),
        agent: actor.agent.map(|agent| AgentLaunch { permissions: record.permissions.clone(), ..agent }),
        machine: machine.id.clone(),
        machine_name: machine.name.clone(),
        made_from: record.asker.machine.clone(),
        ..actor
    }
}

/// Orders it, with the rights that the asker has now. Its machine holds it until the work and the conversation are there.
pub(super) fn order(cx: &mut Cx, mut record: MoveRecord, mut dispatch: DispatchRecord) -> Result<()> {
    let (caller, task) = (record.asker.recall(cx)?, TASKS.linked(cx.tx, &record.task)?);
    let (_, actor, to) = admission::authorize(cx, &caller, &task, &machines::name_of(cx, &record.to)?)?;
    let actor = chat_there(cx, &record, actor, &to);
    let agent =
        AgentLaunch { conversation: actor.conversation.clone(), ..actor.agent.clone().unwrap_or_default() };
    let (id, program) = (LaunchId::mint(cx.random()), Program::Agent(agent.into()));
    let values = cx.memory::<Variables>().require(&task, &actor.variables)?;
    let place = workplace::present(cx, &task)?;
    let (request, mut transfer) = worktree(cx, &record, &task, &place, &to)?;
    let source = ConversationSource {
        launch: dispatch.launch.clone().unwrap_or_default(),
        id: actor.conversation.clone(),
    };
    transfer.conversation = Some(ConversationPlan { from: dispatch.machine.clone(), source, to: id.clone() });

    let mut assignment = dispatch.assignment(cx)?;
    assignment.sequel = Some(ARRIVAL.into());
    bases::fetch_for(cx, &id, &mut assignment, transfer)?;
    let launch = Launch {
        env: launching::admit(cx, &caller, &program, &values)?,
        environment: environments::given(cx, &caller, &to.id)?,
        budget: budgets::at_start(cx, &dispatch, &actor)?,
        worktree: Some(request.worktree),
        assignment: Some(assignment),
        moved: true,
        ..launching::bare(cx, id.clone(), actor.actor.clone(), Mode::Chat, program)
    };
    LaunchRecord::begin(cx, &actor, &launch, Some(request.new_worktree));
    launching::give_start(cx, &to.id, launch, None)?;
    let (machine, machine_name, launch) = (to.id, to.name, id.clone());
    dispatch.other_places.push(OtherPlace {
        machine,
        machine_name,
        launch,
        folder: None,
        worktree: None,
        carried: None,
    });
    dispatch.save(cx)?;
    record.launch = Some(id);
    record.save(cx);
    Ok(())
}

fn worktree(
    cx: &mut Cx,
    record: &MoveRecord,
    task: &TaskRecord,
    place: &Workplace,
    to: &MachineRecord,
) -> Result<(WorktreeRequest, TransferPlan)> {
    let (dispatch, origin) = (&place.dispatch, ORIGINS.get(cx.tx, &task.id)?);
    let recorded = |machine: &MachineId, repo: &str| {
        RepoRecord::of(cx, machine, &Checkout { repo: repo.to_owned(), is_git: true, ..Checkout::default() })
    };
    let left = recorded(&dispatch.machine, place.worktree.as_ref().map_or(place.top(), |it| &it.repo))?;
    let giver = repos::of_task(cx, &task.id)?.unwrap_or(left.clone());
    let own = origin.filter(|it| it.machine == to.id);
    let mut found = own.as_ref().map(|own| recorded(&to.id, &own.repo)).transpose()?;
    for known in [&giver, &left] {
        found = found
            .or(repos::matching(cx, &to.id, known.origin.as_deref())?)
            .or(repos::related(cx, &to.id, known)?);
    }
    found.as_mut().map_or(Ok(()), |repo| repo.remember(cx))?;
    let repo = found.as_ref().unwrap_or(&giver);

    let guarded = dispatch.is_by_restricted;
    let skips_setup = guarded || dispatch.placement.chunks(2).any(|pair| pair == ["--setup", "skip"]);
    let (copies, copy_plan) = giver.copies(format!("{:032x}", cx.random()), &to.id, guarded);
    let path = found.as_ref().map(|it| it.path.clone()).unwrap_or_default();
    // A checkout that was given is made again if it has been deleted.
    let new_checkout = (found.is_none() || repo.given.is_some()).then(|| NewCheckout::of(repo));
    let depot =
        RepoFolder { folder: if new_checkout.is_some() { String::new() } else { path.clone() }, guarded };
    let worktree = NewWorktree {
        repo: path.clone(),
        from: path,
        name: branch_name(task.name()),
        base: None,
        setup: repo.setup.clone().filter(|_| !skips_setup),
        guarded,
        awaits: true,
        subfolder: place.subfolder(),
        rules: record.rules.clone().filter(|_| own.is_none()),
        conflicting: Vec::new(),
        environment: None,
        copies,
        task_base: None,
    };
    let item = TransferItem {
        label: format!("the work of {}", task.name()),
        from: dispatch.machine.clone(),
        depot: place.depot.clone(),
        work: None,
        of: Some((task.id.clone(), dispatch.id.clone())),
        missed: None,
        is_doubtful: false,
    };
    let plan = TransferPlan::new(
        Destination { machine: to.id.clone(), depot, new_checkout },
        vec![item],
        Purpose::Base,
    );
    let new_worktree = LaunchWorktree { repo_id: repo.id(), is_child: true, path: None, labels: None };
    Ok((
        WorktreeRequest { worktree, new_worktree, transfer: None, origin: None },
        TransferPlan { carries_on: true, copies: copy_plan, ..plan },
    ))
}
