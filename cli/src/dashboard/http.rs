//! The routes, and what a request must show to get through each.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Request, State};
use axum::http::header::{self, HeaderMap};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use towline_proto::{Error, Result, limits};
use towline_relay::client::{Hangup, IfDown};

use super::sessions::{BROWSER_LIFE, Secrets};
use super::site::{Site, now, remove_opener};
use super::{assets, calls};
use crate::client::Caller;
use crate::client::Client;
use crate::daemon::relay_status;

const KEY: &str = "x-towline-key";

/// Set on every response that does not have its own.
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types markdown",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-dns-prefetch-control", "off"),
];

type Shared = State<Arc<Site>>;

pub(super) fn router(site: Arc<Site>) -> Router {
    Router::new()
        .route("/", get(page))
        .route("/enter/{link}", get(enter))
        .route("/overview", get(async || onward("overview")))
        .route("/task/{id}", get(async |Path(id): Path<String>| onward(&format!("task/{id}"))))
        .route("/run/{id}", get(async |Path(id): Path<String>| onward(&format!("run/{id}"))))
        .route("/terminal", get(async || assets::terminal()))
        .route("/assets/{*name}", get(asset))
        .route("/frame", get(async || assets::frame()))
        .route("/probe", get(async || assets::probe()))
        .route("/api/call", post(call))
        .route("/api/session", post(session))
        .route("/api/sign-out", post(sign_out))
        .layer(DefaultBodyLimit::max(limits::FRAME))
        .layer(middleware::from_fn_with_state(site.clone(), guard))
        .with_state(site)
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Any name but `localhost` could be somebody's own, pointed here. The port may be a tunnel's.
fn is_ours(host: &str, listening: IpAddr) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
    let fits = address.is_ok_and(|address| address.is_loopback() || !listening.is_loopback());
    !host.contains('@') && (fits || authority.host() == "localhost")
}

async fn guard(State(site): Shared, request: Request, next: Next) -> Response {
    let listening = site.passes().address.ip();
    let host = text(request.headers(), "host").filter(|host| is_ours(host, listening));
    let own_origin = match request.headers().get(header::ORIGIN) {
        Some(origin) => host.is_some_and(|host| *origin == format!("http://{host}")),
        None => request.method() == Method::GET,
    };
    let mut response = match (host, own_origin) {
        (None, _) => refusal(StatusCode::FORBIDDEN, "the Host header is not this dashboard's address"),
        (_, false) => refusal(StatusCode::FORBIDDEN, "the request does not come from this dashboard's page"),
        _ => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn refusal(status: StatusCode, why: &str) -> Response {
    (status, Json(json!({"ok": false, "error": Error::forbidden(why).next("towline dashboard")})))
        .into_response()
}

fn document(outcome: Result<Value>) -> Json<Value> {
    Json(match outcome {
        Ok(result) => json!({"ok": true, "result": result}),
        Err(error) => json!({"ok": false, "error": error}),
    })
}

/// Cookies know no ports, so each home's has a name of its own.
fn cookie_name(site: &Site) -> String {
    format!("towline_{:.12}", towline_proto::secret_hash(site.home.machine.as_str()))
}

fn set_cookie(site: &Site, value: &str, seconds: u64) -> (header::HeaderName, String) {
    let name = cookie_name(site);
    (header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict"))
}

/// The request's cookie, if it is a good one. A page on another port can add one of the same name.
fn cookie(site: &Site, headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let (all, prefix) = (lines.collect::<Vec<_>>().join(";"), cookie_name(site) + "=");
    let mut values = all.split(';').filter_map(|pair| pair.trim().strip_prefix(&prefix));
    values.find(|value| site.passes().knows(value, now())).map(String::from)
}

/// A browser that has shown both of its secrets. It is looked for before any body is read.
struct Visitor {
    name: String,
    cookie: String,
}

impl FromRequestParts<Arc<Site>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site>) -> Result<Self, Response> {
        let secrets = cookie(site, &request.headers).zip(text(&request.headers, KEY));
        let visitor = secrets.and_then(|(cookie, key)| {
            Some(Self { name: site.passes().name_of(&cookie, key, now())?, cookie })
        });
        visitor.ok_or_else(|| refusal(StatusCode::UNAUTHORIZED, "this browser is not signed in"))
    }
}

async fn page(State(site): Shared, headers: HeaderMap) -> Response {
    match cookie(&site, &headers) {
        Some(_) => assets::page(),
        None => assets::signed_out(),
    }
}

async fn asset(State(site): Shared, Path(name): Path<String>, headers: HeaderMap) -> Response {
    if !assets::is_public(&name) && cookie(&site, &headers).is_none() {
        return assets::signed_out();
    }
    assets::named(&name).unwrap_or_else(|| StatusCode::NOT_FOUND.into_response())
}

/// It moves on by `Refresh`: after a redirect from another site, a strict cookie would be held back.
async fn enter(State(site): Shared, Path(link): Path<String>, headers: HeaderMap) -> Response {
    let traded = site.passes().trade(&link, now());
    match traded {
        Ok(Some(Secrets { cookie, key })) => {
            remove_opener(&site.home);
            let onward = (header::REFRESH, format!("0; url=/#key={key}"));
            ([set_cookie(&site, &cookie, BROWSER_LIFE.as_secs()), onward], assets::entering()).into_response()
        }
        Ok(None) if cookie(&site, &headers).is_some() => {
            ([(header::REFRESH, "0; url=/")], assets::entering()).into_response()
        }
        Ok(None) => assets::signed_out(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.message).into_response(),
    }
}

/// For a link from another site, such as an alert's, with which a strict cookie is not sent.
fn onward(view: &str) -> Response {
    if !view.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte)) {
        return StatusCode::NOT_FOUND.into_response();
    }
    ([(header::REFRESH, format!("0; url=/#/{view}"))], assets::entering()).into_response()
}

async fn blocking(work: impl FnOnce() -> Result<Value> + Send + 'static) -> Json<Value> {
    let done = tokio::task::spawn_blocking(work).await;
    document(done.map_err(Error::io("the dashboard's work was cut short")).flatten())
}

/// Ends a wait when its browser goes away, which drops the request's future.
struct Line(Hangup);

impl Drop for Line {
    fn drop(&mut self) {
        self.0.cut();
    }
}

async fn call(State(site): Shared, visitor: Visitor, body: axum::body::Bytes) -> Json<Value> {
    let line = Line(Hangup::default());
    let client = Client::new(Caller::signed_in(visitor.name), site.home.clone());
    let client = client.starting_nothing().waiting_until(line.0.clone());
    blocking(move || calls::make(client, &body)).await
}

async fn session(State(site): Shared, visitor: Visitor) -> Json<Value> {
    let folder = site.passes().folder_of(&visitor.cookie, now());
    blocking(move || {
        Ok(json!({"name": visitor.name, "folder": folder, "relay": relay_status(&site.home, IfDown::Fail)?}))
    })
    .await
}

/// The cookie is enough, since a browser that signed out while the server was away has thrown its key away.
async fn sign_out(State(site): Shared, headers: HeaderMap) -> Response {
    let outcome = cookie(&site, &headers).map_or(Ok(()), |cookie| site.passes().sign_out(&cookie));
    ([set_cookie(&site, "", 0)], document(outcome.map(|()| json!({})))).into_response()
}
