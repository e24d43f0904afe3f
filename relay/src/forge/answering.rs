//! Answering a [`ForgeQuery`] with the token of whoever asked.

use std::sync::Mutex;

use reqwest::Url;
use towline_proto::forge::{ForgeAnswer, ForgeFailure, ForgeQuery, Pull, Reading, Remark, RemarkKind};
use towline_proto::github::RepoName;
use towline_proto::secret_hash;

use super::client::{self, Cache, Client, passing};
use super::pulls::{login, text};
use super::token;
use crate::environments::Variables;
use crate::locked;
use crate::prelude::*;

/// The rest come with a later poll.
const MOST_REMARKS: usize = 100;
const LONGEST_REMARK: usize = 8000;
const MOST_LOGS: usize = 5;
const LOG_END: usize = 6000;
/// How far from its end a log is searched for its last error.
const LOG_SEARCHED: usize = 256 * 1024;

/// One for each server and token, since that is what a rate limit is for.
#[derive(Default)]
pub(crate) struct Forges(Mutex<BTreeMap<(String, String), SharedForge>>);

pub(crate) type SharedForge = Arc<tokio::sync::Mutex<Forge>>;

pub(crate) struct Forge {
    client: Client,
    repositories: BTreeMap<RepoName, Value>,
    /// The token's own, once that has been asked. An app's token has none.
    login: Option<Option<String>>,
}

impl Forges {
    pub(crate) async fn at(&self, api_url: &str, environment: &Variables) -> Result<SharedForge> {
        let failed = |why| Error::new(Code::GithubFailed, why);
        let token =
            token::find(&client::checked(api_url).map_err(failed)?, environment).await.map_err(failed)?;
        let key = (api_url.to_owned(), secret_hash(&token));
        let new = || Forge {
            client: Client::new(api_url, Some(token)),
            repositories: BTreeMap::new(),
            login: None,
        };
        Ok(locked(&self.0).entry(key).or_insert_with(|| Arc::new(new().into())).clone())
    }
}

impl Forge {
    async fn repository(&mut self, repo: &RepoName) -> Result<&Value, ForgeFailure> {
        if !self.repositories.contains_key(repo) {
            let found = self.client.get(&mut Cache::default(), &format!("/repos/{repo}")).await?;
            self.repositories.insert(repo.clone(), found.body);
        }
        Ok(&self.repositories[repo])
    }

    /// The repository that `repo` is a fork of.
    pub(crate) async fn parent(&mut self, repo: &RepoName) -> Result<Option<RepoName>, ForgeFailure> {
        Ok(text(&self.repository(repo).await?["parent"]["full_name"]).to_owned().try_into().ok())
    }

    /// `pushed_to` has the branches, and `repo` the pull requests. `base` is the branch that those are for.
    pub(crate) async fn answer(
        &mut self,
        [pushed_to, repo]: [&RepoName; 2],
        base: &str,
        query: ForgeQuery,
    ) -> Result<ForgeAnswer, ForgeFailure> {
        let (head, known, title, body) = match query {
            ForgeQuery::Read(reading) => return self.read(repo, reading).await,
            ForgeQuery::Open { head, known, title, body } => (head, known, title, body),
        };
        let source = self.repository(pushed_to).await?;
        let head = format!("{}:{head}", text(&source["owner"]["login"]));
        let mut new = json!({"title": title, "body": body, "head": head, "base": base});
        if pushed_to != repo {
            // GitHub needs it for a fork that has the same owner.
            new["head_repo"] = source["full_name"].clone();
        }
        let found = match self.find(repo, &head, known).await? {
            Some(found) => found,
            None => match self.client.post(&format!("/repos/{repo}/pulls"), &new).await {
                Ok(made) => made,
                // GitHub refuses a second for one head, so an earlier try may have ended meanwhile.
                Err(failure) if failure.is_final => self.find(repo, &head, known).await?.ok_or(failure)?,
                Err(failure) => return Err(failure),
            },
        };
        let number =
            found["number"].as_u64().ok_or_else(|| passing("GitHub's answer is not a pull request"))?;
        Ok(ForgeAnswer::Opened {
            pull: Pull { repo: repo.clone(), number, url: text(&found["html_url"]).to_owned() },
        })
    }

