//! From what the host ordered to what this machine runs: the folder, the environment, the program.

use towline_proto::agents::{AgentLaunch, Protocol};
use towline_proto::calls::Warning;
use towline_proto::records::Mode;
use towline_proto::work::{Launch, Program, Size, Variable};
use towline_proto::{Actor, EnvironmentId};

use super::agent::as_agent;
use super::environment::{Child, Variables};
use super::inheritance::Inheritance;
use super::{conversation, login, orca, scratch};
use crate::Home;
use crate::agents::configured::Agent;
use crate::environments::{self, Environment};
use crate::os::{self, child};
use crate::prelude::*;
use crate::process::{Folder, Plan, State, Wiring, folder};

const SCREEN: Size = Size { rows: 40, cols: 120 };

pub(crate) struct Planner {
    pub(super) home: Home,
    /// `<home>/bin/towline`, which also runs the keepers.
    pub(super) cli: PathBuf,
    pub(super) inheritance: Inheritance,
}

impl Planner {
    pub(super) fn new(home: &Home) -> Result<Self> {
        let cli = home.installed_binary();
        if !home.is_dialled() || !cli.exists() {
            child::link_to_self(&cli).map_err(Error::io(format!("cannot make {}", cli.display())))?;
        }
        Ok(Self { home: home.clone(), cli, inheritance: Inheritance::new(home) })
    }

    /// The one that a caller saved under this id, or else the login environment.
    pub(super) async fn environment_of(&self, id: Option<&EnvironmentId>) -> Result<Environment> {
        Ok(match id {
            Some(id) => self.inheritance.fit(environments::load(&self.home.path, id)?),
            None => self.inheritance.login().await.0,
        })
    }

    /// For what can do without the caller's, which a restore into another home loses.
    pub(super) async fn environment_or_login(&self, id: Option<&EnvironmentId>) -> Environment {
        match id.map(|id| environments::load(&self.home.path, id)) {
            Some(Ok(callers)) => self.inheritance.fit(callers),
            _ => self.inheritance.login().await.0,
        }
    }

    /// What the launch in `folder` inherits, and so do its setup command and its check. The warnings
    /// say what that lacks.
    pub(super) async fn inherited(
        &self,
        launch: &Launch,
        folder: &Folder,
    ) -> Result<(Environment, Vec<Warning>)> {
        let is_exec = launch.piped || launch.screen.is_some();
        Ok(match Environment::read(&folder.environment())? {
            _ if launch.env_is_whole => Default::default(),
            Some(callers) if is_exec => (callers, Vec::new()),
            Some(callers) => (self.inheritance.fit(callers), Vec::new()),
            None => {
                let (login, lack) = self.inheritance.login().await;
                let lost = "the environment of the shell that asked for it is no longer saved, so it has that of a login";
                let lacks = [
                    ("environment_lost", launch.environment.as_ref().map(|_| lost.into())),
                    ("login_profile", lack),
                ];
                let warning =
                    |(code, message): (&str, _)| Some(Warning { code: code.into(), message: message? });
                (login, lacks.into_iter().filter_map(warning).collect())
            }
        })
    }

    /// The error is the launch's last state.
    pub(super) async fn plan(
        &self,
        launch: &Launch,
        Environment { variables: mut inherited, umask }: Environment,
        folder: &Folder,
        secret: &str,
    ) -> Result<Plan, State> {
        let agent = match &launch.program {
            Program::Agent(asked) => {
                Some((self.agent(asked).map_err(|why| folder::failed("command", why))?, &**asked))
            }
            _ => None,
        };
        if let Some((agent, _)) = &agent {
            environments::remove_github_tokens(&mut inherited);
            agent.prepare(&mut inherited);
        }
        for variable in &launch.env {
            let name = &variable.name;
            let lost = || match launch.resumes {
                Some(_) => {
                    format!("the value of {name} is no longer saved, as after a release; start a new chat")
                }
                None => format!("the value of {name} {}", Variable::LOST),
            };
            let value = variable.value.as_ref().ok_or_else(|| folder::failed("environment", lost()))?;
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
            Ok(_) => return Err(folder::failed("folder", format!("{} is not a folder", cwd.display()))),
            Err(cause) => {
                return Err(folder::failed(
                    "folder",
                    format!("cannot use the folder {}: {cause}", cwd.display()),
                ));
            }
        }
        environment.insert("PWD".into(), cwd.clone().into());
        scratch::provide(&self.home.path, &launch.actor)
            .await
            .map_err(|error| folder::failed("folder", error))?;
        self.equip_for_orca(launch.orca_compat, &mut environment)
            .map_err(|error| folder::failed("environment", error))?;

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
            .map_err(|why| folder::failed("command", why))?
            .unzip();
        if let (Wiring::Chat(protocol), Some(agent)) = (&wiring, &agent) {
            conversation::prepare(
                launch,
                (*protocol, agent.conversation.clone()),
                &environment,
                &cwd,
                folder,
            )
            .await
            .map_err(|error| folder::failed("spawn", error))?;
        }
        let shell = || login::shell(&environment).into_os_string();
        let arguments: Vec<OsString> = match &launch.program {
            Program::Command(given) => words.as_ref().unwrap_or(given).iter().map(Into::into).collect(),
            Program::Agent(_) => words.iter().flatten().map(Into::into).collect(),
            Program::Shell(None) => vec![shell()],
            Program::Shell(Some(line)) => {
                [shell()].into_iter().chain(child::LINE_FLAGS.map(Into::into)).chain([line.into()]).collect()
            }
        };
        let name = arguments.first().ok_or_else(|| folder::failed("command", "no command was given"))?;
        let program = find(name, &environment, &cwd)?.into();
        Ok(Plan {
            program,
            arguments,
            cwd: cwd.into(),
            environment: environment.into_iter().collect(),
            umask,
            wiring,
            attended: launch.screen.is_some(),
            agent,
            budget: launch.budget,
        })
    }

    /// The config is read for each launch, so a change needs no restart.
    pub(super) fn agent(&self, asked: &AgentLaunch) -> Result<Agent, String> {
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
        let mut command = tokio::process::Command::from(os::shell_line(line));
        let (mut environment, _) = self.inheritance.login().await;
        environment.variables = child.environment(environment.variables);
        self.equip_for_orca(false, &mut environment.variables)?;
        environment.give_to(command.as_std_mut());
        command.current_dir(user_home()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        child::detach(command.as_std_mut());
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
        folder::failed("command", format!("the command {} was not found {place}", name.display()))
    })
}
