//! What a child inherits: the environment of the person who asked for it, or else that of a login.

use std::time::{Instant, SystemTime};

use tokio::sync::{Mutex, watch};
use towline_proto::MachineKind;
use towline_proto::alerts::Target;

use super::environment::{Variables, without_identity};
use super::login;
use crate::environments::{self, Environment, SSH_AGENT_VARIABLE};
use crate::os::processes;
use crate::prelude::*;
use crate::{Home, variables};

/// What describes one shell, its terminal, or the agent or git command that it runs under.
const INCIDENTAL: &str = "_ COLUMNS LINES OLDPWD PWD SHLVL STY TERM TMUX TMUX_PANE PS1 GIT_DIR \
    GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_PREFIX CLAUDECODE CLAUDE_CODE_ENTRYPOINT \
    CLAUDE_CODE_MESSAGING_SOCKET CODEX_SANDBOX CODEX_SANDBOX_NETWORK_DISABLED GEMINI_CLI";
/// A profile may read any file, so it is read again for a worker once this many times as long has
/// passed as reading it took.
const REREAD_RATIO: u32 = 20;
/// For Towline's own git, and for a profile that leaves one more SSH agent behind each time.
const REREAD_SELDOM: Duration = Duration::from_secs(10 * 60);
/// A relay that its link has started gets that link within this.
const FIRST_LINK: Duration = Duration::from_secs(2);

pub(crate) struct Inheritance {
    home: Home,
    started: tokio::time::Instant,
    /// What the latest link was given on this machine.
    linked: watch::Sender<Option<Environment>>,
    latest: Mutex<Option<Login>>,
}

struct Login {
    /// What it was read from: its seed, and when each profile last changed.
    sources: (Environment, Vec<Option<SystemTime>>),
    read_at: Instant,
    took: Duration,
    environment: Environment,
    lack: Option<String>,
    had_agent: bool,
}

fn has_agent(environment: &Environment) -> bool {
    let socket = environment.variables.get(OsStr::new(SSH_AGENT_VARIABLE));
    socket.is_some_and(|socket| environments::is_live(socket.as_ref()))
}

impl Inheritance {
    pub(super) fn new(home: &Home) -> Self {
        if environments::ssh_agent(&home.path).is_none() {
            environments::offer_ssh_agent(&home.path, &std::env::vars_os().collect());
        }
        let is_dialled = !matches!(home.kind, MachineKind::Host | MachineKind::Team);
        let linked = watch::Sender::new((!is_dialled).then(Environment::default));
        Self { home: home.clone(), started: tokio::time::Instant::now(), linked, latest: Mutex::default() }
    }

    /// Takes what sshd, WSL or a container gave the process that has brought a link.
    pub(super) fn note_link(&self, pid: u32) {
        let entries =
            processes::inspect(pid, &[processes::Detail::Environment], |it| Some(it.environ().to_vec()))
                .unwrap_or_default();
        let pairs = entries.iter().filter_map(|entry| entry.to_str()?.split_once('='));
        let mut all = Variables::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
        environments::offer_ssh_agent(&self.home.path, &all);
        all.remove(OsStr::new(SSH_AGENT_VARIABLE));

        // A link such as `sh` hands on the environment of whichever shell started the host.
        let hosts = all.remove(OsStr::new(variables::INHERITED)).map(|it| it.to_string_lossy().into_owned());
        all.retain(|name, value| hosts.as_ref().is_none_or(|it| !it.contains(&variables::mark(name, value))));
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let umask =
            status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
        let linked =
            Environment { variables: without_identity(all), umask: umask.filter(|_| hosts.is_none()) };
        self.linked.send_replace(Some(linked));
    }

    /// For a worker, with what it lacks if the profile could not be read to its end.
    pub(super) async fn login(&self) -> (Environment, Option<String>) {
        self.read(|it| match it.environment.variables.contains_key(OsStr::new("SSH_AGENT_PID")) {
            true => REREAD_SELDOM,
            false => it.took * REREAD_RATIO,
        })
        .await
    }

    /// For Towline's own git, which runs in a caller's environment only to commit and push as them.
    pub(super) async fn for_git(&self) -> Environment {
        self.read(|_| REREAD_SELDOM).await.0
    }

    async fn read(&self, lifetime: impl Fn(&Login) -> Duration) -> (Environment, Option<String>) {
        let mut links = self.linked.subscribe();
        let _ = tokio::time::timeout_at(self.started + FIRST_LINK, links.wait_for(Option::is_some)).await;
        let mut seed = crate::launch::login::seed(links.borrow().clone().unwrap_or_default());
        let agent = environments::ssh_agent(&self.home.path);
        seed.variables.extend(agent.map(|link| (SSH_AGENT_VARIABLE.into(), link.into())));
        let profiles = login::profiles(&std::env::home_dir().unwrap_or_default());
        let sources = (seed, profiles.iter().map(|file| file.metadata().ok()?.modified().ok()).collect());

        let mut latest = self.latest.lock().await;
        let is_current = |it: &Login| {
            let has_lost_agent = it.had_agent && !has_agent(&it.environment);
            it.sources == sources && it.read_at.elapsed() < lifetime(it) && !has_lost_agent
        };
        let login = match latest.take().filter(is_current) {
            Some(login) => login,
            None => {
                let began = Instant::now();
                let (environment, lack) = login::probe(sources.0.clone(), login::PATIENCE).await;
                let (took, had_agent) = (began.elapsed(), has_agent(&environment));
                Login { sources, read_at: Instant::now(), took, environment, lack, had_agent }
            }
        };
        let login = latest.insert(login);
        (self.fit(login.environment.clone()), login.lack.clone())
    }

    /// A shell's environment, as another process may have it.
    pub(super) fn fit(&self, Environment { variables, umask }: Environment) -> Environment {
        let mut variables = without_identity(variables);
        variables.retain(|name, _| !INCIDENTAL.split_whitespace().any(|incidental| name == incidental));
        // A config with a mistake in it may have left an earlier one's `[github]` in force.
        let config = self.home.may_host().then(|| self.home.config());
        if config.as_ref().is_some_and(|config| !config.as_ref().is_ok_and(|config| config.github.is_none()))
        {
            environments::remove_github_tokens(&mut variables);
        }
        for secret in config.iter().flatten().flat_map(|config| &config.notify).flat_map(Target::variables) {
            variables.remove(&crate::os::variable_name(secret.into()));
        }
        // The session that it came from may have ended since.
        let is_gone = |socket: &&mut OsString| !environments::is_live(Path::new(socket));
        if let Some(socket) = variables.get_mut(OsStr::new(SSH_AGENT_VARIABLE)).filter(is_gone)
            && let Some(live) = environments::ssh_agent(&self.home.path)
        {
            *socket = live.into();
        }
        Environment { variables, umask }
    }
}
