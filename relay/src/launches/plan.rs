//! From what the host ordered to what this machine runs: the folder, the environment, the program.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use tokio::sync::OnceCell;
use towline_proto::agents::{AgentLaunch, Protocol};
use towline_proto::github::TOKEN_VARIABLES;
use towline_proto::records::Mode;
use towline_proto::work::{Launch, Program, Size};
use towline_proto::{Actor, Error, MachineKind, Result};

use super::agent::{Agent, as_agent};
use super::environment::{Child, Variables, without_identity};
use super::folder::{Folder, State};
use super::protocol::{Plan, Wiring};
use super::{login, orca, os, scratch};
use crate::Home;

const SCREEN: Size = Size { rows: 40, cols: 120 };
/// What describes the shell or terminal that the relay happened to be started from.
const INCIDENTAL: [&str; 10] =
    ["_", "COLUMNS", "LINES", "OLDPWD", "PWD", "SHLVL", "STY", "TERM", "TMUX", "TMUX_PANE"];

pub(super) struct Planner {
    pub(super) home: Home,
    /// `<home>/bin/towline`, which also runs the keepers.
    pub(super) cli: PathBuf,
    /// The host was started by its user, in their environment.
    probes_login: bool,
    base: OnceCell<Variables>,
}

pub(super) fn failed(stage: &str, error: impl ToString) -> State {
    State::Failed { stage: stage.to_owned(), error: error.to_string() }
}

impl Planner {
    pub(super) fn new(home: &Home) -> Result<Self> {
        let is_host = home.kind == MachineKind::Host;
        let cli = home.installed_binary();
        if is_host || !cli.exists() {
            os::link_to_self(&cli).map_err(Error::io(format!("cannot make {}", cli.display())))?;
        }
        Ok(Self { home: home.clone(), cli, probes_login: !is_host, base: OnceCell::new() })
    }

    /// What every child on this machine starts from. A failure is not remembered.
    pub(super) async fn base(&self) -> Result<Variables> {
        let find = async || {
            let mut base = without_identity(std::env::vars_os().collect());
            if self.probes_login {
                base = login::probe(base, login::PATIENCE).await?;
            }
            base.retain(|name, _| !INCIDENTAL.iter().any(|incidental| name == incidental));
            Ok(base)
        };
        let mut base = self.base.get_or_try_init(find).await?.clone();
        // A config with a mistake in it may have left an earlier one's `[github]` in force.
        if self.home.is_host() && !self.home.config().is_ok_and(|config| config.github.is_none()) {
            base.retain(|name, _| !TOKEN_VARIABLES.iter().any(|token| name.eq_ignore_ascii_case(token)));
        }
        Ok(base)
    }

    /// The error is the launch's last state.
    pub(super) async fn plan(&self, launch: &Launch, folder: &Folder, secret: &str) -> Result<Plan, State> {
        let mut inherited = Variables::new();
        if !launch.env_is_whole {
            inherited = self.base().await.map_err(|error| failed("environment", error))?;
        }
        let agent = match &launch.program {
            Program::Agent(asked) => {
                Some((self.agent(asked).map_err(|why| failed("command", why))?, &**asked))
            }
            _ => None,
        };
        if let Some((agent, _)) = &agent {
            agent.prepare(&mut inherited);
        }
        for variable in &launch.env {
            let name = &variable.name;
            let lost = || format!("the value of {name} was lost in a restart, since values are never stored");
            let value = variable.value.as_ref().ok_or_else(|| failed("environment", lost()))?;
            inherited.insert(name.into(), value.into());
        }
        let child = Child {
            actor: &launch.actor,
            launch: Some((folder, secret)),
            home: &self.home.path,
            cli: &self.cli,
        };
        let mut environment = child.environment(inherited);

        let cwd = working_folder(launch.cwd.as_deref(), &user_home());
        match cwd.metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(failed("folder", format!("{} is not a folder", cwd.display()))),
            Err(cause) => {
                return Err(failed("folder", format!("cannot use the folder {}: {cause}", cwd.display())));
            }
        }
        environment.insert("PWD".into(), cwd.clone().into());
        scratch::provide(&self.home.path, &launch.actor).await.map_err(|error| failed("folder", error))?;
        self.equip_for_orca(launch.orca_compat, &mut environment)
            .map_err(|error| failed("environment", error))?;

