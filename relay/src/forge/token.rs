//! Where the token comes from. It is held in memory, and goes only into requests to GitHub.

use std::process::Stdio;
use std::time::Duration;

use reqwest::Url;
use tokio::process::Command;
use tokio::time::timeout;
use towline_proto::github::TOKEN_VARIABLES;

use crate::environments::Variables;
use crate::http::is_loopback;

const PATIENCE: Duration = Duration::from_secs(10);

/// As `gh` chooses them, so that one server's token never goes to another. A proxy on this machine stands for
/// GitHub's own, unless it has an Enterprise server's path.
fn variables(api: &Url) -> &'static [&'static str] {
    let host = api.host_str().unwrap_or_default();
    let is_proxy = is_loopback(api) && !api.path().contains("/api/v3");
    let (own, enterprise) = TOKEN_VARIABLES.split_at(2);
    if host == "api.github.com" || host.ends_with(".ghe.com") || is_proxy { own } else { enterprise }
}

pub(super) async fn find(api: &Url, environment: &Variables) -> Result<String, String> {
    let (names, api_host) = (variables(api), api.host_str().unwrap_or_default());
    let mut variables = names
        .iter()
        .filter_map(|name| environment.get(std::ffi::OsStr::new(name))?.to_str().map(String::from));
    let token = match variables.find(|token| !token.trim().is_empty()) {
        Some(token) => Some(token),
        None => from_gh(api_host, environment).await,
    };
    match token.as_deref().map(str::trim) {
        None | Some("") => Err(format!(
            "there is no token for {api_host}: set {}, or log in with `gh auth login`",
            names.join(" or ")
        )),
        Some(token) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.to_owned()),
        Some(_) => Err("the token has characters that no token has".into()),
    }
}

async fn from_gh(api_host: &str, environment: &Variables) -> Option<String> {
    // Naming the host keeps one server's token from going to another.
    let host = api_host.strip_prefix("api.").unwrap_or(api_host);
    let mut gh = Command::new("gh");
    gh.args(["auth", "token", "--hostname", host])
        .env_clear()
        .envs(environment)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    crate::limit_files_as_usual(gh.as_std_mut());
    let output = timeout(PATIENCE, gh.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_for_github_goes_to_no_enterprise_server() {
        for (api, first) in [
            ("https://api.github.com", "GITHUB_TOKEN"),
            ("https://api.acme.ghe.com", "GITHUB_TOKEN"),
            ("http://localhost:8080", "GITHUB_TOKEN"),
            ("https://git.acme.example/api/v3", "GH_ENTERPRISE_TOKEN"),
            ("https://api.github.com.acme.example", "GH_ENTERPRISE_TOKEN"),
            ("http://127.0.0.1:8080/api/v3", "GH_ENTERPRISE_TOKEN"),
        ] {
            assert_eq!(super::variables(&api.parse().unwrap())[0], first, "{api}");
        }
    }
}
