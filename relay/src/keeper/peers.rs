//! The socket that a terminal agent connects to, and the threads that serve its connections.

use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::process::{Command, Stdio};
use std::thread;

use towline_proto::limits;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use super::chat::LONGEST_MESSAGE;
use super::input::Input;
use super::state::{Held, Keeper};
use super::watch;
use crate::agents::codex::view;
use crate::os::{self, child};
use crate::prelude::*;
use crate::process::{Folder, Link, Plan, folder, tree};

/// How long Codex's server gets to let go of its thread, which the next launch may want.
const CLOSING: Duration = Duration::from_secs(5);

pub(crate) struct Socket {
    listener: os::Listener,
    /// Each connection gets one of these. Without, it is a hook's.
    server: Option<Server>,
    /// A short name for the socket.
    alias: Option<PathBuf>,
    prompted: bool,
}

struct Server {
    program: OsString,
    arguments: Vec<String>,
    cwd: OsString,
    environment: Vec<(OsString, OsString)>,
}

impl Socket {
    /// Listens before the agent is started, if it is to connect.
    pub(crate) fn open(plan: &Plan, folder: &Folder) -> io::Result<Option<Arc<Self>>> {
        let Some(terminal) = plan.agent.as_ref().and_then(|agent| agent.terminal.as_ref()) else {
            return Ok(None);
        };
        let Some(link) = &terminal.link else { return Ok(None) };
        let path = folder.agent_socket();
        let mut socket =
            Self { listener: os::listen(&path)?, server: None, alias: None, prompted: terminal.prompted };
        if let Link::Codex { server, socket: named } = link {
            if *named != path {
                child::symlink(&path, named)?;
                socket.alias = Some(named.clone());
            }
            socket.server = Some(Server {
                program: plan.program.clone(),
                arguments: server.clone(),
                cwd: plan.cwd.clone(),
                environment: plan.environment.clone(),
            });
        }
        Ok(Some(Arc::new(socket)))
    }

    pub(crate) fn serve(self: &Arc<Self>, keeper: &Arc<Keeper>) {
        let (watched, prompted) = (keeper.clone(), self.prompted);
        thread::spawn(move || watch::watch(&watched, prompted));
        let (socket, keeper) = (self.clone(), keeper.clone());
        thread::spawn(move || {
            for (peer, connection) in (1..).zip(socket.listener.incoming()) {
                let (socket, keeper) = (socket.clone(), keeper.clone());
                let talk = |connection| {
                    thread::Builder::new().spawn(move || socket.talk(&keeper, peer, &connection))
                };
                if connection.and_then(talk).is_err() {
                    // Out of descriptors or threads.
                    thread::sleep(Duration::from_millis(500));
                }
            }
        });
    }

    fn talk(&self, keeper: &Keeper, peer: u64, connection: &os::Socket) {
        // Anyone else would get the agent's mail, or a server that runs commands in no sandbox.
        if !child::peer(connection).is_some_and(|pid| tree::descends(pid, keeper.process.pid)) {
            return;
        }
        let _ = match &self.server {
            Some(server) => server.bridge(keeper, peer, connection),
            None => answer_hook(keeper, peer, connection),
        };
        keeper.with_agent(|agent| {
            agent.peers.remove(&peer);
            agent.turns.hear(&json!({"peer": peer}).to_string());
        });
    }

    /// The agent has ended.
    pub(crate) fn close(&self, keeper: &Keeper) {
        if self.server.is_some() {
            let is_served =
                |held: &mut Held| held.agent.as_ref().is_some_and(|agent| !agent.peers.is_empty());
            let lingers = is_served(&mut keeper.wait_while(CLOSING, is_served));
            if lingers {
                keeper.end_tree();
            }
        }
        self.alias.iter().for_each(|alias| drop(std::fs::remove_file(alias)));
    }
}

/// Returns when the hook has gone.
fn answer_hook(keeper: &Keeper, peer: u64, mut connection: &os::Socket) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new(connection.take(limits::FRAME as u64)).read_until(b'\n', &mut line)?;
    let call: Value = folder::decode("a hook's call", &line).map_err(io::Error::other)?;
    let input = Input::feed(connection.try_clone()?);
    let event = &call["event"];
    let settings = event["transcript_path"].as_str().and_then(|path| Path::new(path).ancestors().nth(3));
    keeper.with_agent(|agent| {
        agent.peers.insert(peer, input);
        if let Some(conversation) = event["transcript_path"].as_str() {
            agent.count(|transcripts| transcripts.look(Path::new(conversation)));
            agent.may_write = true;
        }
        if let Some(settings) = settings.filter(|_| event["hook_event_name"] == "UserPromptSubmit") {
            agent.status = Some((settings.join("sessions"), event["session_id"].clone()));
        }
    });
    keeper.hear(peer, "hook", &call);
    io::copy(&mut connection, &mut io::sink()).map(drop)
}

impl Server {
    /// Joins the view's WebSocket to a new server's pipes, and returns when the server has ended.
    fn bridge(&self, keeper: &Keeper, peer: u64, connection: &os::Socket) -> io::Result<()> {
        let longest = Some(LONGEST_MESSAGE);
        let config = WebSocketConfig::default().max_frame_size(longest).max_message_size(longest);
        let accepted = tungstenite::accept_with_config(connection, Some(config));
        let mut from_view = accepted.map_err(|cause| io::Error::other(cause.to_string()))?;
        let mut to_view = WebSocket::from_raw_socket(connection, Role::Server, None);

        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.cwd).env_clear().envs(self.environment.clone());
        // The keeper reaps all its children in one place.
        command.stdin(stdin).stdout(stdout).stderr(Stdio::null());
        child::spawn(command)?;
        keeper.with_agent(|agent| drop(agent.peers.insert(peer, Input::feed(child::into_file(input)))));

        thread::scope(|scope| {
            scope.spawn(move || {
                while let Ok(message @ (Message::Text(_) | Message::Ping(_) | Message::Pong(_))) =
                    from_view.read()
                {
                    if let Ok(message) = serde_json::from_slice(&message.into_data()) {
                        keeper.hear(peer, "view", &message);
                    }
                }
                let _ = from_view.flush();
                keeper.with_agent(|agent| agent.peers.get(&peer).into_iter().for_each(Input::close));
            });
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                let Ok(message) = serde_json::from_str(&line) else { continue };
                keeper.hear(peer, "server", &message);
                if !view::is_ours(&message) {
                    let _ = to_view.send(Message::text(line));
                }
            }
            connection.shutdown(Shutdown::Both)
        })
    }
}
