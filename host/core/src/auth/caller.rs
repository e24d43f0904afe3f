//! A caller whose claim has been accepted.

use towline_proto::link::Context;

use crate::prelude::*;
use crate::records::events::Cause;

/// Who is calling. Only `claims::resolve` makes one, and [`RecordedCaller::recall`] makes that one again.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) id: ActorId,
    pub(crate) address: String,
    /// The machine that the link leads to.
    pub(crate) machine: MachineRecord,
    pub(crate) origin: Origin,
    pub(crate) request_id: String,
    pub(crate) context: Context,
    pub(crate) actor: Actor,
    pub(crate) stamped_dispatch: Option<DispatchId>,
}

impl Caller {
    pub(crate) fn is_name(&self) -> bool {
        matches!(self.actor, Actor::Name(_))
    }

    /// The repository that it is in, as no other machine's is known.
    pub(crate) fn project(&self) -> Option<String> {
        self.context.project.as_ref().map(|path| digest(&[self.machine.id.as_str(), path]))
    }

    /// Its record as it is now; a name may have none saved.
    pub(crate) fn record(&self, cx: &Cx) -> Result<ActorRecord> {
        let saved = ACTORS.get(cx.tx, &self.id)?;
        Ok(saved.unwrap_or_else(|| ActorRecord::new(self.actor.clone(), &self.machine, cx.now)))
    }

    /// Makes sure that it can be answered.
    pub(crate) fn register(&self, cx: &mut Cx) -> Result<()> {
        let mut record = self.record(cx)?;
        if record.is_saved() || !self.is_name() { Ok(()) } else { record.save(cx) }
    }

    /// The dispatch that it had been given when it made this call, so that a late report never
    /// settles a newer one.
    pub(crate) fn dispatch(&self, cx: &Cx) -> Result<Option<DispatchRecord>> {
        let id = match &self.stamped_dispatch {
            Some(id) => Some(id.clone()),
            None => self.record(cx)?.dispatch,
        };
        let dispatch = DISPATCHES.find(cx.tx, id)?;
        Ok(dispatch.filter(|dispatch| dispatch.assignee == self.id))
    }
}

impl RecordedCaller {
    pub(crate) fn of(caller: &Caller) -> Self {
        Self {
            actor: caller.actor.clone(),
            id: caller.id.clone(),
            address: caller.address.clone(),
            machine: caller.machine.id.clone(),
            origin: caller.origin.clone(),
            cwd: caller.context.cwd.clone(),
            path: caller.context.path.clone(),
            environment: None,
            dispatch: caller.stamped_dispatch.clone(),
        }
    }

    /// With the rights that its machine has now. A chat's restrictions are in its record, so it needs that.
    pub(crate) fn recall(&self, cx: &Cx) -> Result<Caller> {
        let exists = matches!(self.actor, Actor::Name(_)) || ACTORS.get(cx.tx, &self.id)?.is_some();
        let machine = MACHINES.get(cx.tx, &self.machine)?.filter(|_| exists);
        let gone = || Error::forbidden(format!("{}, who asked for it, has been removed", self.address));
        Ok(Caller {
            id: self.id.clone(),
            address: self.address.clone(),
            machine: machine.ok_or_else(gone)?,
            origin: self.origin.clone(),
            request_id: String::new(),
            context: Context {
                cwd: self.cwd.clone(),
                path: self.path.clone(),
                environment: self.environment.clone(),
                ..Context::default()
            },
            actor: self.actor.clone(),
            stamped_dispatch: self.dispatch.clone(),
        })
    }
}

impl<'a> From<&'a Caller> for Cause<'a> {
    fn from(caller: &'a Caller) -> Self {
        Self { machine: &caller.machine, origin: caller.origin.clone(), actor: Some(&caller.address) }
    }
}
