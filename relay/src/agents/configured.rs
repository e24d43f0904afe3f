//! An agent as this machine runs it: its preset, under the host's config, under this relay's.

use towline_proto::agents::{AgentConfig, AgentLaunch, CommandLine, Protocol};

use super::adapter::{Adapter, Permissions};
use super::registry;
use crate::environments::Variables;
use crate::prelude::*;
use crate::process::protocol::agent::CliAccess;

const PERMISSIONS: [(&str, Permissions); 4] = [
    ("ask", Permissions::Ask),
    ("edit", Permissions::Edit),
    ("auto", Permissions::Auto),
    (towline_proto::agents::REVIEW_PROFILE, Permissions::Review),
];

pub(crate) struct Agent {
    pub(crate) adapter: &'static Adapter,
    pub(crate) protocol: Protocol,
    /// The program, with what selects its model, effort and permissions in any view.
    pub(super) command: Vec<String>,
    /// How many of those words are the command as it was configured.
    pub(super) configured: usize,
    pub(super) env: BTreeMap<String, String>,
}

impl Agent {
    /// `local` is this machine's table for it. The error is for the user.
    pub(crate) fn resolve(asked: &AgentLaunch, local: Option<&AgentConfig>) -> Result<Self, String> {
        let name = asked.name.as_str();
        let config = [asked.config.as_ref(), local].into_iter().flatten().cloned().reduce(overlay);
        let preset = AgentConfig::preset_protocol(name);
        if config.is_none() && preset.is_none() {
            let presets = Vec::from_iter(AgentConfig::PRESETS.iter().map(|(preset, _)| *preset)).join(", ");
            return Err(format!("there is no agent {name}: use {presets}, or define [agents.{name}]"));
        }
        let config = config.unwrap_or_default();
        let protocol = config.protocol.or(preset).unwrap_or(Protocol::Lines);
        let command = match config.command {
            Some(CommandLine::Words(words)) => words,
            Some(CommandLine::Program(program)) => vec![program],
            None => vec![name.to_owned()],
        };
        let program = command.first().ok_or_else(|| format!("the command of [agents.{name}] is empty"))?;
        let adapter =
            registry::find(protocol, |preset| name == preset || Path::new(program).ends_with(preset));
        let mut agent = Self { adapter, protocol, configured: command.len(), command, env: config.env };

        for (flag, value, spell) in
            [("--model", &asked.model, adapter.model), ("--effort", &asked.effort, adapter.effort)]
        {
            let Some(value) = value else { continue };
            let words = if is_value(value) {
                spell.map_or(Ok(Vec::new()), |it| it(value))
            } else {
                Err("it is not a name".into())
            };
            agent.command.extend(words.map_err(|why| format!("{name} cannot take {flag} {value:?}: {why}"))?);
        }

        let Some(chosen) = asked.permissions.as_ref().or(config.permissions.as_ref()) else {
            return Ok(agent);
        };
        let own = config.profiles.get(chosen);
        if let Some(base) = own.map_or(Some(chosen), |profile| profile.extends.as_ref()) {
            let Some((_, permissions)) = PERMISSIONS.iter().find(|(known, _)| known == base) else {
                let own = config.profiles.keys().filter(|_| own.is_none()).map(String::as_str);
                let known = Vec::from_iter(PERMISSIONS.iter().map(|(known, _)| *known).chain(own)).join(", ");
                return Err(format!("{name} has no permission profile {base:?}; it has {known}"));
            };
            let unmapped =
                || format!("{name} has no mode for {base:?}: define [agents.{name}.profiles.{base}]");
            agent.command.extend((adapter.permissions)(*permissions).ok_or_else(unmapped)?);
        }
        if let Some(profile) = own {
            agent.command.extend(profile.args.clone());
            agent.env.extend(profile.env.clone());
        }
        Ok(agent)
    }

