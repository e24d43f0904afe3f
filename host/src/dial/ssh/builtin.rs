//! The built-in client: connecting, trusting the server and running `sh`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use russh::client::{self, Config, Msg};
use russh::keys::{Algorithm, HashAlg};
use russh::{Channel, ChannelMsg, Disconnect, Preferred};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use towline_proto::Result;

use super::connection::{self, Connection, Heard, Listener, Socket};
use super::known_hosts::{HostKey, KnownHosts, Verdict};
use super::login::Login;
use super::settings::Settings;
use super::target::{Failure, Ssh, host_key_mismatch};
use crate::dial::bootstrap::PATIENCE;
use crate::dial::prompter::Prompter;
use crate::dial::shell::{Carrier, GRACE, Shell};

pub(super) async fn open(
    ssh: &Ssh<'_>,
    may_hand_over: bool,
    prompter: &mut Prompter<'_>,
) -> Result<Shell, Failure> {
    let known = KnownHosts::load(&ssh.settings)?;
    let mut connection = connect(ssh, &known, prompter).await?;
    let key = connection
        .heard
        .host_key
        .get()
        .ok_or_else(|| connection::unreachable_host(ssh, "it showed no host key"))?;
    let may_type_secrets = trust(ssh, &known, key, prompter).await?;
    Login { ssh, connection: &mut connection, prompter, may_type_secrets, may_hand_over }.run().await?;
    let start = async {
        let channel = connection.handle.channel_open_session().await?;
        channel.exec(true, "sh").await.map(|()| channel)
    };
    let channel = timeout(PATIENCE, start).await.unwrap_or(Err(russh::Error::ConnectionTimeout));
    Ok(carry(connection, channel.map_err(|cause| connection::unreachable_host(ssh, cause))?))
}

async fn connect(
    ssh: &Ssh<'_>,
    known: &KnownHosts<'_>,
    prompter: &Prompter<'_>,
) -> Result<Connection, Failure> {
    let (settings, limit) = (&ssh.settings, ssh.connect_timeout(prompter));
    // A static build has no plug-ins for names, such as those of mDNS, so OpenSSH may know one that it does not.
    let found = timeout(limit, lookup_host((settings.host_name(), settings.port()?))).await;
    let addresses = found
        .map_err(|late| connection::unreachable_host(ssh, late))?
        .map_err(|cause| Failure::Refused(connection::unreachable_host(ssh, cause)))?;
    let (stream, socket) = reach(settings, addresses.collect(), limit)
        .await
        .map_err(|cause| connection::unreachable_host(ssh, cause))?;
    let config = Config {
        preferred: preferences(settings, known),
        keepalive_interval: Some(Duration::from_secs(settings.number("serveraliveinterval").unwrap_or(30))),
        keepalive_max: settings.number("serveralivecountmax").unwrap_or(3) as usize,
        // The default of 2 MiB would hold a transfer to that much in each round trip.
        window_size: 16 << 20,
        ..Config::default()
    };
    let heard = Arc::new(Heard::default());
    let listener = Listener { heard: heard.clone(), notes: prompter.notes().map(|notes| notes.downgrade()) };
    match timeout(limit, client::connect_stream(Arc::new(config), stream, listener)).await {
        Ok(Ok(handle)) => Ok(Connection { handle, heard, _socket: socket }),
        Ok(Err(cause @ russh::Error::NoCommonAlgo { .. })) => {
            Err(Failure::Refused(connection::unreachable_host(ssh, cause)))
        }
        Ok(Err(cause)) => Err(connection::unreachable_host(ssh, cause).into()),
        Err(_) => {
            Err(connection::unreachable_host(ssh, format!("no SSH server answered in {} s", limit.as_secs()))
                .into())
        }
    }
}

