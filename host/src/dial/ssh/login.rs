//! The built-in client's login: keys, then whatever must be typed, for as many rounds as the server wants.

use std::collections::VecDeque;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Challenge};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, load_secret_key};
use russh::{MethodKind, SendError, Signer};
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::connection::{Connection, unreachable_host};
use super::identities::{self, Holder, Identity};
use super::target::{Failure, Ssh};
use crate::dial::bootstrap::PATIENCE;
use crate::dial::os;
use crate::dial::prompter::Prompter;

pub(super) struct Login<'a, 'b> {
    pub(super) ssh: &'a Ssh<'a>,
    pub(super) connection: &'a mut Connection,
    pub(super) prompter: &'a mut Prompter<'b>,
    pub(super) may_type_secrets: bool,
    pub(super) may_hand_over: bool,
}

/// What came of offering a key.
enum Offered {
    Answered(AuthResult),
    /// Why it could not be used.
    Unusable(String),
}

/// Stands in for a locked key, to learn whether the server wants it before its passphrase is asked.
struct Locked;

enum Probe {
    Wanted,
    Closed,
}

impl From<SendError> for Probe {
    fn from(_: SendError) -> Self {
        Self::Closed
    }
}

impl Signer for Locked {
    type Error = Probe;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        _: Option<HashAlg>,
        _: Vec<u8>,
    ) -> Result<Vec<u8>, Probe> {
        Err(Probe::Wanted)
    }
}

impl Login<'_, '_> {
    pub(super) async fn run(mut self) -> Result<(), Failure> {
        let settings = &self.ssh.settings;
        let (user, limit) = (self.user(), self.limit());
        let first = timeout(limit, self.connection.handle.authenticate_none(user)).await;
        let mut result = self.settle(first)?;
        let (mut agent, in_agent) = self.agent().await.unzip();
        let mut keys = VecDeque::from(identities::gather(settings, &in_agent.unwrap_or_default()));
        let (mut challenges, mut passwords) = (self.tries(), self.tries());
        let mut tried = Vec::new();
        while let AuthResult::Failure { remaining_methods: wanted, .. } = result.clone() {
            // russh reports a closed connection as a refusal that leaves nothing to try.
            if wanted.is_empty() && self.connection.handle.is_closed() {
                return Err(self.lost("the connection closed during the login"));
            }
            let may = |method: MethodKind, keyword| {
                wanted.contains(&method)
                    && !settings.is_off(keyword)
                    && settings.allows("preferredauthentications", (&method).into())
            };
            // With a Kerberos ticket, OpenSSH would get in without asking anything.
            let kerberos = settings.is_on("gssapiauthentication")
                && may(MethodKind::GssapiWithMic, "gssapiauthentication");
            let may_type =
                self.may_type_secrets && !(kerberos && self.may_hand_over && !self.prompter.has_answered());
            if may(MethodKind::PublicKey, "pubkeyauthentication")
                && let Some(key) = keys.pop_front()
            {
                match self.offer(&key, agent.as_mut()).await? {
                    Offered::Answered(answer) => {
                        result = answer;
                        tried.push(key.label());
                    }
                    Offered::Unusable(why) => tried.push(format!("{} ({why})", key.label())),
                }
            } else if may_type
                && challenges > 0
                && may(MethodKind::KeyboardInteractive, "kbdinteractiveauthentication")
            {
                let was_asked;
                (result, was_asked) = self.answer_challenges().await?;
                challenges = if was_asked { challenges - 1 } else { 0 };
                tried.extend(was_asked.then(|| "your answers".to_owned()));
            } else if may_type && passwords > 0 && may(MethodKind::Password, "passwordauthentication") {
                passwords -= 1;
                result = self.give_password().await?;
                tried.push("your password".to_owned());
            } else {
                tried.dedup();
                let wanted = wanted.iter().map(<&str>::from).collect::<Vec<_>>().join(" or ");
                let tried = if tried.is_empty() {
                    "nothing to offer".to_owned()
                } else {
                    format!("tried {}", tried.join(", "))
                };
                let detail = format!("for {} it wants {wanted}; {tried}", self.user());
                return Err(self.refused(&detail));
            }
        }
        Ok(())
    }

    fn user(&self) -> String {
        self.ssh.settings.text("user").unwrap_or_default().to_owned()
    }

    /// With someone there, the server or the agent may be waiting for their approval.
    fn limit(&self) -> Duration {
        if self.prompter.is_present() { 4 * PATIENCE } else { PATIENCE }
    }

    /// How often each secret may be asked for.
    fn tries(&self) -> u64 {
        let settings = &self.ssh.settings;
        if !self.prompter.is_interactive() || settings.is_on("batchmode") {
            return 0;
        }
        settings.text("numberofpasswordprompts").and_then(|count| count.parse().ok()).unwrap_or(3)
    }

    fn refused(&self, detail: &str) -> Failure {
        let error = self.ssh.login_failed(detail, self.prompter);
        if self.may_type_secrets { Failure::Refused(error) } else { Failure::Final(error) }
    }

    /// A broken connection is worth another dial, but not one that the server ended.
    fn lost(&self, cause: impl Display) -> Failure {
        match self.connection.farewell() {
            Some(said) => self.refused(&format!("{said:.200}")),
            None => unreachable_host(self.ssh, cause).into(),
        }
    }

    fn settle<T>(&self, reply: Result<Result<T, russh::Error>, Elapsed>) -> Result<T, Failure> {
        reply.map_err(|_| self.lost("the login timed out"))?.map_err(|cause| self.lost(cause))
    }

