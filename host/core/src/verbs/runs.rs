use crate::admin::{deletion, redaction};
use crate::auth::{Caller, access, lookup};
use crate::calls::{Rule, Waits, receipts};
use crate::mail::leases;
use crate::prelude::*;
use crate::records::{accounts, dispatches, events, launches};
use crate::scheduler::queue;
use crate::work::coordination;
use crate::workers::budgets;

fn shown(cx: &Cx, run: Option<RunRecord>) -> Result<RunReply> {
    Ok(RunReply { run: run.map(|run| run.view(cx)).transpose()? })
}

impl Rule for RunCreate {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunReply> {
        let (granted, run) = (self.budget()?, coordination::create(cx, caller, &self.objective)?);
        if !granted.is_empty() {
            let account = Account { granted, ..accounts::of_run(cx, &run.id)? };
            if granted
                .limits()
                .any(|(measure, most)| account.usual.get(measure).is_some_and(|usual| most > usual))
            {
                access::require_at_keyboard(caller, "give a run more than its repository's budget")?;
            }
            budgets::set_for_run(cx, caller, &run.id, &account)?;
        }
        shown(cx, Some(run))
    }
}

impl Rule for RunUse {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunReply> {
        let mut run = lookup::run(cx, caller, &self.id)?;
        access::require_share(caller, &run, RunRole::Coordinate)?;
        run.require_open()?;
        let previous = run.coordinator_handle.clone();
        if run.coordinator != caller.id {
            if caller.dispatch(cx)?.is_some_and(|own| own.run == run.id && own.is_active()) {
                return Err(Error::forbidden("a worker cannot take over the run that it works in"));
            }
            let actor = ACTORS.get(cx.tx, &run.coordinator)?;
            let launch = actor.map(|actor| launches::of(cx, &actor)).transpose()?.flatten();
            let running = launch.is_some_and(|launch| !launch.has_ended());
            if !self.takeover && (running || cx.memory::<Waits>().for_mail(&run.coordinator).is_some()) {
                let doing = if running { "running" } else { "waiting for mail" };
                let message = format!("{previous} coordinates {} and is {doing}", run.id);
                return Err(Error::new(Code::RunCoordinatorLive, message)
                    .next(format!("towline run-use --id {} --takeover", run.id)));
            }
            run.generation += 1;
            leases::fence(cx, &Mailbox::Run(run.id.clone()))?;
        }
        run.bind(cx, caller)?;
        events::log(cx, caller, EventKind::RunUsed, Some(&run.id), json!({"previous": previous}))?;
        shown(cx, Some(run))
    }
}

impl Rule for RunCurrent {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunReply> {
        shown(cx, lookup::current_run(cx, caller)?)
    }
}

impl Rule for RunShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunReply> {
        shown(cx, Some(lookup::run(cx, caller, &self.id)?))
    }
}

impl Rule for RunList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunListReply> {
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let wanted = self.search.as_deref().unwrap_or_default().to_lowercase();
        let fits = |run: &Run| {
            [run.id.as_str(), &run.objective, run.outcome.as_deref().unwrap_or_default()]
                .iter()
                .any(|it| it.to_lowercase().contains(&wanted))
        };
        let page = RUNS_BY_AGE.whole().page(cx.tx, paging, |id| {
            let run = RUNS.linked(cx.tx, &id)?;
            Ok(access::sees_run(caller, &run).then(|| run.view(cx)).transpose()?.filter(fits))
        })?;
        Ok(RunListReply { next_cursor: page.next_cursor(), runs: page.items })
    }
}

fn refuse_workers(run: &RunId, active: &[DispatchRecord]) -> Result<()> {
    let Some(first) = active.first() else { return Ok(()) };
    Err(Error::new(Code::ActorBusy, format!("{run} has active workers ({})", active.len()))
        .next(format!("Wait for their reports, or stop each: towline worker-stop --dispatch {}", first.id)))
}

impl Rule for RunClose {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunReply> {
        limits::check("the outcome", self.outcome.as_deref().unwrap_or_default(), limits::SUBJECT)?;
        let mut run = lookup::coordinated_run(cx, caller, self.id.as_ref())?;
        if run.closed_at.is_none() {
            refuse_workers(&run.id, &dispatches::active(cx, &run.id)?)?;
            queue::clear(cx, &run.id)?;
            for id in dispatches::within(&run.id, None).all(cx.tx)? {
                Some(DISPATCHES.linked(cx.tx, &id)?)
                    .filter(|it| !it.retained)
                    .map_or(Ok(()), |it| it.delete_secrets(cx))?;
            }
            run.relist(cx.tx, |run| {
                (run.closed_at, run.outcome, run.updated_at) = (Some(cx.now), self.outcome.clone(), cx.now);
            })?;
            TASKS
                .listed(cx.tx, TASKS_BY_RUN.within(&run.id))?
                .iter_mut()
                .try_for_each(|task| task.relist(cx))?;
            let mut actor = caller.record(cx)?;
            actor.current_run.take_if(|current| *current == run.id);
            actor.save(cx)?;
            events::log(cx, caller, EventKind::RunClosed, Some(&run.id), json!({}))?;
        }
        shown(cx, Some(run))
    }
}

impl Rule for RequestShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RequestReply> {
        let (state, receipt) =
            match receipts::find(cx, &caller.id, &self.request)?.map(|receipt| receipt.state) {
                Some(ReceiptState::Completed(result)) => (RequestState::Completed, Some(result)),
                Some(ReceiptState::Pending(_)) => (RequestState::Pending, None),
                Some(ReceiptState::Refused(_)) | None => (RequestState::Absent, None),
            };
        Ok(RequestReply { request_id: self.request.clone(), state, receipt })
    }
}

impl Rule for Reset {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ResetReply> {
        let reset = match (self.all, self.tasks, self.messages) {
            (true, false, false) => "all",
            (false, true, false) => "tasks",
            (false, false, true) => "messages",
            _ => return Err(Error::invalid("give one of --all, --tasks and --messages")),
        };
        if !self.yes {
            let scope = self.run.as_ref().map_or("every run", |_| "that run");
            return Err(Error::invalid(format!(
                "this would delete for good what it resets in {scope}: confirm with --yes"
            )));
        }
        access::require_admin(caller, "reset")?;
        let ids = match &self.run {
            Some(id) => vec![lookup::run(cx, caller, id)?.id],
            None => RUNS_BY_AGE.whole().all(cx.tx)?,
        };
        if !self.tasks {
            deletion::delete_mail(cx, self.run.as_ref())?;
        }
        for id in ids.iter().filter(|_| !self.messages) {
            let mut running = dispatches::active(cx, id)?;
            running.retain(|dispatch| dispatch.launch.is_some());
            if !running.is_empty() && !access::sees_run(caller, &RUNS.linked(cx.tx, id)?) {
                return Err(Error::new(Code::ActorBusy, "another member's run has active workers"));
            }
            refuse_workers(id, &running)?;
            deletion::delete_work(cx, id)?;
            if self.all {
                deletion::delete_run(cx, &RUNS.linked(cx.tx, id)?)?;
            }
        }
        redaction::blank_receipts(cx)?;
        if self.run.is_none() && !self.tasks {
            // A refused call's text is kept only in case its sender has to be given it back.
            REFUSALS.whole().clear(cx.tx)?;
        }
        events::log(cx, caller, EventKind::Reset, self.run.as_ref(), json!({"reset": reset}))?;
        Ok(ResetReply { reset: reset.into() })
    }
}
