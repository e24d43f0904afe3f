//! Where a database is, and how it proves that. No error here quotes the URL, which may hold a password.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::{Config, Host, SslMode, TargetSessionAttrs};
use towline_proto::{Code, Error, Result};

#[derive(Clone)]
pub struct Database {
    pub(super) config: Config,
    /// None for a connection without TLS.
    pub(super) tls: Option<ClientConfig>,
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidConfig, format!("the database's URL {why}"))
}

impl Database {
    /// TLS is always verified. It is used unless the server is on this machine, or `sslmode` is `disable`.
    pub fn parse(url: &str) -> Result<Self> {
        let form = "It looks like postgres://USER:PASSWORD@HOST:5432/DATABASE";
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(invalid("does not start with postgres://").next(form));
        }
        if url.contains(['\n', '\r']) {
            return Err(invalid("has more than one line").next(form));
        }
        if url.matches('@').count() > 1 {
            return Err(invalid("has more than one @").next("In a user's name or a password, write @ as %40"));
        }
        let (login, rest) = url.split_at(url.find('@').unwrap_or(0));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&') {
            match form_urlencoded::parse(pair.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value),
                Some((name, value)) if name == "sslrootcert" => roots = Some(value),
                Some(_) => others.push(pair),
                None => {}
            }
        }
        let mut config: Config = format!("{login}{place}?{}", others.join("&")).parse().map_err(|cause| {
            invalid(format_args!("cannot be read: {}", super::cause::cause(&cause))).next(form)
        })?;
        if config.get_hosts().is_empty() {
            return Err(invalid("names no host").next("For a socket, add ?host=/var/run/postgresql"));
        }
        let is_here =
            config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let has_tls = match mode.as_deref() {
            Some("disable") => false,
            None | Some("allow" | "prefer") => !is_here || roots.is_some(),
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => return Err(invalid("has an unknown sslmode").next("Use verify-full or disable")),
        };
        config.ssl_mode(if has_tls { SslMode::Require } else { SslMode::Disable });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite).application_name("towline");
        let roots = roots.as_deref().filter(|file| *file != "system");
        Ok(Self { config, tls: has_tls.then(|| tls(roots)).transpose()? })
    }
}

fn is_here(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

/// With no file of authorities, the system's are used.
fn tls(roots: Option<&str>) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Error::io("cannot set up TLS"))?;
    let Some(file) = roots else {
        return Ok(builder
            .with_platform_verifier()
            .map_err(Error::io("cannot set up TLS"))?
            .with_no_client_auth());
    };
    let unread = |why: &dyn std::fmt::Display| invalid(format_args!("has the sslrootcert {file}: {why}"));
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_file_iter(file).map_err(|it| unread(&it))?.flatten());
    if store.is_empty() {
        return Err(unread(&"it holds no certificate"));
    }
    Ok(builder.with_root_certificates(store).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_or_an_explicit_choice_goes_without_tls() {
        for (url, has_tls) in [
            ("postgres://a:b@db.example/c", true),
            ("postgresql://a:b@db.example/c?sslmode=prefer&connect_timeout=3", true),
            ("postgres://localhost,db.example/c", true),
            ("postgres://localhost/c?hostaddr=192.0.2.1", true),
            ("postgres://localhost/c?sslmode=verify-full&sslrootcert=system", true),
            ("postgres://a:b@db.example/c?sslmode=disable", false),
            (" postgres://a:b?c@127.0.0.1:5433/c\r\n", false),
            ("postgres:///c?host=/var/run/postgresql", !cfg!(unix)),
        ] {
            assert_eq!(Database::parse(url).unwrap().tls.is_some(), has_tls, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        for (url, cause) in [
            ("host=db password=sesame", "does not start"),
            ("postgres://a:open@sesame@db/c", "more than one @"),
            ("postgres://a:sesame@db:port/c", "`port`"),
            ("postgres://a:sesame@db/c?sslmode=yes", "sslmode"),
            ("postgres://a:sesame@db/c?sslrootcert=/no/such.pem", "/no/such.pem"),
            ("postgres://a:sesame@db/c\npostgres://db/d", "one line"),
            ("postgres://a:sesame@/c", "no host"),
        ] {
            let refusal = format!("{:?}", Database::parse(url).err().unwrap());
            assert!(refusal.contains(cause) && !refusal.contains("sesame"), "{refusal}");
        }
    }
}
