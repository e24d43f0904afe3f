//! A machine that joined without `--accept-work` runs only what was asked for on it.
//!
//! The host's word on who asked would be its admin's word, so the relay does not take it. It notes
//! what each call leaving here asks for, and lets an order through only if it is the same, once.

mod git;
mod start;
mod tasks;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::VecDeque;
use std::sync::Mutex;

use towline_proto::calls::*;
use towline_proto::git::GitQuery;
use towline_proto::landing::{LandingCheck, LandingQuery};
use towline_proto::link::Envelope;
use towline_proto::moving::MoveQuery;
use towline_proto::records::Verify;
use towline_proto::work::{Launch, Order, Program, Query};
use towline_proto::{Actor, Address, LaunchId, Name, secret_hash};

use self::git::GitPermit;
use self::start::Start;
use self::tasks::Allowance;
use self::transfer::{Grant, Grants};
use crate::prelude::*;
use crate::{Home, locked, versioned};

const FOLDER: &str = "asked";
const VERSION: u32 = 1;
/// Calls that the host refused leave their permits behind, so the oldest are dropped.
const MOST_PERMITS: usize = 1024;

/// Gives the latest launch of a chat or terminal of this machine.
pub(super) type LaunchOf<'a> = &'a dyn Fn(&Actor) -> Option<LaunchId>;

pub(super) struct Consent {
    machine: Name,
    folder: PathBuf,
    permits: Mutex<VecDeque<Permit>>,
    pub(super) grants: Grants,
}

#[derive(PartialEq)]
enum Permit {
    Start(Box<Start>),
    /// With the check that its report is to get.
    Brief(Actor, Option<Verify>),
    /// The hash of its text. A first prompt is for a chat that has no address yet.
    Turn(Option<Actor>, String),
    /// Only the host knows which actor a task's name means.
    Approval(Option<Actor>),
    Keys(Actor, Vec<u8>),
    Git(GitPermit),
    /// Only the host knows which launch a task's name means.
    Move,
}

/// What may be run for an actor at any later time: a name's wake command, or a chat's program again.
#[derive(Serialize, Deserialize)]
struct Standing {
    version: u32,
    hash: String,
    cwd: Option<String>,
}

impl Consent {
    pub(super) fn new(home: &Home) -> Self {
        let folder = home.path.join(FOLDER);
        let grants = Grants::new(folder.clone());
        Self { machine: home.name.clone(), grants, folder, permits: Mutex::default() }
    }

    pub(super) fn note(&self, call: &Envelope, launch_of: LaunchOf) {
        let asked = self.read(call, launch_of).unwrap_or_default();
        self.grants.add(Grant::of(call, |on| self.is_here(on)).unwrap_or_default());
        self.grants.add(Grant::for_tasks(call).unwrap_or_default());
        self.grants.add(tasks::grants(call, |on| self.is_here(on)).unwrap_or_default());
        let mut permits = locked(&self.permits);
        permits.extend(asked);
        permits.extend(GitPermit::of(call, |on| self.is_here(on)).into_iter().flatten().map(Permit::Git));
        let excess = permits.len().saturating_sub(MOST_PERMITS);
        permits.drain(..excess);
    }

    fn is_here(&self, on: &Option<String>) -> bool {
        on.as_ref().is_none_or(|on| on == self.machine.as_str())
    }

