//! ntfy, Slack and webhooks: one POST each.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{RequestBuilder, Url, header, redirect};
use ring::hmac;
use serde_json::json;
use towline_core::NotifyFailure;
use towline_proto::Secret;
use towline_proto::alerts::{AlertKind, Notification, Setting, Target, TargetKind};
use towline_relay::Home;

use towline_relay::http::{builder, is_loopback, root_cause};

/// In the home. It signs for the webhooks that have no secret of their own.
pub(crate) const SECRET_FILE: &str = "webhook-secret";
/// Standard Webhooks writes a key in base64 after this.
const SECRET_PREFIX: &str = "whsec_";

fn value(setting: Option<&Setting>) -> Result<Option<String>, String> {
    match setting {
        None => Ok(None),
        Some(Setting::Value(Secret(value))) => Ok(Some(value.clone())),
        Some(Setting::Variable(name)) => match std::env::var(name).unwrap_or_default().trim() {
            "" => Err(format!("the host was started without {name}; set it, and run: towline host stop")),
            value => Ok(Some(value.to_owned())),
        },
    }
}

/// Any answer of its server will do. The path is left out, since it may be all that a post needs.
pub(super) async fn examine(target: &Target) -> Result<(), String> {
    let unset = |_| "the variable that its table names is not set there".to_owned();
    value(target.credential.as_ref()).map_err(unset)?;
    let url = value(target.url.as_ref()).map_err(unset)?.unwrap_or_default();
    let url: Url = url.parse().map_err(|cause| format!("its URL cannot be read: {cause}"))?;
    let client = builder(&url).redirect(redirect::Policy::none()).build().map_err(root_cause)?;
    let answer = client.head(url.origin().ascii_serialization()).send().await;
    answer.map(drop).map_err(|error| format!("it cannot be reached: {}", root_cause(error)))
}

pub(super) async fn post(
    home: &Home,
    target: &Target,
    notification: &Notification,
) -> Result<(), NotifyFailure> {
    let (url, credential) =
        (value(target.url.as_ref())?.unwrap_or_default(), value(target.credential.as_ref())?);
    let url: Url = url.parse().map_err(|cause| format!("its URL cannot be read: {cause}"))?;
    let has_login = url.password().is_some() || target.kind == TargetKind::Ntfy && credential.is_some();
    if has_login && url.scheme() != "https" && !is_loopback(&url) {
        return Err("its URL must start with https://, since a token or password is sent to it"
            .to_owned()
            .into());
    }
    // A redirect would take the alert to a server that nobody chose.
    let request = builder(&url).redirect(redirect::Policy::none()).build().map_err(root_cause)?.post(url);
    let request = match target.kind {
        TargetKind::Ntfy => {
            ntfy(credential.into_iter().fold(request, RequestBuilder::bearer_auth), notification)
        }
        TargetKind::Slack => slack(request, notification),
        _ => webhook(request, &credential.map_or_else(|| own_secret(home), Ok)?, notification)?,
    };
    let response =
        request.send().await.map_err(|error| format!("it cannot be reached: {}", root_cause(error)))?;
    let seconds = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    match response.status() {
        status if status.is_success() => Ok(()),
        // The body may quote the URL.
        status => Err(NotifyFailure {
            message: format!("it answered {status}"),
            retry_after: seconds.map(Duration::from_secs),
        }),
    }
}

fn ntfy(
    request: RequestBuilder,
    Notification { title, text, alerts, url, .. }: &Notification,
) -> RequestBuilder {
    // ntfy decodes RFC 2047 in every header.
    let title = match title.is_ascii() && !title.contains("=?") {
        true => title.clone(),
        false => format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(title)),
    };
    let is_pressing =
        alerts.iter().any(|alert| matches!(alert.kind, AlertKind::NeedsYou | AlertKind::Failed));
    url.iter()
        .fold(request, |request, url| request.header("X-Click", url))
        .header("X-Title", title)
        .header("X-Priority", if is_pressing { "high" } else { "default" })
        .body(text.clone())
}

fn slack(request: RequestBuilder, Notification { title, text, alerts, .. }: &Notification) -> RequestBuilder {
    let text = if alerts.is_empty() { format!("{title}: {text}") } else { text.clone() };
    // Servers that copy Slack's format ping for a bare `@channel`, unless a character of no width follows the sign.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}");
    request.json(&json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false}))
}

/// Signed as Standard Webhooks describes.
fn webhook(
    request: RequestBuilder,
    secret: &str,
    notification: &Notification,
) -> Result<RequestBuilder, String> {
    let key = match secret.strip_prefix(SECRET_PREFIX) {
        Some(key) => BASE64_STANDARD
            .decode(key)
            .map_err(|_| format!("its secret is not base64 after {SECRET_PREFIX}"))?,
        None => secret.into(),
    };
    let (id, body) = (&notification.id, json!(notification).to_string());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{now}.{body}").as_bytes());
    Ok(request
        .header(header::CONTENT_TYPE, "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
        .body(body))
}

/// Made on first use, for its owner alone.
fn own_secret(home: &Home) -> Result<String, String> {
    let file = home.path.join(SECRET_FILE);
    let make = || {
        let (mut key, mut draft) = ([0; 32], tempfile::NamedTempFile::new_in(&home.path)?);
        getrandom::fill(&mut key).map_err(io::Error::other)?;
        writeln!(draft, "{SECRET_PREFIX}{}", BASE64_STANDARD.encode(key))?;
        draft.as_file().sync_all()?;
        draft.persist(&file).map(drop).map_err(io::Error::from)
    };
    let read = if file.exists() { Ok(()) } else { make() }.and_then(|()| std::fs::read_to_string(&file));
    match read.map_err(|cause| format!("cannot use {}: {cause}", file.display()))?.trim() {
        "" => Err(format!("{} is empty; delete it, and another is made", file.display())),
        secret => Ok(secret.to_owned()),
    }
}
