//! The real agent programs, kept from everything but a scripted [`Model`].

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::world::SYSTEM_PATH;
use crate::{Model, Shell, Sshd, Words, World};

const ISOLATED: &str = "TOWLINE_TEST_ISOLATED";

/// A [`World`] whose host has `claude`, `codex`, `pi` and `gemini`, and works in `~/project`.
pub struct Agents {
    pub model: Model,
    world: World,
    programs: String,
}

/// Must be the whole of a test, which is run again in namespaces of its own.
pub fn with_agents(test: impl FnOnce(&Agents)) {
    if let Ok(programs) = std::env::var(ISOLATED) {
        let agents = Agents::new(programs);
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&agents)));
        assert_eq!(agents.model.faults(), [""; 0], "the script asks what no real model can do");
        return outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut again = Command::new("unshare");
    again.args([
        "--user",
        "--map-root-user",
        "--net",
        "--mount",
        "sh",
        "-c",
        include_str!("isolate.sh"),
        "sh",
    ]);
    again.arg(std::env::current_exe().unwrap()).args(["--exact", &name, "--include-ignored"]);
    let passed_on = |(name, _): &(String, _)| name.starts_with("TOWLINE_TEST_") || name.starts_with("CARGO_");
    again.env_clear().envs(std::env::vars().filter(passed_on)).env("PATH", SYSTEM_PATH);
    again.envs(crate::github::openapi::folder().map(|folder| ("TOWLINE_TEST_OPENAPI", folder)));
    let output = again.env(ISOLATED, programs()).output().expect("unshare, from util-linux");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
}

/// The folders for PATH that hold the installed agents and their Node.
fn programs() -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/install-agents");
    let found = Command::new(script).arg("--where").output().unwrap();
    assert!(found.status.success(), "the agents are not installed: run tests/install-agents");
    let folder = String::from_utf8(found.stdout).unwrap();
    format!("{0}/node_modules/.bin:{0}/node/bin", folder.trim_end())
}

impl Agents {
    fn new(programs: String) -> Self {
        // Codex's sandbox can write all of /tmp, which would hide a folder that it was not given.
        let mut agents = Self { model: Model::start(), world: World::under("/var/tmp"), programs };
        let path = format!("{}:{}", agents.programs, agents.env["PATH"]);
        let project = agents.settle("host");
        agents.world.shell = agents.with("PATH", path).inside(project);
        let variables = agents.variables();
        agents.world.shell.env.extend(variables);
        agents
    }

    /// Adds a machine over real SSH, whose login profile gives it the agents. The shell is in its
    /// `~/project`. Keep the server for as long as the machine is needed.
    #[track_caller]
    pub fn add_ssh(&self, name: &str, flags: impl Words) -> (Sshd, Shell) {
        let project = self.settle(name);
        self.write_profile(name);
        let server = Sshd::start(self, name);
        let shell = server.add(flags).inside(project);
        (server, shell)
    }

    /// The host's shell, in which Claude is logged in to a subscription. Only then does it read a quota's headers.
    pub fn subscribed(&self) -> Shell {
        self.without("ANTHROPIC_AUTH_TOKEN").with("CLAUDE_CODE_OAUTH_TOKEN", "dummy")
    }

    /// Writes the host's `config.toml`, and starts the host afresh with it.
    pub fn configure(&self, config: &str) {
        self.ok("host start");
        self.write("host/towline/config.toml", config);
        self.ok("host stop");
        self.ok("host start");
    }

    /// Gives the agents to the login environment of a machine, for what no person starts there.
    pub fn write_profile(&self, name: &str) {
        let exports = self.variables().into_iter().map(|(name, value)| format!("export {name}={value}\n"));
        let profile = format!("PATH='{}':$PATH\n{}", self.programs, String::from_iter(exports));
        self.write(&format!("{name}/.profile"), profile);
    }

    fn variables(&self) -> Vec<(String, String)> {
        let url = self.model.url.as_str();
        let all = [
            ("ANTHROPIC_BASE_URL", url),
            // Unlike a key, a token raises no dialog in a terminal.
            ("ANTHROPIC_AUTH_TOKEN", "dummy"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
            ("DISABLE_TELEMETRY", "1"),
            ("SCRIPTED_API_KEY", "dummy"),
            ("PI_OFFLINE", "1"),
            ("PI_TELEMETRY", "0"),
            ("GOOGLE_GEMINI_BASE_URL", url),
            ("GEMINI_API_KEY", "dummy"),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ];
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    /// Writes each agent's own settings into a machine's home, and gives its project's folder.
    fn settle(&self, machine: &str) -> PathBuf {
        let url = &self.model.url;
        let write = |name: &str, text: String| self.write(&format!("{machine}/{name}"), text);
        write("project/README", String::new());
        let project = self.path(&format!("{machine}/project"));
        let trusted = json!({&project: {"hasTrustDialogAccepted": true}});
        write(".claude.json", json!({"hasCompletedOnboarding": true, "projects": trusted}).to_string());
        write(".claude/settings.json", json!({"permissions": {"defaultMode": "default"}}).to_string());
        write(".codex/config.toml", CODEX.replace("URL", url));
        let models = json!([{"id": "scripted"}, {"id": "other", "reasoning": true}]);
        let provider =
            json!({"baseUrl": url, "api": "anthropic-messages", "apiKey": "dummy", "models": models});
        write(".pi/agent/models.json", json!({"providers": {"scripted": provider}}).to_string());
        let pi = json!({"defaultProvider": "scripted", "defaultModel": "scripted"});
        write(".pi/agent/settings.json", pi.to_string());
        let gemini = json!({
            "model": {"name": "gemini-2.5-flash"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false},
        });
        write(".gemini/settings.json", gemini.to_string());
        project.into()
    }
}

const CODEX: &str = r#"model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
# Its terminal view would offer a newer model.
notice.model_migrations = { "gpt-5.5" = "gpt-6-sol" }
features = { plugins = false, apps = false, daemon_updates = false }

[model_providers.scripted]
name = "scripted"
base_url = "URL/v1"
wire_api = "responses"
env_key = "SCRIPTED_API_KEY"
"#;

impl Deref for Agents {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}
