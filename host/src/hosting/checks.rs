//! Whether this machine has what a host needs.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::timeout;
use towline_proto::config::Config;
use towline_proto::hosting::Route;
use towline_proto::records::Check;
use towline_proto::{Error, Result};
use towline_relay::Home;
use towline_relay::forge::{Cache, Client};
use towline_relay::team::{Key, Listener};

use super::protocol::{Files, Findings, Reach};
use super::{database, files};
use crate::engine::blocking;
use crate::{alerts, dial};

const PATIENCE: Duration = Duration::from_secs(40);

/// Fails for what no host could do without.
pub(super) async fn examine(
    home: &Home,
    files: &Files,
    routes: Vec<Route>,
    listen: Option<SocketAddr>,
) -> Result<Findings> {
    let config = Home::parse_config(&files::config(files), "the host's config.toml".as_ref())?;
    let place = format!("as the host it reads {}", home.config_file().display());
    let mut checks = vec![check("config", Ok(place), "")];
    if let Some(saved) = files::contents(files, files::DATABASE_URL) {
        let (url, home) = (database::url_among(home, &config, Some(saved))?, home.clone());
        blocking(move || database::connect(&home, &url)?.look()).await.map_err(|error| {
            error.next(
                "If it needs another URL there, put that in the file that `url_file` under [store] names",
            )
        })?;
        checks.push(check("database", Ok("it holds the record".into()), ""));
    }
    let listened = match listen {
        Some(address) => Some(
            Listener::bind(address, &Key::generate()?).await.map(|it| (it.address(), it.likely_address()))?,
        ),
        None => None,
    };
    let (reached, outside) = tokio::join!(reach(home, routes), outside(&config));
    checks.extend(outside);
    Ok(Findings { checks, reached, listened })
}

pub(super) fn check(name: &str, found: Result<String, String>, remedy: &str) -> Check {
    let (ok, remedy) = (found.is_ok(), found.is_err().then(|| remedy.to_owned()));
    Check { name: name.into(), ok, detail: found.unwrap_or_else(|why| why), remedy }
}

async fn outside(config: &Config) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Some(github) = &config.github {
        let mut client = Client::new(&github.api_url, None);
        for repo in &github.repos {
            let found = client.get(&mut Cache::default(), &format!("/repos/{}", repo.name)).await;
            let found =
                found.map(|_| format!("it can read {}", repo.name)).map_err(|failure| failure.message);
            checks.push(check("github", found, "Log in there with `gh auth login`"));
        }
    }
    for target in &config.notify {
        let found = alerts::examine(target).await.map(|()| "it is in reach".into());
        let remedy =
            "Mend its [[notify]] table. A value in config.toml moves with the host, and a variable does not";
        checks.push(check(&format!("{} alerts", target.kind), found, remedy));
    }
    checks
}

/// Logs in to each at once, with nobody there to answer.
pub(super) async fn reach(home: &Home, routes: Vec<Route>) -> Vec<Reach> {
    let probes = Vec::from_iter(routes.into_iter().map(|route| {
        let home = home.clone();
        tokio::spawn(async move {
            timeout(PATIENCE, dial::probe(&home, &route)).await.map_err(Error::io("no answer"))?
        })
    }));
    let mut reached = Vec::new();
    for probe in probes {
        reached.push(
            probe.await.map_err(Error::io("the dial met a bug")).flatten().err().map(|error| error.message),
        );
    }
    reached
}
