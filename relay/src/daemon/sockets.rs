//! The relay's sockets: one for the CLI's calls, and one for the host's link.

use std::pin::pin;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::timeout;
use towline_proto::calls::{Call, HostStop, SendMail, WorkerRelease, WorkerStop};
use towline_proto::codec::Json;
use towline_proto::link::Hello;
use towline_proto::local::{Greeting, LocalCall, Request, Response};
use towline_proto::{Claim, limits};

use super::boundary::Peer;
use super::link;
use super::state::{Daemon, ForHost};
use crate::os::{self, AsyncListener, AsyncSocket};
use crate::prelude::*;
use crate::wire;

/// How long a caller has to say what it wants.
const OPENING: Duration = Duration::from_secs(10);

/// How long a connection is kept for its caller's next call.
const IDLE: Duration = Duration::from_secs(30);

type Connection = (BufReader<ReadHalf<AsyncSocket>>, WriteHalf<AsyncSocket>);

/// A socket that is made again if its file is deleted.
pub(crate) struct Listener {
    socket: AsyncListener,
    path: PathBuf,
    rounds: watch::Receiver<()>,
}

impl Listener {
    pub(super) fn at(daemon: &Daemon, path: PathBuf) -> Result<Self> {
        let socket = os::listen_async(&path)
            .map_err(Error::io(format_args!("cannot listen at {}", path.display())))?;
        Ok(Self { socket, path, rounds: daemon.rounds.subscribe() })
    }

    async fn accept(&mut self) -> AsyncSocket {
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((socket, _)) => return socket,
                    Err(cause) => {
                        // Out of descriptors, most likely: callers that end will free some.
                        tracing::warn!("cannot accept a connection: {cause}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
                // A named pipe on Windows outlives its file.
                _ = self.rounds.changed(), if cfg!(unix) => {
                    if !self.path.exists() && let Ok(socket) = os::listen_async(&self.path) {
                        self.socket = socket;
                    }
                }
            }
        }
    }
}

fn admit(socket: &AsyncSocket) -> Result<Peer> {
    let (uid, pid) = os::peer(socket).map_err(Error::io("cannot tell who is calling"))?;
    if uid != os::user() {
        return Err(Error::forbidden(format!("this home belongs to user {}, not to user {uid}", os::user())));
    }
    Ok(Peer { uid: Some(uid), pid })
}

pub(crate) async fn serve_links(daemon: Arc<Daemon>, mut listener: Listener) {
    loop {
        let socket = listener.accept().await;
        match admit(&socket).and_then(|peer| Ok((peer.pid, daemon.launches.restriction(peer.pid)?))) {
            Ok(_) if daemon.hosts() => tracing::warn!("refused a link from another host"),
            Ok((pid, None)) => {
                pid.inspect(|pid| daemon.launches.note_link(*pid));
                link::replace(&daemon, Box::new(socket));
            }
            Ok((_, Some(_))) => tracing::warn!("refused a link from a restricted launch"),
            Err(refusal) => tracing::warn!("refused a link: {refusal}"),
        }
    }
}

pub(crate) async fn serve_calls(daemon: Arc<Daemon>, mut listener: Listener) {
    // If the store does not open, whoever started the host has had no greeting, and so knows
    // that its call was never taken.
    daemon.opened().await;
    loop {
        let socket = listener.accept().await;
        let (daemon, serving) = (daemon.clone(), daemon.serving.subscribe());
        tokio::spawn(async move {
            if let Err(cause) = serve(&daemon, socket).await {
                tracing::debug!("a caller was lost: {cause}");
            }
            drop(serving);
        });
    }
}

async fn read_opening(from: &mut (impl AsyncRead + Unpin)) -> Result<Request> {
    wire::read::<Hello<()>>(from, limits::HELLO).await?.open("the caller")?;
    wire::read(from, limits::FRAME).await
}

/// A process of a restricted launch acts as that launch, whatever its environment says.
fn restrict(mut request: Request, restriction: Option<Claim>) -> Result<Request> {
    match (&mut request, restriction) {
        (Request::Call(call), Some(claim)) => call.claim = claim,
        (Request::Stop { .. }, Some(_)) => {
            return Err(Error::forbidden("a restricted agent cannot stop Towline"));
        }
        (Request::Dashboard(_), Some(_)) => {
            return Err(Error::forbidden("a restricted agent cannot open the dashboard"));
        }
        (Request::Approach, Some(_)) => {
            return Err(Error::forbidden("a restricted agent cannot link a machine"));
        }
        _ => {}
    }
    Ok(request)
}