    async fn agent(&mut self) -> Option<(AgentClient<os::AgentStream>, Vec<AgentIdentity>)> {
        let socket = self.ssh.settings.agent(self.ssh.agent.clone())?;
        let binding = self.connection.handle.agent_session_binding().cloned();
        let list = async {
            let mut agent = os::connect_agent(socket).await?;
            // Keys that are restricted to certain hosts need this; older agents refuse it.
            if let Some(binding) = binding {
                let _ = agent.bind_session(&binding, false).await;
            }
            let identities = agent.request_identities().await.ok()?;
            Some((agent, identities))
        };
        timeout(PATIENCE, list).await.ok()?
    }

    async fn offer(
        &mut self,
        identity: &Identity,
        agent: Option<&mut AgentClient<os::AgentStream>>,
    ) -> Result<Offered, Failure> {
        let (user, limit) = (self.user(), self.limit());
        let mut hash = None;
        if identity.public.as_ref().is_none_or(|public| public.public_key().algorithm().is_rsa()) {
            let best = timeout(limit, self.connection.handle.best_supported_rsa_hash()).await;
            hash = self.settle(best)?.unwrap_or(Some(HashAlg::Sha256));
        }
        let path = match (&identity.holder, &identity.public, agent) {
            (Holder::File(path), ..) => path,
            (Holder::Agent, Some(public), Some(agent)) => {
                let answer = self.offer_through(public, hash, agent).await?;
                return Ok(
                    answer.map_or_else(|cause| Offered::Unusable(cause.to_string()), Offered::Answered)
                );
            }
            (Holder::Agent, ..) => return Ok(Offered::Unusable("the agent has gone".to_owned())),
        };
        let key = match load_secret_key(path, None) {
            Ok(key) => key,
            Err(keys::Error::KeyIsEncrypted) if self.tries() == 0 => {
                return Ok(Offered::Unusable("it needs its passphrase".to_owned()));
            }
            Err(keys::Error::KeyIsEncrypted) => {
                if let Some(public) = &identity.public {
                    match self.offer_through(public, hash, &mut Locked).await? {
                        Ok(answer) => return Ok(Offered::Answered(answer)),
                        Err(Probe::Closed) => return Err(self.lost("the connection closed during the login")),
                        Err(Probe::Wanted) => {}
                    }
                }
                match self.unlock(path).await? {
                    Some(key) => key,
                    None => return Ok(Offered::Unusable("the passphrase is wrong".to_owned())),
                }
            }
            Err(cause) => return Ok(Offered::Unusable(cause.to_string())),
        };
        let (key, handle) = (PrivateKeyWithHashAlg::new(Arc::new(key), hash), &mut self.connection.handle);
        let answer = match &identity.public {
            Some(AgentIdentity::Certificate { certificate, .. }) => {
                timeout(limit, handle.authenticate_openssh_cert(user, key, certificate.clone())).await
            }
            _ => timeout(limit, handle.authenticate_publickey(user, key)).await,
        };
        self.settle(answer).map(Offered::Answered)
    }

    async fn offer_through<S: Signer>(
        &mut self,
        public: &AgentIdentity,
        hash: Option<HashAlg>,
        signer: &mut S,
    ) -> Result<Result<AuthResult, S::Error>, Failure> {
        let (user, limit) = (self.user(), self.limit());
        let handle = &mut self.connection.handle;
        let answer = match public.clone() {
            AgentIdentity::PublicKey { key, .. } => {
                timeout(limit, handle.authenticate_publickey_with(user, key, hash, signer)).await
            }
            AgentIdentity::Certificate { certificate, .. } => {
                timeout(limit, handle.authenticate_certificate_with(user, certificate, hash, signer)).await
            }
        };
        self.settle(answer.map(Ok))
    }

    async fn unlock(&mut self, path: &Path) -> Result<Option<PrivateKey>, Failure> {
        for _ in 0..self.tries() {
            let passphrase =
                self.prompter.ask(format!("Enter passphrase for key '{}': ", path.display()), true).await?;
            if passphrase.is_empty() {
                break;
            }
            let path = path.to_owned();
            if let Ok(Ok(key)) = spawn_blocking(move || load_secret_key(path, Some(&passphrase))).await {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    async fn give_password(&mut self) -> Result<AuthResult, Failure> {
        let (user, limit) = (self.user(), self.limit());
        let password =
            self.prompter.ask(format!("{user}@{}'s password: ", self.ssh.settings.host_name()), true).await?;
        let answer = timeout(limit, self.connection.handle.authenticate_password(user, password)).await;
        self.settle(answer)
    }

    /// Also says whether the server asked anything.
    async fn answer_challenges(&mut self) -> Result<(AuthResult, bool), Failure> {
        let (user, limit) = (self.user(), self.limit());
        // As the server words the prompts, they say whose they are.
        let asker = format!("({user}@{})", self.ssh.settings.host_name());
        let mut reply =
            timeout(limit, self.connection.handle.authenticate_keyboard_interactive_start(user, None)).await;
        let mut was_asked = false;
        loop {
            match self.settle(reply)? {
                Challenge::Success => return Ok((AuthResult::Success, was_asked)),
                Challenge::Failure { remaining_methods, partial_success } => {
                    return Ok((AuthResult::Failure { remaining_methods, partial_success }, was_asked));
                }
                Challenge::InfoRequest { name, instructions, prompts } => {
                    for text in [name, instructions].iter().filter(|text| !text.trim().is_empty()) {
                        self.prompter.step(format!("{:.4096}", text.trim()));
                    }
                    let mut answers = Vec::new();
                    for prompt in prompts {
                        was_asked = true;
                        answers.push(
                            self.prompter
                                .ask(format!("{asker} {:.4096}", prompt.prompt), !prompt.echo)
                                .await?,
                        );
                    }
                    let handle = &mut self.connection.handle;
                    reply = timeout(limit, handle.authenticate_keyboard_interactive_respond(answers)).await;
                }
            }
        }
    }
}
