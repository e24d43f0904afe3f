use schemars::JsonSchema;
use serde::Serialize;
use towline_relay::{Home, variables};

use crate::prelude::*;

/// Print a unit that keeps the host running
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline host service --manager systemd")]
pub(crate) struct Service {
    /// For which service manager [default: this system's]
    #[arg(long)]
    manager: Option<Manager>,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Manager {
    Systemd,
    Launchd,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ServiceReply {
    manager: Manager,
    unit: String,
}

impl Command for Service {
    type Reply = ServiceReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let home =
            Home::find()?.filter(Home::may_host).map_or_else(Home::host_folder, |home| Ok(home.path))?;
        let program = std::env::current_exe().map_err(Error::io("cannot find this program"))?;
        // The host runs ssh and gh from it, and a service manager's own is bare.
        let path = std::env::var("PATH").unwrap_or_default();
        let words = [program.display().to_string(), home.display().to_string(), path];
        if words.iter().any(|word| word.contains(char::is_control)) {
            return Err(Error::invalid("a unit cannot hold a path with a control character"));
        }
        let manager = self.manager.unwrap_or(if cfg!(target_os = "macos") {
            Manager::Launchd
        } else {
            Manager::Systemd
        });
        let (unit, next) = match manager {
            Manager::Systemd => (
                systemd(&words),
                "Save it as ~/.config/systemd/user/towline.service, then: towline host stop; \
                 systemctl --user enable --now towline; loginctl enable-linger",
            ),
            Manager::Launchd => (
                launchd(&words),
                "Save it as ~/Library/LaunchAgents/towline.plist, then: towline host stop; \
                 launchctl load ~/Library/LaunchAgents/towline.plist. To reach machines on your own network, \
                 allow towline under System Settings, Privacy & Security, Local Network",
            ),
        };
        let reply = ServiceReply { manager, unit };
        invocation.console.print(&json!(reply), |page| {
            reply.unit.lines().for_each(|line| page.verbatim(line));
            page.aside(next);
        })?;
        Ok(0)
    }
}

fn systemd(words: &[String; 3]) -> String {
    let [program, home, path] =
        words.each_ref().map(|word| word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
    let home_variable = variables::HOME;
    format!(
        r#"[Unit]
Description=Towline host

[Service]
ExecStart="{program}" host run
Environment="{home_variable}={home}"
Environment="PATH={path}"
Restart=on-failure
RestartSec=2
# Workers outlive the host.
KillMode=process

[Install]
WantedBy=default.target
"#
    )
}

fn launchd(words: &[String; 3]) -> String {
    let [program, home, path] =
        words.each_ref().map(|word| word.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
    let home_variable = variables::HOME;
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>towline</string>
  <key>ProgramArguments</key>
  <array><string>{program}</string><string>host</string><string>run</string></array>
  <key>EnvironmentVariables</key>
  <dict>
    <key>{home_variable}</key><string>{home}</string>
    <key>PATH</key><string>{path}</string>
  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <!-- Otherwise launchd throttles the host, and every worker that it starts. -->
  <key>ProcessType</key><string>Interactive</string>
  <!-- Workers outlive the host. -->
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
"#
    )
}
