//! Answering the host's queries.

use towline_proto::MachineKind;
use towline_proto::codec::Json;
use towline_proto::git::GitQuery;
use towline_proto::landing::LandingQuery;
use towline_proto::link::Up;
use towline_proto::moving::MoveQuery;
use towline_proto::transfer::{TransferAnswer, TransferQuery};
use towline_proto::work::{Answer, Query};

use super::health;
use super::state::{Daemon, ForHost};
use super::uplink::LinkNumber;
use crate::launch::{self, visuals};
use crate::prelude::*;
use crate::team::Membership;

/// How long a retired relay waits for the host to hang up.
const FAREWELL: Duration = Duration::from_secs(10);

/// `chunk` is what came beside a query about a chunk.
pub(super) async fn answer(
    daemon: Arc<Daemon>,
    link: LinkNumber,
    id: u64,
    query: Json<Query>,
    chunk: Option<Vec<u8>>,
) {
    let (uplink, is_raw, mut query) = (daemon.uplink.clone(), chunk.is_some(), query.parse());
    if let (Ok(Some(place)), Some(chunk)) = (query.as_mut().map(Query::chunk_mut), chunk) {
        *place = chunk;
    }
    let send = move |answer: Result<Answer>| match answer {
        Ok(Answer::Travel { answer: TransferAnswer::Chunk { bytes } }) if is_raw => {
            uplink.send(link, Up::Chunk { id, bytes })
        }
        answer => uplink.send(link, Up::Answer { id, answer: Json::new(&answer) }),
    };
    let allowed = |query| match &daemon.consent {
        Some(consent) => consent.judge_query(&query, &|actor| daemon.launch_of(actor)).map(|()| query),
        None => Ok(query),
    };
    let answer = match query.and_then(allowed) {
        Ok(Query::Retire { force, purge, is_removed }) => match may_retire(&daemon, force, purge) {
            Ok(()) => {
                // A task of its own, since the link's queries end with the link.
                let (_linked, unlinked) = tokio::sync::oneshot::channel::<()>();
                tokio::spawn(async move {
                    daemon.launches.stop_all().await;
                    if is_removed {
                        launch::delete_all_secrets(&daemon.home.path);
                    }
                    let purged = if purge { daemon.home.remove() } else { Ok(()) };
                    send(purged.map(|()| Answer::Done));
                    // A host that sees the link end first dials again, which starts a new relay.
                    let _ = tokio::time::timeout(FAREWELL, unlinked).await;
                    daemon.stopping.send_replace(true);
                });
                return std::future::pending().await;
            }
            Err(refusal) => Err(refusal),
        },
        Ok(Query::Hosting { request }) => pass_to_host(&daemon, request).await,
        Ok(Query::Addresses { addresses }) => {
            Membership::learn(&daemon.home.path, addresses).map(|()| Answer::Done)
        }
        Ok(Query::Health) => {
            Ok(Answer::Health { checks: health::checks(&daemon, Default::default(), None).await })
        }
        Ok(Query::Agents { agents, environment }) => {
            Ok(Answer::Health { checks: health::checks(&daemon, agents, environment).await })
        }
        Ok(Query::Visual { chat, file }) => visuals::read(daemon.home.path.clone(), chat, file).await,
        Ok(query) => {
            let asked = daemon.consent.as_ref().map(|consent| (consent, query.clone()));
            let answer = daemon.launches.answer(query).await;
            match (asked, &answer) {
                (
                    Some((consent, Query::Git { query: GitQuery::Resolve { .. } })),
                    Ok(Answer::Checkouts { checkouts }),
                ) => consent.grants.resolved(checkouts),
                (
                    Some((consent, Query::Landing { query: LandingQuery::Merge(merge) })),
                    Ok(Answer::Landing { answer }),
                ) => consent.grants.merged(Some(&merge.result), answer),
                (
                    Some((consent, Query::Landing { query: LandingQuery::Fetch { .. } })),
                    Ok(Answer::Landing { answer }),
                ) => consent.grants.merged(None, answer),
                (Some((consent, Query::Move { query: MoveQuery::CanLeave { source, depot } })), Ok(_)) => {
                    consent.grants.leaving(source.launch, depot.folder)
                }
                (
                    Some((consent, Query::Travel { query: TransferQuery::Examine { depot, .. } })),
                    Ok(Answer::Travel { answer: TransferAnswer::Work { work: Some(work) } }),
                ) => consent.grants.examined(&depot.folder, &work.commit),
                _ => {}
            }
            answer
        }
        Err(unreadable) => Err(unreadable),
    };
    send(answer);
}

async fn pass_to_host(daemon: &Daemon, request: serde_json::Value) -> Result<Answer> {
    if daemon.home.kind == MachineKind::Team {
        return Err(Error::forbidden("a joined machine cannot be the host"));
    }
    let (reply, replied) = tokio::sync::oneshot::channel();
    let _ = daemon.for_host.send(ForHost::Request(request, reply));
    Ok(Answer::Hosting { reply: replied.await.map_err(Error::io("the relay is ending"))?? })
}

fn may_retire(daemon: &Daemon, force: bool, purge: bool) -> Result<()> {
    if purge && daemon.hosts() {
        return Err(Error::forbidden("the host's own relay cannot be purged"));
    }
    match daemon.status().queued {
        queued if queued == 0 || force => Ok(()),
        queued => {
            let message = format!("{} still has calls in its outbox: {queued}", daemon.home.name);
            Err(Error::new(Code::MachineBusy, message).next("Wait for them, or give them up with --force"))
        }
    }
}
