//! Requests to GitHub by its own rules: conditional, paged by `Link`, paced, and silent while rate-limited.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use reqwest::{Url, redirect};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};
use towline_proto::Time;
use towline_proto::forge::{ForgeFailure, Remark};
use towline_proto::github::RepoName;

use super::token;
use crate::http::{builder, is_loopback, root_cause};

/// Twice what GitHub gives itself for a request.
const PATIENCE: Duration = Duration::from_secs(20);
const BETWEEN_POSTS: Duration = Duration::from_secs(1);
/// For a rate limit that names no time. It doubles while the limit lasts.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(2 * 60 * 60);

pub struct Client {
    api_url: String,
    /// With none, it is looked for in this process's own environment.
    token: Option<String>,
    pub(super) pulls: BTreeMap<(RepoName, u64), PullCache>,
    /// Dropped when GitHub refuses its token, so that a new login is picked up.
    session: Option<Session>,
    silent_until: Time,
    pause: Duration,
    last_post: Instant,
}

#[derive(Clone)]
struct Session {
    http: reqwest::Client,
    api: Url,
    token: String,
}

#[derive(Clone)]
pub struct Page {
    pub body: Value,
    /// GitHub's clock as it answered.
    pub date: Time,
    etag: Option<HeaderValue>,
    next: Option<String>,
}

/// The pages of one poll and of the one before, by route.
#[derive(Default)]
pub struct Cache {
    current: HashMap<String, Page>,
    previous: HashMap<String, Page>,
}

/// What was last read of one pull request.
#[derive(Default)]
pub(super) struct PullCache {
    pub(super) pages: Cache,
    /// What people had said when it last changed, once that is long enough ago for the lists to have it all.
    pub(super) said: Option<(Value, Vec<Remark>)>,
    pub(super) read_at: Time,
}

impl Cache {
    /// Drops what has not been asked for since the last time.
    pub fn turn(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }
}

pub fn now() -> Time {
    SystemTime::now().into()
}

pub(super) fn passing(message: impl Into<String>) -> ForgeFailure {
    ForgeFailure { message: message.into(), is_final: false }
}

impl Client {
    pub fn new(api_url: &str, token: Option<String>) -> Self {
        let (api_url, silent_until, last_post) = (api_url.to_owned(), Time::default(), Instant::now());
        Self {
            api_url,
            token,
            pulls: BTreeMap::new(),
            session: None,
            silent_until,
            pause: FIRST_PAUSE,
            last_post,
        }
    }

    pub fn aim(&mut self, api_url: &str) {
        if self.api_url != api_url {
            *self = Self { last_post: self.last_post, ..Self::new(api_url, None) };
        }
    }

    pub async fn get(&mut self, cache: &mut Cache, route: &str) -> Result<Page, ForgeFailure> {
        let known = cache.current.get(route).or(cache.previous.get(route));
        let etag = known.and_then(|page| page.etag.clone());
        let (status, mut page) = self.request(route, etag, None).await?;
        if let Some(known) = known.filter(|_| status == StatusCode::NOT_MODIFIED) {
            // A full last page stays the same when another comes after it.
            page = Page { date: page.date, next: page.next.or(known.next.clone()), ..known.clone() };
        }
        cache.current.insert(route.to_owned(), page.clone());
        Ok(page)
    }