        let wiring = match launch.mode {
            Mode::Chat => Wiring::Chat(agent.as_ref().map_or(Protocol::Lines, |(agent, _)| agent.protocol)),
            Mode::Terminal if launch.piped => Wiring::Piped,
            Mode::Terminal => {
                environment.entry("TERM".into()).or_insert_with(|| "xterm-256color".into());
                Wiring::Terminal(launch.screen.unwrap_or(SCREEN))
            }
        };
        let (words, agent) = as_agent(launch, agent, &mut environment, &cwd, folder)
            .await
            .map_err(|why| failed("command", why))?
            .unzip();
        let shell = || login::shell(&environment).into_os_string();
        let arguments: Vec<OsString> = match &launch.program {
            Program::Command(given) => words.as_ref().unwrap_or(given).iter().map(Into::into).collect(),
            Program::Agent(_) => words.iter().flatten().map(Into::into).collect(),
            Program::Shell(None) => vec![shell()],
            Program::Shell(Some(line)) => {
                [shell()].into_iter().chain(os::LINE_FLAGS.map(Into::into)).chain([line.into()]).collect()
            }
        };
        let name = arguments.first().ok_or_else(|| failed("command", "no command was given"))?;
        let program = find(name, &environment, &cwd)?.into();
        Ok(Plan {
            program,
            arguments,
            cwd: cwd.into(),
            environment: environment.into_iter().collect(),
            wiring,
            attended: launch.screen.is_some(),
            agent,
        })
    }

    /// The config is read for each launch, so a change needs no restart.
    fn agent(&self, asked: &AgentLaunch) -> Result<Agent, String> {
        let config = self.home.config().map_err(|error| error.message)?;
        Agent::resolve(asked, config.agents.get(&asked.name))
    }

    /// Either the host's config or this machine's can ask for it.
    fn equip_for_orca(&self, host_asks: bool, environment: &mut Variables) -> Result<()> {
        let own = || self.home.config().inspect_err(|error| tracing::warn!("{error}"));
        if host_asks || own().is_ok_and(|config| config.orca_compat) {
            orca::equip(environment, &self.home.path)?;
        }
        Ok(())
    }

    /// Runs `line` as `actor`, and returns when it has ended.
    pub(super) async fn wake(&self, actor: &Actor, line: &str) -> Result<std::process::ExitStatus> {
        use std::process::Stdio;
        let child = Child { actor, launch: None, home: &self.home.path, cli: &self.cli };
        let mut command = tokio::process::Command::from(crate::sys::shell_line(line));
        let mut environment = child.environment(self.base().await?);
        self.equip_for_orca(false, &mut environment)?;
        command.env_clear().envs(environment);
        command.current_dir(user_home()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        os::detach(command.as_std_mut());
        command.status().await.map_err(Error::io("cannot run the shell"))
    }
}

fn user_home() -> PathBuf {
    std::env::home_dir().filter(|home| home.is_dir()).unwrap_or_else(|| "/".into())
}

fn working_folder(cwd: Option<&str>, home: &Path) -> PathBuf {
    let cwd = Path::new(cwd.unwrap_or("~"));
    home.join(cwd.strip_prefix("~").unwrap_or(cwd)).components().collect()
}

fn find(name: &OsStr, environment: &Variables, cwd: &Path) -> Result<PathBuf, State> {
    let path = environment.get(OsStr::new("PATH"));
    which::which_in(name, path, cwd).map_err(|_| {
        let place = match path {
            Some(path) if Path::new(name).file_name() == Some(name) => {
                format!("on PATH ({})", path.display())
            }
            _ => format!("as an executable file, from {}", cwd.display()),
        };
        failed("command", format!("the command {} was not found {place}", name.display()))
    })
}