    fn read(&self, call: &Envelope, launch_of: LaunchOf) -> Option<Vec<Permit>> {
        let here = |on: &Option<String>| self.is_here(on).then_some(());
        let own = |address: &str| match address.parse().ok()? {
            Address::Chat(id) => Some(Actor::Chat(id)).filter(|actor| launch_of(actor).is_some()),
            Address::Terminal(id) => Some(Actor::Terminal(id)).filter(|actor| launch_of(actor).is_some()),
            _ => None,
        };
        let start =
            |program, cwd, env| Some(Box::new(Start::new(program, cwd, env, call.context.parse().ok()?)));
        Some(match call.verb.as_str() {
            WorkerStart::VERB => {
                let it: WorkerStart = git::parse(call)?;
                here(&it.on)?;
                let verify = it.verification();
                vec![match &it.terminal {
                    Some(address) => Permit::Brief(own(address)?, verify),
                    None => {
                        let start = start(start::program(it.agent_flags(), &it.command), it.cwd, it.env)?;
                        Permit::Start(start.placed(it.worktree, it.name, it.base_branch).verified(verify))
                    }
                }]
            }
            ChatStart::VERB => {
                let it: ChatStart = git::parse(call)?;
                here(&it.on)?;
                let chat = start(start::program(it.agent_flags(), &it.command), it.cwd, it.env)?;
                [Permit::Start(chat)]
                    .into_iter()
                    .chain(it.prompt.map(|text| Permit::Turn(None, secret_hash(&text))))
                    .collect()
            }
            TerminalCreate::VERB => {
                let TerminalCreate { on, command, cwd, env, worktree, .. } = git::parse(call)?;
                here(&on)?;
                vec![Permit::Start(start(Program::Shell(command), cwd, env)?.placed(worktree, None, None))]
            }
            Exec::VERB => {
                vec![Permit::Start(start(
                    Program::Command(git::parse::<Exec>(call)?.command),
                    None,
                    Vec::new(),
                )?)]
            }
            DispatchTask::VERB => {
                let DispatchTask { to, inject, dry_run, .. } = git::parse(call)?;
                vec![Permit::Brief(own(&to.filter(|_| inject && !dry_run)?)?, None)]
            }
            ChatSend::VERB => {
                let ChatSend { id, text, .. } = git::parse(call)?;
                vec![Permit::Turn(Some(own(&id)?), secret_hash(&text))]
            }
            ChatApprove::VERB => vec![Permit::Approval(Some(own(&git::parse::<ChatApprove>(call)?.id)?))],
            Approve::VERB => vec![Permit::Approval(None)],
            MoveTask::VERB => vec![Permit::Move],
            TerminalSend::VERB => {
                let it: TerminalSend = git::parse(call)?;
                vec![Permit::Keys(own(it.terminal.as_str())?, it.keys())]
            }
            TerminalAttach::VERB => {
                let TerminalAttach { terminal, keys, .. } = git::parse(call)?;
                vec![Permit::Keys(own(terminal.as_str())?, keys?.bytes)]
            }
            ActorAdd::VERB => {
                let ActorAdd { name, wake } = git::parse(call)?;
                if let Err(error) = self.keep(self.file(&Actor::Name(name)), secret_hash(&wake?), None) {
                    tracing::error!("a wake command will not run: {error}");
                }
                Vec::new()
            }
            RepoAdd::VERB | RepoSet::VERB => {
                let body: Value = git::parse(call)?;
                let line =
                    here(&body["on"].as_str().map(String::from)).and(body["setup"].as_str())?.to_owned();
                if let Err(error) = self.keep(self.setup_file(&line), secret_hash(&line), None) {
                    tracing::error!("a setup command will not run: {error}");
                }
                Vec::new()
            }
            _ => return None,
        })
    }

    /// Gives the order as it may be carried out.
    pub(super) fn judge_order(&self, mut order: Order, launch_of: LaunchOf) -> Result<Order> {
        let runs_as = |actor: &Actor, launch: &LaunchId| launch_of(actor).as_ref() == Some(launch);
        let allowed = match &mut order {
            Order::Start(launch) => self.allows_start(launch, launch_of)?,
            Order::Assign { actor, inject, assignment } => {
                (!*inject && assignment.verify.is_none())
                    || self.spend(|permit| *permit == Permit::Brief(actor.clone(), assignment.verify.clone()))
                    || self.allows_round(actor, assignment.verify.as_ref())?
            }
            Order::Turn { launch, text, .. } => {
                let given = secret_hash(text);
                self.spend(|permit| {
                    matches!(permit, Permit::Turn(to, hash) if *hash == given && to.as_ref().is_none_or(|to| runs_as(to, launch)))
                })
            }
            Order::Decide { launch, allow, .. } => {
                !*allow || self.spend(|permit| matches!(permit, Permit::Approval(of) if of.as_ref().is_none_or(|of| runs_as(of, launch))))
            }
            Order::Wake { actor, command } => {
                self.standing(actor)?.is_some_and(|standing| standing.hash == secret_hash(command))
            }
            // Its start was judged with `awaits`. Only a checkout that was given would move it elsewhere.
            Order::Proceed { arrival, .. } => !arrival.as_ref().is_ok_and(|arrival| arrival.repo.is_some()),
            // Mail is open to others by design, and ending a process runs nothing.
            Order::Mail { .. } | Order::Environment { .. } | Order::Stop { .. } | Order::Forget { .. } => {
                true
            }
            // It only pauses what runs here already, or lets that go on.
            Order::Control { .. } => true,
            // A keeper takes answers only for a question, so they allow nothing.
            Order::Answer { .. } | Order::Confirm { .. } | Order::DeleteSecrets { .. } => true,
        };
        if allowed { Ok(order) } else { Err(self.refusal()) }
    }

    pub(super) fn judge_query(&self, query: &Query, launch_of: LaunchOf) -> Result<()> {
        let allowed = match query {
            Query::Type { launch, bytes, .. } => self.spend(|permit| {
                matches!(permit, Permit::Keys(to, keys) if keys == bytes && launch_of(to).as_ref() == Some(launch))
            }),
            Query::Git { query: GitQuery::Make { worktree, .. } } if !self.allows_setup(&worktree.setup) => false,
            Query::Git { query } => self.spend(|permit| matches!(permit, Permit::Git(permit) if permit.is(query))),
            Query::Travel { query } => self.grants.allow(query)?,
            Query::Landing { query: LandingQuery::Check(check) } if !self.allows_check(check)? => false,
            Query::Landing { query } => self.grants.allow_landing(query)?,
            Query::Files { query } => self.grants.allow_diff(query, &self.worktrees()?)?,
            Query::Move { query: MoveQuery::CanLeave { .. } } => self.spend(|permit| *permit == Permit::Move),
            Query::Move { query: MoveQuery::Read { source, .. } } => {
                self.grants.lets_leave(|launch, _| *launch == source.launch)?
            }
            Query::Move { query: MoveQuery::CanArrive | MoveQuery::Write { .. } } => false,
            Query::Retire { purge, .. } => !purge,
            Query::Hosting { .. } => false,
            // Whoever answers there must still prove the pinned key.
            Query::Addresses { .. } => true,
            // A visual is part of a transcript.
            Query::Visual { .. } => true,
            Query::Read { .. } | Query::Watch { .. } | Query::Idle { .. } => true,
            Query::LastOutput { .. } | Query::Health => true,
            // The host's tables name programs, which the check would run.
            Query::Agents { agents, .. } | Query::Installed { agents, .. } => agents.is_empty(),
        };
        if allowed { Ok(()) } else { Err(self.refusal()) }
    }

