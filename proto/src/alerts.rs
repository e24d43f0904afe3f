//! The `[[notify]]` tables of a host's `config.toml`, and what is sent to them.

use serde::{Deserialize, Serialize};

use crate::{Name, RunId, Secret, TaskId, Time};

words! {
    pub enum TargetKind {
        Ntfy = "ntfy",
        Slack = "slack",
        Webhook = "webhook",
        Command = "command",
    }

    pub enum AlertKind {
        NeedsYou = "needs_you",
        Failed = "failed",
        RunFinished = "run_finished",
        Done = "done",
        Landed = "landed",
        Limited = "limited",
        MachineOffline = "machine_offline",
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Table")]
pub struct Target {
    pub kind: TargetKind,
    /// Set unless it is a command.
    pub url: Option<Setting>,
    /// ntfy's access token, or the key that signs a webhook.
    pub credential: Option<Setting>,
    pub command: Vec<String>,
    pub on: Vec<AlertKind>,
    /// Whose runs it hears of. With none, those of the owner of the host's machine.
    pub member: Option<Name>,
    /// The address of the dashboard that its alerts link to.
    pub dashboard: Option<String>,
}

/// A secret that is in the file, or in a variable of the host's.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Value(Secret),
    Variable(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    kind: TargetKind,
    url: Option<String>,
    url_env: Option<String>,
    token: Option<String>,
    token_env: Option<String>,
    secret: Option<String>,
    secret_env: Option<String>,
    #[serde(default)]
    command: Vec<String>,
    on: Option<Vec<AlertKind>>,
    member: Option<Name>,
    dashboard: Option<String>,
}

/// No message quotes the value.
fn setting(key: &str, value: Option<String>, variable: Option<String>) -> Result<Option<Setting>, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    match (value, variable) {
        (Some(_), Some(_)) => Err(format!("give {key} or {key}_env, not both")),
        (Some(value), _) if value.trim().is_empty() => Err(format!("{key} is empty")),
        (_, Some(name)) if !is_name(&name) => Err(format!("{key}_env takes the name of a variable")),
        (value, name) => {
            Ok(value.map(|it| Setting::Value(Secret(it.trim().into()))).or(name.map(Setting::Variable)))
        }
    }
}

impl TryFrom<Table> for Target {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let (kind, is_command) = (table.kind, table.kind == TargetKind::Command);
        let url = setting("url", table.url, table.url_env)?;
        let token = setting("token", table.token, table.token_env)?;
        let secret = setting("secret", table.secret, table.secret_env)?;
        let is_web = |url: &str| ["https://", "http://"].iter().any(|it| url.to_lowercase().starts_with(it));
        let dashboard = table.dashboard.map(|url| url.trim().trim_end_matches('/').to_owned());
        let fault = match &url {
            Some(_) if is_command => "takes no url",
            None if !is_command => "needs url or url_env",
            Some(Setting::Value(Secret(url))) if !is_web(url) => "needs a url that starts with https://",
            _ if is_command && table.command.is_empty() => r#"needs command = ["program", "argument"]"#,
            _ if !is_command && !table.command.is_empty() => "takes no command",
            _ if token.is_some() && kind != TargetKind::Ntfy => "takes no token",
            _ if secret.is_some() && kind != TargetKind::Webhook => "takes no secret",
            _ if dashboard
                .as_ref()
                .is_some_and(|url| !is_web(url) || !url.chars().all(|it| it.is_ascii_graphic())) =>
            {
                "needs a dashboard such as http://127.0.0.1:7420"
            }
            _ => "",
        };
        if !fault.is_empty() {
            return Err(format!("a [[notify]] of the kind {kind} {fault}"));
        }
        let on = table.on.unwrap_or(vec![AlertKind::NeedsYou, AlertKind::Failed, AlertKind::RunFinished]);
        Ok(Self {
            kind,
            url,
            credential: token.or(secret),
            command: table.command,
            on,
            member: table.member,
            dashboard,
        })
    }
}

impl Target {
    /// Those that hold its secrets.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let named = self.url.iter().chain(&self.credential);
        named.filter_map(|it| if let Setting::Variable(name) = it { Some(name.as_str()) } else { None })
    }
}

/// One message to a target. A webhook and a command get it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Notification {
    /// The same if it is sent again.
    pub id: String,
    pub title: String,
    /// The first few alerts, as lines.
    pub text: String,
    pub alerts: Vec<Alert>,
    /// The page for the first alert, if a dashboard is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

impl Notification {
    /// Gives each alert its page of the dashboard at `address`, and ends the text with the first.
    pub fn link_to(&mut self, address: &str) {
        for alert in &mut self.alerts {
            alert.url = Some(match (&alert.task_id, &alert.run_id) {
                (Some(task), _) => format!("{address}/task/{task}"),
                (None, Some(run)) => format!("{address}/run/{run}"),
                (None, None) => format!("{address}/overview"),
            });
        }
        self.url = self.alerts.first().and_then(|alert| alert.url.clone());
        self.text.extend(self.url.iter().map(|url| format!("\n{url}")));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub kind: AlertKind,
    pub at: Time,
    pub run_id: Option<RunId>,
    pub task_id: Option<TaskId>,
    pub task: Option<String>,
    /// Such as "fix-lexer needs you".
    pub summary: String,
    /// One line, which may hold an agent's words.
    pub detail: Option<String>,
    /// The command to run.
    pub next: Option<String>,
    /// Its page, if a dashboard is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}
