//! This machine's part of `machine doctor`.

mod git;

use std::collections::BTreeMap;

use towline_proto::agents::AgentConfig;
use towline_proto::records::Check;
use towline_proto::{BUILD, EnvironmentId, limits};

use super::state::Daemon;
use crate::os;

/// `agents` are the tables of the host's config, and `environment` is the caller's.
pub(super) async fn checks(
    daemon: &Daemon,
    agents: BTreeMap<String, AgentConfig>,
    environment: Option<EnvironmentId>,
) -> Vec<Check> {
    let version = format!("Towline {BUILD} on {} {}", std::env::consts::OS, std::env::consts::ARCH);
    let mut checks = vec![git::passed("relay", version), disk(daemon)];
    checks.extend(crate::blocking(|| Ok(crate::logind::Logind::here().check())).await.ok().flatten());
    match daemon.launches.login_path().await {
        Ok(path) => {
            checks.push(git::check(daemon, &path).await);
            let agents = daemon.launches.check_agents(agents, environment).await;
            checks.extend(
                agents.unwrap_or_else(|cause| vec![git::failed("agents", cause.message, "Mend config.toml")]),
            );
        }
        Err(cause) => {
            let remedy = "Make the login shell's profile end without waiting";
            checks.push(git::failed("shell", cause.message, remedy));
        }
    }
    checks
}

fn disk(daemon: &Daemon) -> Check {
    let home = daemon.home.path.display();
    let free = os::free_bytes(&daemon.home.path);
    let detail = match &free {
        Ok(free) => format!("{} MiB free for {home}", free >> 20),
        Err(cause) => format!("cannot measure {home}: {cause}"),
    };
    if free.is_ok_and(|free| free >= limits::OUTBOX) {
        return git::passed("disk", detail);
    }
    let needed = limits::spelled(limits::OUTBOX as usize);
    git::failed("disk", detail, &format!("Free {needed} there, so that the outbox can fill"))
}