/// Calls that end work are taken even when the daemon is nearly out of files.
fn frees_files(verb: &str) -> bool {
    [SendMail::VERB, WorkerStop::VERB, WorkerRelease::VERB, HostStop::VERB].contains(&verb)
}

async fn serve(daemon: &Arc<Daemon>, socket: AsyncSocket) -> Result<()> {
    let (peer, room) = (admit(&socket), os::require_spare_files(&socket));
    let (from, to) = tokio::io::split(socket);
    let (mut connection, mut stopping) = ((BufReader::new(from), to), daemon.stopping.subscribe());
    while let Some(kept) =
        serve_one(daemon, connection, peer.clone(), room.clone()).await?.filter(|_| room.is_ok())
    {
        connection = kept;
        let is_wanted = tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => false,
            more = timeout(IDLE, connection.0.fill_buf()) => matches!(more, Ok(Ok([_, ..]))),
        };
        if !is_wanted {
            break;
        }
    }
    Ok(())
}

/// Gives the connection back if it may carry another request.
async fn serve_one(
    daemon: &Arc<Daemon>,
    (mut from, mut to): Connection,
    peer: Result<Peer>,
    room: Result<()>,
) -> Result<Option<Connection>> {
    let opening = async {
        let (peer, request) = (peer?, read_opening(&mut from).await?);
        if matches!(&request, Request::Call(call) if !frees_files(&call.verb)) {
            room?;
        }
        Ok((peer, restrict(request, daemon.launches.restriction(peer.pid)?)?))
    };
    let late = || Error::invalid(format!("no whole request came within {} s", OPENING.as_secs()));
    let opening = timeout(OPENING, opening).await.unwrap_or_else(|_| Err(late()));
    // The greeting goes before anything is done, so a caller that gets none may safely try again.
    wire::write(&mut to, &Hello::new(opening.as_ref().map(|_| daemon.greeting()).as_ref().map_err(|e| *e)))
        .await?;
    let response = match opening? {
        (peer, Request::Call(call)) => {
            return converse(daemon, *call, peer, &mut from, &mut to).await.map(|()| Some((from, to)));
        }
        (peer, Request::Approach) => {
            peer.pid.inspect(|pid| daemon.launches.note_link(*pid));
            let _ = daemon.for_host.send(ForHost::Approach(Box::new(tokio::io::join(from, to))));
            return Ok(None);
        }
        (_, Request::Status) => Response::Status(Json::new(&daemon.status())),
        (_, Request::Typed(_)) => Response::Done(Err(Json::new(&Error::invalid("nothing was asked")))),
        (_, Request::Dashboard(request)) => {
            let (dashboard, home) = (daemon.dashboard, daemon.home.clone());
            let outcome = crate::blocking(move || dashboard.obey(&home, request.parse()?)).await;
            Response::Done(outcome.map(|reply| Json::new(&reply)).map_err(|error| Json::new(&error)))
        }
        (_, Request::Stop { all }) => {
            if all {
                daemon.launches.stop_all().await;
            }
            daemon.stopping.send_replace(true);
            Response::Stopping
        }
    };
    wire::write(&mut to, &response).await.map(|()| None)
}

/// Sees one call through. Leaving early hangs up on the host.
async fn converse(
    daemon: &Arc<Daemon>,
    call: LocalCall,
    peer: Peer,
    mut from: impl AsyncRead + Unpin,
    mut to: impl tokio::io::AsyncWrite + Unpin,
) -> Result<()> {
    daemon.await_own_link(call.outage).await;
    let mut call = daemon.place(daemon.stamp(call, peer));
    loop {
        let mut reading = pin!(wire::read(&mut from, limits::HELLO));
        let request = loop {
            tokio::select! {
                request = &mut reading => break request?,
                response = daemon.response(&mut call) => {
                    wire::write(&mut to, &response).await?;
                    if !matches!(response, Response::Note(_)) {
                        return Ok(());
                    }
                }
            }
        };
        let Request::Typed(text) = request else {
            return Err(Error::invalid("a connection carries one request at a time"));
        };
        call.typed(text);
    }
}

impl Daemon {
    pub(super) fn greeting(&self) -> Greeting {
        Greeting { host: self.home.host.clone() }
    }
}
