//! The demo's box: an SSH server on loopback that runs commands for one throwaway key.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::{env, fs, io};

use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PublicKey};
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId};
use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;
use towline_proto::{Error, Result};

pub(crate) const ALIAS: &str = "stand-in";
/// In the stage's folder.
pub(crate) const CONFIG: &str = "ssh_config";

pub(crate) struct StandIn {
    runtime: Runtime,
    home: PathBuf,
    reachable: watch::Sender<bool>,
}

impl StandIn {
    /// Writes the client's key, known hosts and config into `folder`.
    pub(super) fn start(folder: &Path) -> Result<Self> {
        Self::try_start(folder).map_err(Error::io("cannot start the demo's SSH server"))
    }

    fn try_start(folder: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let port = listener.local_addr()?.port();
        let (host_key, user_key, home) = (new_key()?, new_key()?, folder.join("box"));
        fs::create_dir(&home)?;
        let (key_file, known_hosts) = (folder.join("key"), folder.join("known_hosts"));
        user_key.write_openssh_file(&key_file, LineEnding::LF)?;
        fs::write(&known_hosts, format!("[127.0.0.1]:{port} {}\n", host_key.public_key().to_openssh()?))?;
        let (key_file, known_hosts) = (key_file.display(), known_hosts.display());
        let config = format!(
            "Host {ALIAS}\n  HostName 127.0.0.1\n  Port {port}\n  User demo\n  IdentitiesOnly yes\n  \
             IdentityAgent none\n  IdentityFile \"{key_file}\"\n  UserKnownHostsFile \"{known_hosts}\"\n"
        );
        fs::write(folder.join(CONFIG), config)?;

        let config = server::Config {
            keys: vec![host_key],
            auth_rejection_time_initial: Some(Default::default()),
            ..Default::default()
        };
        let (config, (reachable, watched)) = (Arc::new(config), watch::channel(true));
        let (key, user_home) = (user_key.public_key().clone(), home.clone());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let login = Login { key: key.clone(), home: user_home.clone(), channels: HashMap::new() };
                tokio::spawn(serve(socket, config.clone(), login, watched.clone()));
            }
        });
        Ok(Self { runtime, home, reachable })
    }

    /// Its user's home.
    pub(super) fn home(&self) -> &Path {
        &self.home
    }

    /// Drops every connection, and each new one until it is restored.
    pub(super) fn cut(&self) {
        self.reachable.send_replace(false);
    }

    pub(super) fn restore(&self) {
        self.reachable.send_replace(true);
    }

    /// Ends the server with the commands that it runs, and gives its user's home.
    pub(super) fn close(self) -> PathBuf {
        drop(self.runtime);
        self.home
    }
}

fn new_key() -> io::Result<PrivateKey> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(Ed25519Keypair::from_seed(&seed).into())
}

async fn serve(
    mut socket: TcpStream,
    config: Arc<server::Config>,
    login: Login,
    mut reachable: watch::Receiver<bool>,
) {
    // The session gets a pipe, so that the socket can be dropped under it with no goodbye.
    let (mut near, far) = tokio::io::duplex(256 * 1024);
    let _ = socket.set_nodelay(true);
    tokio::spawn(server::run_stream(config, far, login));
    tokio::select! {
        biased;
        _ = reachable.wait_for(|reachable| !reachable) => {}
        _ = tokio::io::copy_bidirectional(&mut socket, &mut near) => {}
    }
}

struct Login {
    key: PublicKey,
    home: PathBuf,
    channels: HashMap<ChannelId, Channel<Msg>>,
}

impl server::Handler for Login {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, _: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        Ok(if key.public_key.key_data() == self.key.key_data() { Auth::Accept } else { Auth::reject() })
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.channels.insert(channel.id(), channel);
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        line: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        let Some(channel) = self.channels.remove(&id) else { return session.channel_failure(id) };
        let child = Command::new("sh")
            .args(["-c", &format!("exec {}", String::from_utf8_lossy(line))])
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", &self.home)
            .env("SHELL", "/bin/sh")
            .current_dir(&self.home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        tokio::spawn(join(channel, child));
        session.channel_success(id)
    }
}

async fn join(channel: Channel<Msg>, mut child: Child) -> Option<()> {
    let (mut stdin, mut stdout, mut stderr) =
        (child.stdin.take()?, child.stdout.take()?, child.stderr.take()?);
    let (mut incoming, outgoing) = channel.split();
    tokio::spawn(async move { copy(&mut incoming.make_reader(), &mut stdin).await });
    let (mut out, mut err) = (outgoing.make_writer(), outgoing.make_writer_ext(Some(1)));
    tokio::try_join!(copy(&mut stdout, &mut out), copy(&mut stderr, &mut err)).ok()?;
    let status = child.wait().await.ok()?.code().unwrap_or(255);
    outgoing.exit_status(status.unsigned_abs()).await.ok()?;
    outgoing.close().await.ok()
}
