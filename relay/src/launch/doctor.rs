//! The agents' part of `machine doctor`.

use std::collections::{BTreeMap, BTreeSet};

use towline_proto::agents::{AgentConfig, AgentLaunch};
use towline_proto::records::Check;
use towline_proto::{EnvironmentId, Result};

use super::state::Launches;
use crate::agents::configured::Agent;

impl Launches {
    /// For `machine doctor`: the presets, the agents of the host's config and those of this machine's.
    pub(crate) async fn check_agents(
        &self,
        mut hosts: BTreeMap<String, AgentConfig>,
        callers: Option<EnvironmentId>,
    ) -> Result<Vec<Check>> {
        let environment = self.0.planner.environment_of(callers.as_ref()).await?.variables;
        let own = self.0.planner.home.config()?.agents;
        let presets = Vec::from_iter(AgentConfig::PRESETS.iter().map(|(name, _)| name.to_string()));
        let others = BTreeSet::from_iter(
            hosts.keys().chain(own.keys()).filter(|name| !presets.contains(name)).cloned(),
        );
        let mut checking = tokio::task::JoinSet::new();
        for (place, name) in presets.into_iter().chain(others).enumerate() {
            let config = hosts.remove(&name);
            let lacks_variables = config.as_ref().is_some_and(|it| it.env.values().any(String::is_empty));
            let asked = AgentLaunch { name: name.clone(), config, ..AgentLaunch::default() };
            let (agent, environment) = (Agent::resolve(&asked, own.get(&name)), environment.clone());
            checking.spawn(async move {
                let check = match agent {
                    Ok(agent) => agent.check(name, environment, lacks_variables).await,
                    Err(detail) => Check {
                        name,
                        ok: false,
                        detail,
                        remedy: Some("Mend its table in config.toml".into()),
                    },
                };
                (place, check)
            });
        }
        Ok(BTreeMap::from_iter(checking.join_all().await).into_values().collect())
    }
}
