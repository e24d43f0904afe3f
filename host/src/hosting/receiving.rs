//! What a machine does when the host asks about the role, or when another machine looks for the host here.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_core::Input;
use towline_proto::calls::StoreKind;
use towline_proto::hosting::Hosting;
use towline_proto::link::Hello;
use towline_proto::{Error, Result, limits};
use towline_relay::ForHost;
use towline_relay::wire::{self, Heartbeat, Stream};

use super::incoming::{self, Incoming};
use super::protocol::{Approach, Files, Reception, Request};
use super::{Role, checks, copying, files};
use crate::backup::OWN_BACKUPS;
use crate::engine::blocking;
use crate::links::Link;

/// How long a machine that is about to be the host, or may be, keeps a caller waiting for that.
const WAIT_FOR_ROLE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(20);

/// With the parts of its next records that have come.
type Receiving = Mutex<Option<(Incoming, Vec<u8>)>>;

/// Runs for as long as the relay does.
pub(crate) async fn serve(role: Role, mut inbox: mpsc::UnboundedReceiver<ForHost>) {
    let (receiving, mut tasks) = (Arc::new(Receiving::default()), JoinSet::new());
    while let Some(next) = inbox.recv().await {
        while tasks.try_join_next().is_some() {}
        let (role, receiving) = (role.clone(), receiving.clone());
        tasks.spawn(async move {
            match next {
                ForHost::Request(request, reply) => _ = reply.send(answer(&role, &receiving, request).await),
                ForHost::Approach(stream) => {
                    if let Err(reason) = receive(&role, stream).await {
                        tracing::info!("unlinked from a machine that had dialled: {:?}", reason.message);
                    }
                }
            }
        });
    }
}

async fn answer(role: &Role, receiving: &Receiving, request: Value) -> Result<Value> {
    let (home, unknown) = (&role.home, || Error::invalid("that copy of the record has been given up"));
    let request = serde_json::from_value(request).map_err(|cause| Error::invalid(cause.to_string()))?;
    match request {
        Request::Examine { files, routes, listen } => {
            return Ok(json!(checks::examine(home, &files, routes, listen).await?));
        }
        Request::Reach { routes } => return Ok(json!(checks::reach(home, routes).await)),
        Request::Announce { hosting, files } => announced(role, hosting, files).await?,
        Request::Appoint { hosting } => learn(role, hosting)?,
        _ if role.known().is_some_and(|known| role.is_appointed(&known)) => {
            return Err(Error::forbidden("it is the host already"));
        }
        Request::Begin { copy } => {
            let mut receiving = receiving.lock().await;
            *receiving = None;
            *receiving = Some((Incoming::begin(home, copy).await?, Vec::new()));
        }
        Request::Records { copy, part, is_last } => {
            let mut receiving = receiving.lock().await;
            let (incoming, parts) = receiving.as_mut().filter(|(it, _)| it.id == copy).ok_or_else(unknown)?;
            parts.extend(part);
            if is_last {
                let packed = std::mem::take(parts);
                incoming.store.put(blocking(move || copying::unpack(&packed)).await?).await?;
            }
        }
        Request::Finish { copy, files } => {
            let mut receiving = receiving.lock().await;
            receiving.take_if(|(it, _)| it.id == copy).ok_or_else(unknown)?.0.finish(files).await?;
        }
        Request::Discard { copy } => {
            let mut receiving = receiving.lock().await;
            receiving.take_if(|(it, _)| it.id == copy);
            incoming::discard(home, &copy)?;
        }
    }
    Ok(Value::Null)
}

/// The host has linked this machine, and so is known to serve.
async fn announced(role: &Role, hosting: Hosting, files: Option<Files>) -> Result<()> {
    let (home, known) = (role.home.clone(), role.known());
    let is_stale =
        known.as_ref().is_some_and(|known| known.epoch > hosting.epoch || role.is_appointed(known));
    if is_stale || role.engine.borrow().is_some() || (known.is_none() && !hosting.is_standby) {
        return Ok(());
    }
    files.iter().try_for_each(|files| files::install(&home, files))?;
    let is_standby = hosting.is_standby;
    let has_part = is_standby || home.is_first_host();
    role.save(hosting)?;
    incoming::remove_replaced(&home)?;
    if !is_standby {
        files::remove_url(&home)?;
    }
    if !has_part {
        files::uninstall(&home)?;
        incoming::remove(&home.path.join(OWN_BACKUPS))
            .map_err(Error::io("cannot delete the host's backups"))?;
    }
    Ok(())
}

/// Takes another machine's word, if that is newer. A host never gives the role up on anybody's word.
pub(super) fn learn(role: &Role, theirs: Hosting) -> Result<()> {
    let known = role.known();
    let is_host =
        role.engine.borrow().is_some() || known.as_ref().is_some_and(|known| role.is_appointed(known));
    if is_host || known.as_ref().is_some_and(|known| known.epoch >= theirs.epoch) {
        return Ok(());
    }
    if theirs.machine == role.home.machine {
        // Without a copy it is old news, since only this machine or the database could have made it so.
        let (Some(copy), StoreKind::Embedded) = (&theirs.copy, theirs.store) else { return Ok(()) };
        incoming::require_whole(&role.home, copy)?;
    } else if known.is_none() {
        return Ok(());
    }
    // The new host may be out of this machine's reach, and may move back.
    let (is_standby, mut candidates) =
        known.map(|known| (known.is_standby, known.candidates)).unwrap_or_default();
    candidates.retain(|ours| theirs.candidates.iter().all(|route| route.machine != ours.machine));
    role.save(Hosting { is_standby, candidates: [theirs.candidates, candidates].concat(), ..theirs })
}

async fn receive(role: &Role, mut stream: Box<dyn Stream>) -> Result<()> {
    let hello = timeout(PATIENCE, wire::read::<Hello<Approach>>(&mut stream, limits::HELLO)).await;
    let Approach { hosting, machine, drives } =
        hello.map_err(Error::io("it said no hello"))??.open("the other machine")?;
    let learnt = learn(role, hosting);
    if role.known().is_some_and(|known| role.is_appointed(&known) || role.is_candidate(&known)) {
        _ = timeout(WAIT_FOR_ROLE, role.engine.subscribe().wait_for(Option::is_some)).await;
    }
    let engine = role.engine.borrow().clone().filter(|_| machine != role.home.machine);
    let reception =
        if engine.is_some() { Reception::Host } else { Reception::Other { hosting: role.known() } };
    wire::write(&mut stream, &Hello::new(learnt.as_ref().map(|()| &reception))).await?;
    let Some(engine) = engine else { return learnt };
    if let Some(folder) = drives {
        engine.submit(Input::Drives { machine: machine.clone(), folder });
    }
    Err(Link::greet(&engine, &machine, stream).await?.serve(Heartbeat::Watched, drop).await)
}
