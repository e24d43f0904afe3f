//! Where the token comes from. It is held in memory, and goes only into requests to GitHub.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;
use towline_proto::github::TOKEN_VARIABLES;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn find(api_host: &str) -> Result<String, String> {
    let mut variables = TOKEN_VARIABLES.iter().filter_map(|name| std::env::var(name).ok());
    let token = match variables.find(|token| !token.trim().is_empty()) {
        Some(token) => Some(token),
        None => from_gh(api_host).await,
    };
    match token.as_deref().map(str::trim) {
        None | Some("") => Err("there is no token: start the host with GITHUB_TOKEN or GH_TOKEN set, \
                                or log in with `gh auth login`"
            .into()),
        Some(token) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.to_owned()),
        Some(_) => Err("the token has characters that no token has".into()),
    }
}

async fn from_gh(api_host: &str) -> Option<String> {
    // Naming the host keeps one server's token from going to another.
    let host = api_host.strip_prefix("api.").unwrap_or(api_host);
    let mut gh = Command::new("gh");
    gh.args(["auth", "token", "--hostname", host]).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(PATIENCE, gh.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
