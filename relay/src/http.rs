//! What the HTTP clients share.

use std::net::IpAddr;

use reqwest::{ClientBuilder, Url};

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// For a client that asks only the server of `url`. It obeys `HTTPS_PROXY` and `NO_PROXY`.
pub fn builder(url: &Url) -> ClientBuilder {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().user_agent("towline");
    // A proxy would see the secrets of a request that has no TLS.
    if url.scheme() == "http" { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// The library's own message says only that a request failed, and names its URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