    /// Changes what it inherits from this machine.
    pub(crate) fn prepare(&self, inherited: &mut Variables) {
        inherited.extend(self.env.iter().map(|(name, value)| (name.into(), value.into())));
        inherited.extend(self.adapter.variables.iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// The command in any view, with the flags that let it reach Towline unprompted.
    pub(crate) fn command(&self, reach: &CliAccess) -> Vec<String> {
        [self.command.clone(), (self.adapter.reach)(reach)].concat()
    }

    pub(crate) fn chat_command(&self, reach: &CliAccess, conversation: Option<&str>) -> Vec<String> {
        let mut words = self.command(reach);
        words.extend(self.adapter.server.map(String::from).filter(|server| !words.contains(server)));
        words.extend((self.adapter.chat)(conversation));
        words
    }
}

/// Whether a word can follow a flag without being read as another.
pub(crate) fn is_value(word: &str) -> bool {
    !word.is_empty() && !word.starts_with('-') && !word.contains(char::is_control)
}

fn overlay(mut under: AgentConfig, over: AgentConfig) -> AgentConfig {
    under.command = over.command.or(under.command);
    under.protocol = over.protocol.or(under.protocol);
    under.permissions = over.permissions.or(under.permissions);
    under.env.extend(over.env);
    under.profiles.extend(over.profiles);
    under
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(name: &str, host: &str) -> AgentLaunch {
        let config = (!host.is_empty()).then(|| toml::from_str(host).unwrap());
        AgentLaunch { name: name.into(), config, ..AgentLaunch::default() }
    }

    fn refusal(asked: &AgentLaunch) -> String {
        Agent::resolve(asked, None).err().unwrap()
    }

    #[test]
    fn a_relays_table_is_over_the_hosts_and_that_over_the_preset() {
        let host = "command = 'theirs'\npermissions = 'tight'\nenv = { A = '1', B = '1' }\n\
                    profiles.tight = { extends = 'ask', args = ['--bare'], env = { C = '3' } }";
        let local = toml::from_str("command = ['ours', '-x']\nenv.B = '2'").unwrap();
        let agent = Agent::resolve(&asked("claude", host), Some(&local)).unwrap();
        assert_eq!(agent.command, ["ours", "-x", "--permission-mode", "manual", "--bare"]);
        assert_eq!(Vec::from_iter(agent.env.values()), ["1", "2", "3"]);
    }

    #[test]
    fn with_no_profile_the_agents_own_settings_stand() {
        for &(name, _) in AgentConfig::PRESETS {
            assert_eq!(Agent::resolve(&asked(name, ""), None).unwrap().command, [name]);
        }
    }

    #[test]
    fn what_an_agent_lacks_is_refused_by_name() {
        let effort = |name, level: &str| AgentLaunch { effort: Some(level.into()), ..asked(name, "") };
        assert!(refusal(&effort("gemini", "high")).contains("gemini cannot take --effort"));
        assert!(refusal(&effort("claude", "huge")).contains("low, medium"));
        assert!(refusal(&asked("pi", "permissions = 'ask'")).contains("[agents.pi.profiles.ask]"));
        assert!(
            refusal(&asked("codex", "permissions = 'x'\nprofiles.y = {}"))
                .ends_with("ask, edit, auto, review, y")
        );
        assert!(refusal(&asked("cursor", "")).contains("no agent cursor"));
        assert!(refusal(&asked("pi", "command = []")).contains("is empty"));
    }

    #[test]
    fn a_model_is_never_read_as_an_option_or_a_setting() {
        let model = |name, model: &str| AgentLaunch { model: Some(model.into()), ..asked(name, "") };
        for text in ["--dangerously-skip-permissions", "", "a\nb"] {
            assert!(refusal(&model("claude", text)).contains("not a name"));
        }
        let text = r#"a", sandbox_mode = "danger-full-access"#;
        let setting = Agent::resolve(&model("codex", text), None).unwrap().command.pop().unwrap();
        let expected = toml::Table::from_iter([("model".to_owned(), text.into())]);
        assert_eq!(setting.parse::<toml::Table>().unwrap(), expected);
    }
}