    fn allows_start(&self, launch: &mut Launch, launch_of: LaunchOf) -> Result<bool> {
        if launch.moved {
            return Ok(false);
        }
        // The host's table for an agent names a command, so only this machine's own config counts.
        if let Program::Agent(agent) = &mut launch.program {
            agent.config = None;
        }
        let latest = launch_of(&launch.actor);
        let hash = start::hash(&launch.program);
        if launch.resumes.is_some() {
            let same = self.standing(&launch.actor)?.filter(|standing| standing.hash == hash);
            let follows = latest == launch.resumes || latest.as_ref() == Some(&launch.id);
            let allowance = self.allowance()?;
            let is_round = launch.worktree.is_none() && allowance.covers(launch);
            let allowed = same.is_some() && follows && (start::is_bare_resumption(launch) || is_round);
            // Only a chat that was given a new worktree has no folder on record.
            let worktree = launch.cwd.take().filter(|cwd| allowance.is_made(cwd));
            launch.cwd = same.and_then(|standing| standing.cwd).or(worktree);
            return Ok(allowed);
        }
        if let Some(latest) = latest {
            // The order is repeated after a crash, and starts nothing.
            return Ok(latest == launch.id);
        }
        let awaiting = launch.worktree.as_ref().filter(|new| new.awaits);
        let allowed = launch.worktree.as_ref().is_none_or(|new| self.allows_setup(&new.setup))
            && awaiting.map_or(Ok(true), |new| self.grants.receives(&new.from))?
            && (self.spend(|permit| matches!(permit, Permit::Start(start) if start.is(launch)))
                || launch.assignment.is_some() && self.allowance()?.covers(launch));
        if allowed && matches!(launch.actor, Actor::Chat(_)) {
            let cwd = launch.cwd.clone().filter(|_| launch.worktree.is_none());
            self.keep(self.file(&launch.actor), hash, cwd)?;
        }
        Ok(allowed)
    }

    /// A chat's next round gives it only text, as mail does, and a check.
    fn allows_round(&self, actor: &Actor, check: Option<&Verify>) -> Result<bool> {
        let allowance = self.allowance()?;
        let has_work = allowance.grants.iter().any(|grant| matches!(grant, Grant::Work { .. }));
        Ok(has_work
            && matches!(actor, Actor::Chat(_))
            && check.is_none_or(|it| allowance.has_check(&it.command)))
    }

    fn allows_check(&self, check: &LandingCheck) -> Result<bool> {
        let allowance = self.allowance()?;
        Ok(self.allows_setup(&check.setup)
            && allowance.has_check(&check.verify.command)
            && allowance.has_variables(check.variables.iter().cloned()))
    }

    fn allowance(&self) -> Result<Allowance> {
        Ok(Allowance { grants: self.grants.current()?, made: self.worktrees()? })
    }

    fn worktrees(&self) -> Result<Vec<String>> {
        self.folder.parent().map_or(Ok(Vec::new()), crate::git::made_through)
    }

    fn allows_setup(&self, line: &Option<String>) -> bool {
        line.as_ref().is_none_or(|line| self.setup_file(line).exists())
    }

    fn setup_file(&self, line: &str) -> PathBuf {
        self.folder.join(format!("setup-{}.json", secret_hash(line)))
    }

    fn spend(&self, fits: impl Fn(&Permit) -> bool) -> bool {
        let mut permits = locked(&self.permits);
        permits.iter().rposition(fits).and_then(|index| permits.remove(index)).is_some()
    }

    fn file(&self, actor: &Actor) -> PathBuf {
        self.folder.join(format!("{:.32}.json", secret_hash(&serde_json::json!(actor).to_string())))
    }

    fn standing(&self, actor: &Actor) -> Result<Option<Standing>> {
        versioned::read(&self.file(actor), VERSION)
    }

    fn keep(&self, file: PathBuf, hash: String, cwd: Option<String>) -> Result<()> {
        let cannot = Error::io(format!("cannot make {}", self.folder.display()));
        std::fs::create_dir_all(&self.folder).map_err(cannot)?;
        versioned::write(&file, &Standing { version: VERSION, hash, cwd })
    }

    fn refusal(&self) -> Error {
        let machine = &self.machine;
        Error::forbidden(format!("{machine} joined without --accept-work, and nobody there asked for this"))
    }
}