    async fn find(
        &mut self,
        repo: &RepoName,
        head: &str,
        known: Option<u64>,
    ) -> Result<Option<Value>, ForgeFailure> {
        let encoded =
            Url::parse_with_params("query:", [("state", "all"), ("head", head)]).expect("it is a URL");
        let route = format!("/repos/{repo}/pulls?{}", encoded.query().unwrap_or_default());
        let all = self.client.list(&mut Cache::default(), &route, "", |_| false).await?;
        // GitHub lists every pull request if it does not understand the filter.
        let branch = head.split_once(':').map_or(head, |(_, branch)| branch);
        let counts = |it: &Value| {
            it["state"] == "open" || it["merged_at"].is_string() || it["number"].as_u64() == known
        };
        Ok(all
            .into_iter()
            .filter(|it| it["head"]["ref"] == branch && counts(it))
            .min_by_key(|it| it["state"] != "open"))
    }

    async fn read(&mut self, repo: &RepoName, asked: Reading) -> Result<ForgeAnswer, ForgeFailure> {
        if let Some(other) = asked.repo.as_ref().filter(|it| *it != repo) {
            let message = format!("the checkout's remotes lead to {repo}, and not to {other}");
            return Err(ForgeFailure { message, is_final: true });
        }
        if self.login.is_none() {
            self.login = Some(match self.client.get(&mut Cache::default(), "/user").await {
                Err(failure) if !failure.is_final => return Err(failure),
                found => found.ok().and_then(|page| login(&page.body)),
            });
        }
        let (pull, mut news) = self.client.read_pull(repo, asked.number).await?;
        let own = self.login.clone().flatten();
        let is_allowed =
            |author: &String| own.as_ref() == Some(author) || asked.allow.iter().any(|it| it.is(author));
        news.remarks.retain(|it| {
            let is_heard = !it.kind.is_by_a_person() || it.author.as_ref().is_some_and(is_allowed);
            is_heard
                && !it.is_towlines()
                && !asked.seen.contains(&it.key())
                && (!asked.is_for_worker || it.asks_for_work())
        });
        news.remarks.truncate(MOST_REMARKS);
        news.remarks.iter_mut().for_each(|it| it.body.truncate(it.body.floor_char_boundary(LONGEST_REMARK)));
        // The check run of a job of GitHub Actions has that job's id.
        let is_job = |it: &&mut Remark| {
            asked.is_for_worker && it.kind == RemarkKind::FailedCheck && it.url.contains("/actions/runs/")
        };
        for job in news.remarks.iter_mut().filter(is_job).take(MOST_LOGS) {
            let log = self
                .client
                .download_end(&format!("/repos/{repo}/actions/jobs/{}/logs", job.id), LOG_SEARCHED)
                .await;
            job.body += &match log {
                Ok(log) => format!("\nThe end of its log:\n{}", failing_end(&log)),
                Err(failure) => format!("\nIts log could not be read: {}", failure.message),
            };
        }
        Ok(ForgeAnswer::News { pull, news })
    }
}

/// Up to its last error, since the steps that tidy up follow that. Each line loses the time at its start.
fn failing_end(log: &str) -> String {
    let error = log.rfind("##[error]").and_then(|at| Some(at + log[at..].find('\n')?));
    let untimed = |line| match str::split_once(line, "Z ") {
        Some((time, rest)) if time.len() < 32 && time.get(10..11) == Some("T") => rest,
        _ => line,
    };
    let text = Vec::from_iter(log[..error.unwrap_or(log.len())].lines().map(untimed)).join("\n");
    text[text.ceil_char_boundary(text.len().saturating_sub(LOG_END))..].to_owned()
}