    /// The items at `pointer` of each page, for as long as a page's last one says that it `goes_on`.
    /// They may repeat.
    pub async fn list(
        &mut self,
        cache: &mut Cache,
        route: &str,
        pointer: &str,
        goes_on: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, ForgeFailure> {
        let mut items = Vec::new();
        // A deletion between two pages moves an item to the one that was already read.
        for _ in 0..2 {
            let (mut next, mut read) = (Some(route.to_owned()), Vec::new());
            while let Some(route) = next.filter(|next| !read.contains(next)) {
                let mut page = self.get(cache, &route).await?;
                let Some(Value::Array(found)) = page.body.pointer_mut(pointer) else {
                    return Err(passing(format!("GitHub's answer to {route} is not a list")));
                };
                next = page.next.filter(|_| found.last().is_some_and(&goes_on));
                items.append(found);
                read.push(route);
            }
            if read.len() == 1 {
                break;
            }
        }
        Ok(items)
    }

    pub async fn post(&mut self, route: &str, body: &Value) -> Result<Value, ForgeFailure> {
        sleep_until(self.last_post + BETWEEN_POSTS).await;
        let answer = self.request(route, None, Some(body)).await;
        self.last_post = Instant::now();
        match answer? {
            (StatusCode::CREATED, page) => Ok(page.body),
            // A redirect has turned it into a read.
            (status, _) => {
                Err(ForgeFailure { message: format!("GitHub answered {status} to a post"), is_final: true })
            }
        }
    }

    /// The last `most` bytes of a file that GitHub keeps elsewhere. That server is not given the token.
    pub(super) async fn download_end(&mut self, route: &str, most: usize) -> Result<String, ForgeFailure> {
        let Session { http, api, token } = self.session().await?;
        let url = format!("{}{route}", api.as_str().trim_end_matches('/'));
        let download = async {
            let mut response = http.get(url).bearer_auth(token).send().await.map_err(root_cause)?;
            let link =
                response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok()?.parse::<Url>().ok());
            if let Some(link) =
                link.filter(|it| it.scheme() == "https" || is_loopback(&api) && is_loopback(it))
            {
                let bare = builder(&link).redirect(redirect::Policy::none()).build().map_err(root_cause)?;
                response = bare.get(link).send().await.map_err(root_cause)?;
            }
            if !response.status().is_success() {
                return Err(format!("GitHub answered {}", response.status()));
            }
            let mut end = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
                end.extend(chunk);
                end.drain(..end.len().saturating_sub(most));
            }
            Ok(String::from_utf8_lossy(&end).into_owned())
        };
        timeout(3 * PATIENCE, download)
            .await
            .unwrap_or(Err("it takes too long to read".into()))
            .map_err(passing)
    }

    async fn session(&mut self) -> Result<Session, ForgeFailure> {
        if now() < self.silent_until {
            return Err(self.limited());
        }
        Ok(match self.session.clone() {
            Some(session) => session,
            None => self
                .session
                .insert(connect(&self.api_url, self.token.clone()).await.map_err(passing)?)
                .clone(),
        })
    }

    async fn request(
        &mut self,
        route: &str,
        etag: Option<HeaderValue>,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Page), ForgeFailure> {
        let Session { http, api, token } = self.session().await?;
        // A route from a `Link` has the API's own path in front already.
        let base = api.path().trim_end_matches('/');
        let url = format!(
            "{}{base}/{}",
            api.origin().ascii_serialization(),
            route.strip_prefix(base).unwrap_or(route).trim_start_matches('/')
        );
        let request =
            body.map_or_else(|| http.get(&url), |body| http.post(&url).json(body)).bearer_auth(&token);
        let request = request.headers(etag.map(|etag| (header::IF_NONE_MATCH, etag)).into_iter().collect());
        let exchange = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.headers().clone(), response.text().await?))
        };
        let (status, headers, text) = match timeout(PATIENCE, exchange).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => return Err(passing(format!("cannot reach GitHub: {}", root_cause(error)))),
            Err(_) => return Err(passing(format!("GitHub did not answer within {} s", PATIENCE.as_secs()))),
        };
        let field = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let date =
            field("date").and_then(|date| httpdate::parse_http_date(date).ok()).map_or_else(now, Time::from);
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let causes =
            body["errors"].as_array().into_iter().flatten().filter_map(|error| error["message"].as_str());
        let said = Vec::from_iter(body["message"].as_str().into_iter().chain(causes))
            .join(": ")
            .replace(&token, "(the token)");

        let seconds = |name| field(name).and_then(|seconds| seconds.parse::<u64>().ok());
        // The reset is by GitHub's clock, in whole seconds.
        let reset = seconds("x-ratelimit-reset").filter(|_| seconds("x-ratelimit-remaining") == Some(0));
        let reset = reset.map(|reset| reset.saturating_sub(date.millis() / 1000).saturating_add(1));
        let named = seconds("retry-after").max(reset).map(Duration::from_secs);
        let is_limit = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::FORBIDDEN && (named.is_some() || said.contains("rate limit")));
        if let Some(pause) = named.or(is_limit.then_some(self.pause)) {
            self.silent_until = now() + pause.min(LONGEST_PAUSE);
        }
        self.pause = if is_limit { LONGEST_PAUSE.min(self.pause * 2) } else { FIRST_PAUSE };

        if is_limit {
            return Err(self.limited());
        }
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            let (etag, next) = (headers.get(header::ETAG).cloned(), field("link").and_then(next_route));
            return Ok((status, Page { body, date, etag, next }));
        }
        if status == StatusCode::UNAUTHORIZED {
            self.session = None;
            let message = format!("GitHub refused the token ({status}): {said}");
            return Err(ForgeFailure { message, is_final: self.token.is_some() });
        }
        let path = route.split('?').next().unwrap_or_default();
        let is_final = status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT;
        Err(ForgeFailure { message: format!("GitHub answered {status} for {path}: {said}"), is_final })
    }

    fn limited(&self) -> ForgeFailure {
        passing(format!("GitHub's rate limit holds until {}", self.silent_until))
    }
}

pub(super) fn checked(api_url: &str) -> Result<Url, String> {
    let api: Url = api_url.parse().map_err(|cause| format!("api_url is not a URL: {cause}"))?;
    let is_plain = api.scheme() == "http" && is_loopback(&api);
    if api.scheme() != "https" && !is_plain {
        return Err("api_url must start with https://, since the token is sent to it".into());
    }
    Ok(api)
}

async fn connect(api_url: &str, token: Option<String>) -> Result<Session, String> {
    const MOST_REDIRECTS: usize = 5;
    let api = checked(api_url)?;
    let origin = api.origin();
    let token = match token {
        Some(token) => token,
        None => {
            token::find(
                &api,
                &std::env::vars_os().map(|(name, value)| (crate::os::variable_name(name), value)).collect(),
            )
            .await?
        }
    };
    // A renamed repository redirects a read with 301, and a post with 307. Neither may lead to another server.
    let redirects = redirect::Policy::custom(move |attempt| {
        let is_near = attempt.url().origin() == origin && attempt.previous().len() <= MOST_REDIRECTS;
        if is_near { attempt.follow() } else { attempt.stop() }
    });
    let headers = HeaderMap::from_iter([
        (header::ACCEPT, HeaderValue::from_static("application/vnd.github+json")),
        (HeaderName::from_static("x-github-api-version"), HeaderValue::from_static("2022-11-28")),
    ]);
    let http = builder(&api).default_headers(headers).redirect(redirects).build();
    let http = http.map_err(|error| format!("cannot make a client for GitHub: {}", root_cause(error)))?;
    Ok(Session { http, api, token })
}

/// Only the path and query of the link are kept, so that it cannot lead to another server.
fn next_route(links: &str) -> Option<String> {
    let link = links.split('<').find(|link| link.contains(r#"rel="next""#))?;
    Some(link.split_once('>')?.0.parse::<Uri>().ok()?.path_and_query()?.to_string())
}
