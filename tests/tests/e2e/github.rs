//! Issues on a fake GitHub, coordinated by a `lines` agent that the test speaks for.

mod answering;
mod asking;
mod etiquette;
pub(crate) mod pulls;
mod revival;

use std::fs;
use std::ops::Deref;

use serde_json::Value;
use towline_tests::github::{Github, TOKEN};
use towline_tests::{Fields, Shell, World, processes, wait_for, wait_until};

/// Saves its environment and its turns under its session id.
const AGENT: &str = r#"own=${0%/*}/chats/$TOWLINE_AGENT_SESSION_ID; mkdir -p "$own"
env -0 >"$own/env"; echo $$ >"$own/new"; mv "$own/new" "$own/pid"; exec cat >"$own/turns""#;
const ALLOW: &str = "allow = ['Ana']";

/// A host that watches the fake, and a [`Shell`] there that has the token.
struct Bench {
    shell: Shell,
    world: World,
    github: Github,
}

struct Coordinator {
    run: String,
    address: String,
    pid: u32,
    turns: String,
    shell: Shell,
}

fn config(github: &Github, settings: &str, repo: &str) -> String {
    let table = format!("[github]\nbot = 'towbot'\napi_url = '{}'\npoll_seconds = 1\n{settings}", github.url);
    format!("{table}\n[[github.repos]]\nname = 'Acme/Widgets'\n{repo}\n")
}

impl Bench {
    /// The feature is off, and issue 1 is open.
    fn off(shell: impl FnOnce(&World) -> Shell) -> Self {
        let (world, github) = (World::new(), Github::start());
        github.state().open_issue(1, "reporter", "It spins the wrong way.");
        world.script("agent", AGENT);
        world.write("project/README", "");
        let shell = shell(&world);
        shell.ok("host start");
        Self { shell, world, github }
    }

    fn with_token() -> Self {
        Self::off(|world| world.with("GH_ENTERPRISE_TOKEN", TOKEN))
    }

    fn new() -> Self {
        let bench = Self::with_token();
        bench.watch(ALLOW, "");
        bench
    }

    /// `settings` go under `[github]`, and `repo` under the repository.
    fn configure(&self, settings: &str, repo: &str) {
        let repo = format!("agent = 'bot'\npath = '{}'\n{repo}", self.world.path("project"));
        let agent = format!("[agents.bot]\ncommand = '{}'\nunrestricted = true\n", self.world.path("agent"));
        self.write_config(&(agent + &config(&self.github, settings, &repo)));
    }

    fn write_config(&self, text: &str) {
        fs::rename(self.world.write("config.new", text), self.home().join("config.toml")).unwrap();
        self.ok("status");
    }

    fn watch(&self, settings: &str, repo: &str) {
        self.configure(settings, repo);
        self.until("status", "github.0.state", "watching");
    }

    fn say(&self, number: u64, text: &str) -> Value {
        self.github.state().comment(number, "ana", text)
    }

    /// Asks for work on issue 1.
    fn begin(&self) -> Coordinator {
        self.say(1, "@towbot please fix this");
        let coordinator = self.coordinator(1, 1);
        self.posted(1, 1);
        coordinator
    }

    fn runs(&self) -> Vec<Value> {
        self.ok("run-list").list("runs").to_vec()
    }

    /// Waits for the coordinator of that generation of the issue's open run.
    #[track_caller]
    fn coordinator(&self, issue: u64, generation: u64) -> Coordinator {
        let is_it = |run: &Value| {
            run.text("objective").starts_with(&format!("acme/widgets#{issue}:"))
                && run["closed_at"].is_null()
                && run["consumer_generation"].as_u64() >= Some(generation)
        };
        wait_for("a coordinator to start", || {
            let run = self.runs().into_iter().find(is_it)?;
            let address = run.text("coordinator_handle");
            let own = self.world.path(&address.replace("session:", "chats/"));
            let pid = fs::read_to_string(format!("{own}/pid")).ok()?.trim().parse().unwrap();
            let (mut shell, env) = (self.shell.clone(), fs::read_to_string(format!("{own}/env")).unwrap());
            let pairs = env.split('\0').filter_map(|pair| pair.split_once('='));
            shell.env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            Some(Coordinator { run: run.text("id"), address, pid, turns: format!("{own}/turns"), shell })
        })
    }

    /// Waits for that many posts on an issue, and gives them all.
    #[track_caller]
    fn posted(&self, number: u64, count: usize) -> Vec<String> {
        wait_for("a post", || Some(self.github.posts(number)).filter(|posts| posts.len() >= count))
    }

    fn events(&self, kind: &str) -> Vec<Value> {
        let all = self.ok("events --cursor 0 --limit 10000");
        all.list("events").iter().filter(|event| event["kind"] == kind).cloned().collect()
    }

    fn end(&self, coordinator: &Coordinator) {
        let before = self.events("process_ended").len();
        processes::kill(coordinator.pid);
        wait_until("the host to hear of the exit", || self.events("process_ended").len() > before);
    }

    fn crash(&self) {
        processes::kill(self.host_pid());
        self.ok("host start");
    }
}

impl Deref for Bench {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Coordinator {
    fn turns(&self) -> Vec<String> {
        let lines = fs::read_to_string(&self.turns).unwrap_or_default();
        lines.lines().filter_map(|line| line.parse::<Value>().ok()).map(|turn| turn.text("text")).collect()
    }

    /// Waits for a turn that holds `text`, and gives it.
    #[track_caller]
    fn hears(&self, text: &str) -> String {
        wait_for(&format!("a turn with {text:?}"), || {
            self.turns().into_iter().find(|turn| turn.contains(text))
        })
    }

    fn times_told(&self, text: &str) -> usize {
        self.turns().concat().matches(text).count()
    }
}

impl Deref for Coordinator {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}
