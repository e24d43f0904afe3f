//! The fake's HTTP side: tokens, limits, pages and ETags.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::{Instant, UNIX_EPOCH};

use serde_json::{Value, json};

use super::openapi::object;
use super::{Exchange, Hitch, Limit, State};
use crate::http::{self, Request};

/// As on GitHub Enterprise Server.
pub(super) const PREFIX: &str = "/api/v3";

type Fields = Vec<(&'static str, String)>;

pub(super) fn serve(state: &Mutex<State>, request: Request, mut stream: &TcpStream) -> io::Result<()> {
    let Request { method, target, headers, body: sent } = request;
    let (by_name, by_id) = (format!("{PREFIX}/repos/acme/widgets"), format!("{PREFIX}/repositories/1"));
    if let Some(rest) = target.strip_prefix(&by_name).filter(|_| state.lock().unwrap().is_renamed) {
        let status = if method == "GET" { 301 } else { 307 };
        return http::respond(
            stream,
            status,
            &[("location", format!("http://{}{by_id}{rest}", headers["host"]))],
            "",
        );
    }
    let target = &target.replacen(&by_id, &by_name, 1);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let mut exchange = Exchange {
        method,
        path: path.strip_prefix(PREFIX).unwrap_or("/outside-the-api").into(),
        query: pairs
            .map(|(name, value)| (name.into(), value.replace("%3A", ":").replace("%2F", "/")))
            .collect(),
        sent: serde_json::from_str(&sent).unwrap_or_default(),
        status: 0,
        reply: Value::Null,
        at: Instant::now(),
    };

    let mut state = state.lock().unwrap();
    let mut fields = vec![("date", httpdate::fmt_http_date(state.now()))];
    (exchange.status, exchange.reply) = state.answer(&exchange, &headers, &mut fields);
    let mut hasher = DefaultHasher::new();
    exchange.reply.to_string().hash(&mut hasher);
    let etag = format!("W/\"{:x}\"", hasher.finish());
    if exchange.status == 200 && headers.get("if-none-match") == Some(&etag) {
        (exchange.status, exchange.reply) = (304, Value::Null);
    }
    fields.push(("etag", etag));
    let (status, body) = (exchange.status, Some(&exchange.reply).filter(|body| !body.is_null()));
    let body = body.map(Value::to_string).unwrap_or_default();
    let hitch = state.hitch.take_if(|_| status == 201);
    state.exchanges.push(exchange);
    drop(state);

    match hitch {
        Some(Hitch::HangUp) => Ok(()),
        Some(Hitch::Stall) => stream.read_to_end(&mut Vec::new()).map(drop),
        None => http::respond(stream, status, &fields, &body),
    }
}

fn refusal(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"message": message, "documentation_url": "https://github.example/docs"}))
}

impl State {
    fn answer(
        &mut self,
        request: &Exchange,
        headers: &BTreeMap<String, String>,
        fields: &mut Fields,
    ) -> (u16, Value) {
        if !headers.contains_key("user-agent") {
            return refusal(403, "A User-Agent header is required");
        }
        if headers.get("authorization") != Some(&format!("Bearer {}", self.token)) {
            return refusal(401, "Bad credentials");
        }
        match self.limit.take() {
            Some(Limit::RetryAfter(seconds)) => {
                fields.push(("retry-after", seconds.to_string()));
                return refusal(429, "You have exceeded a secondary rate limit");
            }
            Some(Limit::Reset(seconds)) => {
                let reset = self.now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds + 1;
                fields.extend([
                    ("x-ratelimit-remaining", "0".into()),
                    ("x-ratelimit-reset", reset.to_string()),
                ]);
                return refusal(403, "API rate limit exceeded");
            }
            None => {}
        }
        let route = request.path.strip_prefix("/repos/acme/widgets").filter(|_| !self.lost);
        let parts: Vec<_> = route.unwrap_or("/elsewhere").split('/').skip(1).collect();
        match (request.path.as_str(), &parts[..]) {
            ("/user", _) => return (200, object("private-user", json!({"login": self.poster}))),
            ("/repos/ana/widgets", _) => return (200, self.repository("ana")),
            (_, ["pulls"]) if request.method == "POST" => return self.create_pull(&request.sent),
            (_, ["pulls"]) => {
                return (200, self.page(self.pulls_from(request.query.get("head")), request, fields));
            }
            (_, ["pulls", number]) => drop(self.pull(number.parse().unwrap())),
            (_, ["actions", "jobs", id, "logs"]) if let Some(url) = self.logs.get(*id) => {
                fields.push(("location", url.clone()));
                return (302, Value::Null);
            }
            _ => {}
        }
        let found = |list: &str, number: &str| self.of(list, Some(number)).pop();
        let one = |item: Option<Value>| item.map_or(refusal(404, "Not Found"), |item| (200, item));
        let mut page = |list: &str, owner| self.page(self.of(list, owner), request, fields);
        match parts[..] {
            [] => (200, self.repository("acme")),
            ["issues"] => (200, page("issue", None)),
            ["issues", "comments"] => (200, page("issue-comment", None)),
            ["issues", "events"] => (200, page("issue-event", None)),
            ["issues", number] => one(found("issue", number)),
            ["issues", number, "comments"] => match found("issue", number) {
                None => refusal(404, "Not Found"),
                Some(_) if request.method == "GET" => (200, page("issue-comment", Some(number))),
                Some(issue) if issue["locked"] == true => refusal(403, "The issue is locked"),
                Some(_) => match request.sent["body"].as_str().unwrap_or_default() {
                    body if body.chars().count() > 65_536 => refusal(422, "Body is too long"),
                    body => (201, self.comment(number.parse().unwrap(), &self.poster.clone(), body)),
                },
            },
            ["pulls", number] => one(found("pull-request", number)),
            ["pulls", number, "reviews"] => (200, page("pull-request-review", Some(number))),
            ["pulls", number, "comments"] => (200, page("pull-request-review-comment", Some(number))),
            ["commits", sha, "check-runs"] => (
                200,
                json!({"total_count": self.of("check-run", Some(sha)).len(), "check_runs": page("check-run", Some(sha))}),
            ),
            ["commits", sha, "status"] => (
                200,
                object(
                    "combined-commit-status",
                    json!({"statuses": page("simple-commit-status", Some(sha))}),
                ),
            ),
            _ => refusal(404, "Not Found"),
        }
    }

    fn page(&self, mut items: Vec<Value>, request: &Exchange, fields: &mut Fields) -> Value {
        let asked = |name: &str| request.query.get(name).map(String::as_str);
        items.retain(|item| asked("since").is_none() || item["updated_at"].as_str() >= asked("since"));
        if asked("sort") == Some("updated") {
            items.sort_by_key(|item| item["updated_at"].to_string());
        }
        if asked("direction") == Some("desc") || request.path.ends_with("/events") {
            items.reverse();
        }
        let number = |name, usual: usize| asked(name).map_or(usual, |number| number.parse().unwrap());
        let (size, page) = (number("per_page", 30).min(100), number("page", 1));
        if items.len() > page * size {
            let others = request.query.iter().filter(|(name, _)| *name != "page");
            let query: String = others.map(|(name, value)| format!("{name}={value}&")).collect();
            let link =
                |page, rel| format!("<{}{}?{query}page={page}>; rel=\"{rel}\"", self.url, request.path);
            fields.push(("link", format!("{}, {}", link(1, "first"), link(page + 1, "next"))));
        }
        items.into_iter().skip((page - 1) * size).take(size).collect()
    }
}
