//! The page's files, which are part of the binary.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};

macro_rules! embedded {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded! {
    "icon.svg", "base.css", "layout.css", "graph.css", "session.css", "task.css", "diff.css",
    "vendor/preact.js", "vendor/highlight.js",
    "main.js", "api.js", "link.js", "store.js", "saved.js", "dom.js", "parts.js", "forms.js", "notices.js", "lists.js",
    "overview.js", "needs.js", "settling.js", "machines.js", "runs.js", "graph.js", "layers.js", "edges.js", "events.js",
    "tasks.js", "start.js", "task.js", "controls.js", "history.js", "changes.js", "patch.js", "syntax.js", "file.js", "comments.js",
    "workers.js", "session.js", "output.js", "transcript.js", "visuals.js", "terminal.js"
};

/// xterm.js writes styles of its own, which the page's policy forbids. So it has a frame, which holds no secret.
const TERMINAL_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; \
     style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'";

/// A visual inherits this. Its own frame may go nowhere, since the frame around it allows no source.
const FRAME_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; \
     style-src 'unsafe-inline'; img-src data: blob:; font-src data:; media-src data: blob:; base-uri 'none'; \
     form-action 'none'; frame-ancestors 'self'; webrtc 'block'";

/// It stops what no content security policy does: preconnects, lookups and WebRTC.
const NO_CONNECTIONS: (&str, &str) = ("connection-allowlist", "()");

/// What the page for a browser that is not signed in needs.
pub(super) fn is_public(name: &str) -> bool {
    matches!(name, "icon.svg" | "base.css")
}

pub(super) fn named(name: &str) -> Option<Response> {
    let (_, text) = FILES.iter().find(|(file, _)| *file == name)?;
    let kind = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some(([(CONTENT_TYPE, kind)], *text).into_response())
}

pub(super) fn page() -> Response {
    Html(include_str!("page/index.html")).into_response()
}

pub(super) fn signed_out() -> Response {
    (StatusCode::UNAUTHORIZED, Html(include_str!("page/signed-out.html"))).into_response()
}

pub(super) fn entering() -> Response {
    Html("<!doctype html><title>Towline</title><link rel=\"stylesheet\" href=\"/assets/base.css\">")
        .into_response()
}

/// The frame that holds a visual's frame. Its script is inline, so that its policy names no address.
pub(super) fn frame() -> Response {
    let page = concat!(
        "<!doctype html><title>Visual</title><body><script type=\"module\">",
        include_str!("page/frame.js"),
        "</script>"
    );
    ([("content-security-policy", FRAME_POLICY), NO_CONNECTIONS], Html(page)).into_response()
}

/// A blank frame that can fetch from the dashboard only in a browser that ignores [`NO_CONNECTIONS`].
pub(super) fn probe() -> Response {
    let policy = "default-src 'none'; connect-src 'self'; frame-ancestors 'self'";
    ([("content-security-policy", policy), NO_CONNECTIONS], Html("<!doctype html>")).into_response()
}

/// Its scripts are inline, since a frame with an origin of its own is sent no cookie.
pub(super) fn terminal() -> Response {
    let page = concat!(
        "<!doctype html><title>Terminal</title><style>",
        include_str!("page/vendor/xterm.css"),
        "</style><body><script>",
        include_str!("page/vendor/xterm.js"),
        "</script><script type=\"module\">",
        include_str!("page/terminal-frame.js"),
        "</script>"
    );
    ([("content-security-policy", TERMINAL_POLICY)], Html(page)).into_response()
}