async fn reach(
    settings: &Settings,
    addresses: Vec<SocketAddr>,
    limit: Duration,
) -> io::Result<(TcpStream, Socket)> {
    let is_wanted = |address: &SocketAddr| match settings.text("addressfamily") {
        Some("inet") => address.is_ipv4(),
        Some("inet6") => address.is_ipv6(),
        _ => true,
    };
    let mut failure = io::Error::other("it has no address");
    for address in addresses.into_iter().filter(is_wanted) {
        match timeout(limit, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                let stream = stream.into_std()?;
                return Ok((TcpStream::from_std(stream.try_clone()?)?, Socket(stream)));
            }
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

/// russh's algorithms that the user's config allows, with the types of known host keys first.
fn preferences(settings: &Settings, known: &KnownHosts<'_>) -> Preferred {
    fn allowed<T: AsRef<str> + Clone>(settings: &Settings, keyword: &str, names: &[T]) -> Vec<T> {
        let is_extension = |name: &str| name.starts_with("ext-info-") || name.starts_with("kex-strict-");
        let is_allowed = |name: &&T| is_extension(name.as_ref()) || settings.allows(keyword, name.as_ref());
        names.iter().filter(is_allowed).cloned().collect()
    }
    let all = Preferred::DEFAULT;
    let mut keys = all.key.to_vec();
    keys.sort_by_key(|algorithm| !known.lists(algorithm));
    let is_certified = |algorithm: &&Algorithm| {
        (known.has_authority() || known.lists(algorithm))
            && settings.allows("hostkeyalgorithms", &algorithm.to_certificate_type())
    };
    Preferred {
        kex: allowed(settings, "kexalgorithms", &all.kex).into(),
        key: allowed(settings, "hostkeyalgorithms", &keys).into(),
        host_key_certificates: keys.iter().filter(is_certified).cloned().collect(),
        cipher: allowed(settings, "ciphers", &all.cipher).into(),
        mac: allowed(settings, "macs", &all.mac).into(),
        compression: all.compression,
    }
}

/// False where `StrictHostKeyChecking no` lets a wrong key pass: as with OpenSSH, such a server
/// may see a signature but never a password.
async fn trust(
    ssh: &Ssh<'_>,
    known: &KnownHosts<'_>,
    offered: &HostKey,
    prompter: &mut Prompter<'_>,
) -> Result<bool> {
    let (name, key) = (&known.name, &offered.key);
    let shown = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
    let is_lax = ssh.settings.is_off("stricthostkeychecking");
    match known.judge(offered) {
        Verdict::Known => return Ok(true),
        Verdict::Changed(_) | Verdict::Revoked(_) if is_lax => return Ok(false),
        Verdict::Changed(place) => {
            return Err(host_key_mismatch(format!(
                "the host key of {name} is {shown}, and {place} lists another"
            )));
        }
        Verdict::Revoked(place) => {
            return Err(host_key_mismatch(format!("the host key of {name}, {shown}, is revoked at {place}")));
        }
        Verdict::Unknown => {}
    }
    let accepted = match ssh.settings.text("stricthostkeychecking").unwrap_or("ask") {
        policy if policy == "accept-new" || is_lax || prompter.accepts_new_host_key() => true,
        "ask" if prompter.is_interactive() => {
            let question =
                format!("The host key of {name} is not known.\nIt is {shown}\nTrust it? (yes/no) ");
            let answer = prompter.ask(question, false).await?;
            answer.trim().eq_ignore_ascii_case("yes") || shown.ends_with(&format!(" {}", answer.trim()))
        }
        _ => false,
    };
    if !accepted {
        return Err(ssh.unknown_host_key(name, &shown));
    }
    if let Some(path) = known.record(key)? {
        prompter.step(format!("Recorded the host key {shown} in {}", path.display()));
    }
    Ok(true)
}

fn carry(connection: Connection, channel: Channel<Msg>) -> Shell {
    const BUFFER: usize = 64 * 1024;
    let ((input, mut outgoing), (output, mut incoming)) = (duplex(BUFFER), duplex(BUFFER));
    let (shell, Carrier { stderr, ended, dropped }) = Shell::new(input, output);
    let (mut reader, writer) = channel.split();
    let send = async move {
        let mut buffer = vec![0; BUFFER];
        while let Ok(count @ 1..) = outgoing.read(&mut buffer).await
            && writer.data_bytes(buffer[..count].to_vec()).await.is_ok()
        {}
        let _ = writer.eof().await;
        std::future::pending().await
    };
    let receive = async move {
        let mut status = None;
        while let Some(message) = reader.wait().await {
            match message {
                ChannelMsg::Data { data } => drop(incoming.write_all(&data).await),
                ChannelMsg::ExtendedData { data, .. } => stderr.push(&data),
                ChannelMsg::Eof => drop(incoming.shutdown().await),
                ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status as i32),
                ChannelMsg::Failure => {
                    stderr.push(b"the server runs no commands for this user\n");
                    break;
                }
                _ => {}
            }
        }
        let _ = ended.send(status);
    };
    tokio::spawn(async move {
        let abandoned = async {
            let _ = dropped.await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! { () = send => {}, () = receive => {}, () = abandoned => {} }
        let mut connection = connection;
        let leave = async {
            let _ = connection.handle.disconnect(Disconnect::ByApplication, "", "").await;
            (&mut connection.handle).await
        };
        let _ = timeout(GRACE, leave).await;
    });
    shell
}
