//! The relay's end of a link, from its hello to its last frame.

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_proto::limits;
use towline_proto::link::{Down, Hello, HostHello, Record, RelayHello};

use super::queries;
use super::state::{Daemon, Numbered};
use super::uplink::LinkNumber;
use crate::prelude::*;
use crate::wire::{self, Heard, Heartbeat, Stream};
use crate::{locked, outbox};

const HELLO: Duration = Duration::from_secs(60);

/// Drops the present link, which may be half-open, and starts on this one.
pub(super) fn replace(daemon: &Arc<Daemon>, stream: Box<dyn Stream>) {
    let mut task = locked(&daemon.link_task);
    let link = daemon.uplink.next_link();
    if let Some(older) = task.replace(tokio::spawn(run(daemon.clone(), link, stream))) {
        older.abort();
    }
}

async fn run(daemon: Arc<Daemon>, link: LinkNumber, mut stream: Box<dyn Stream>) {
    let greeted = tokio::time::timeout(HELLO, greet(&daemon, &mut stream)).await;
    let (host, file) =
        match greeted.unwrap_or_else(|_| Err(Error::new(Code::LinkDown, "the host said no hello"))) {
            Ok(greeted) => greeted,
            Err(refusal) => {
                tracing::warn!("no link: {refusal}");
                // Noise on a link is nothing that a caller did, so it stays `link_down`.
                let reason =
                    Some(refusal).filter(|why| !matches!(why.code, Code::LinkDown | Code::InvalidArgument));
                daemon.uplink.unlinked(link, reason);
                daemon.in_touch.send_replace(false);
                daemon.greeted.send_replace(true);
                return;
            }
        };
    tracing::info!(host_pid = host.pid, "linked");
    let (outgoing, to_send) = mpsc::unbounded_channel();
    let (incoming, mut heard) = mpsc::channel(256);
    daemon.uplink.linked(link, &host, file, outgoing);
    *locked(&daemon.host_machine) = host.machine.or_else(|| "host".parse().ok());
    daemon.greeted.send_replace(true);
    daemon.in_touch.send_replace(true);
    let pulse = if daemon.hosts() { Heartbeat::Unwatched } else { Heartbeat::Watched };
    let mut queries = JoinSet::new();
    let listen = async {
        while let Some(heard) = heard.recv().await {
            hear(&daemon, link, heard, &mut queries);
            while queries.try_join_next().is_some() {}
        }
    };
    let (reason, ()) = tokio::join!(wire::drive(stream, pulse, to_send, incoming), listen);
    tracing::info!("unlinked: {reason}");
    *locked(&daemon.unlinked_at) = tokio::time::Instant::now();
    daemon.uplink.unlinked(link, None);
    if daemon.hosts() || daemon.home.is_first_host() {
        // This daemon links again at once, or else says why it cannot.
        daemon.greeted.send_replace(false);
    }
    daemon.in_touch.send_replace(false);
}

/// Gives the host's hello, and the outbox's records if the host has forgotten some.
async fn greet(daemon: &Daemon, stream: &mut Box<dyn Stream>) -> Result<(HostHello, Vec<Record>)> {
    let (home, marks) = (&daemon.home, daemon.marks.get());
    let ours = RelayHello {
        can_pause: true,
        takes_raw_chunks: true,
        host: home.host.clone(),
        machine: home.machine.clone(),
        incarnation: daemon.incarnation,
        epoch: marks.epoch,
        outbox: marks.outbox,
        order_mark: marks.order_mark,
        running: daemon.launches.running().into_iter().map(|(launch, _)| launch).collect(),
    };
    wire::write(stream, &Hello::new(Ok(&ours))).await?;
    let host: HostHello = wire::read::<Hello<HostHello>>(stream, limits::HELLO).await?.open("the host")?;
    if host.host != home.host {
        return Err(Error::forbidden(format!("this relay belongs to {}, not to {}", home.host, host.host)));
    }
    if host.epoch < marks.epoch {
        let message = format!(
            "the host is at epoch {}, but this relay has met a newer one at epoch {}",
            host.epoch, marks.epoch
        );
        return Err(Error::forbidden(message).next("Stop the older host, and use the newer one"));
    }
    // The host's mark is from a later incarnation only if this home was rolled back.
    let (epoch, spent) = (host.epoch, (host.outbox_mark >> 32) as u32);
    if epoch > marks.epoch || spent > marks.incarnation {
        let raise = daemon.marks.save(move |marks| {
            (marks.epoch, marks.incarnation) = (marks.epoch.max(epoch), marks.incarnation.max(spent));
        });
        raise.await?;
    }
    if !daemon.uplink.with(|uplink, _| uplink.needs_file(host.outbox_mark)) {
        return Ok((host, Vec::new()));
    }
    let home = home.clone();
    Ok((host, crate::blocking(move || outbox::read(&home)).await?))
}

fn hear(daemon: &Arc<Daemon>, link: LinkNumber, heard: Heard<Down>, queries: &mut JoinSet<()>) {
    let uplink = &daemon.uplink;
    if matches!(heard, Heard::Silence | Heard::Recovery) {
        daemon.in_touch.send_replace(matches!(heard, Heard::Recovery));
    }
    match heard {
        Heard::RoundTrip(_) => {}
        Heard::Silence => uplink.with_link(link, |uplink, now| uplink.handle_silence(now)),
        Heard::Recovery => uplink.with_link(link, |uplink, _| uplink.handle_recovery()),
        Heard::Message(Down::Settled { seq, outcome }) => {
            uplink.with_link(link, |uplink, now| uplink.handle_settled(now, seq, outcome));
        }
        Heard::Message(Down::Reply { id, outcome }) => {
            uplink.with_link(link, |uplink, _| uplink.handle_reply(id, outcome));
        }
        Heard::Message(Down::Note { id, note }) => {
            uplink.with_link(link, |uplink, _| uplink.handle_note(id, note))
        }
        Heard::Message(Down::Order { seq, order }) => drop(daemon.orders.send(Numbered { link, seq, order })),
        Heard::Message(Down::Query { id, query }) => {
            queries.spawn(queries::answer(daemon.clone(), link, id, query, None));
        }
        Heard::Message(Down::ChunkQuery { id, query, bytes }) => {
            queries.spawn(queries::answer(daemon.clone(), link, id, query, Some(bytes)));
        }
    }
}
