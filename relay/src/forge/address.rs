//! From a git remote's URL to its repository and its server's API.

use reqwest::Url;
use towline_proto::github::{PUBLIC_API, RepoName};

#[derive(Clone)]
pub(crate) struct Address {
    /// It may hold a password.
    url: String,
    /// Where `owner/name` is in that.
    span: std::ops::Range<usize>,
    pub(crate) repo: RepoName,
    /// None for a folder, or for a name that only the user's SSH config knows.
    pub(crate) api_url: Option<String>,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Option<Self> {
        let path = url.trim_end_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let start = path[..path.rfind('/')?].rfind(['/', ':'])? + 1;
        let repo = path[start..].to_owned().try_into().ok()?;
        let api_url = match url.contains("://") {
            true => api_of(&url.parse().ok()?),
            false => url.split_once(':').and_then(|(host, _)| api_of(&format!("ssh://{host}").parse().ok()?)),
        };
        Some(Self { url: url.to_owned(), span: start..path.len(), repo, api_url })
    }

    /// The URL of another repository on the same server, reached in the same way.
    pub(crate) fn url_of(&self, other: &RepoName) -> String {
        format!("{}{other}{}", &self.url[..self.span.start], &self.url[self.span.end..])
    }
}

fn api_of(url: &Url) -> Option<String> {
    Some(match url.host_str()?.to_lowercase().as_str() {
        // People name their SSH aliases so, as in `github.com-work`.
        host if ["github.com", "ssh.github.com", "www.github.com"].contains(&host)
            || host.starts_with("github.com-") =>
        {
            PUBLIC_API.into()
        }
        host if host.ends_with(".ghe.com") => format!("https://api.{host}"),
        _ if url.scheme().starts_with("http") => format!("{}/api/v3", url.origin().ascii_serialization()),
        host if host.contains('.') => format!("https://{host}/api/v3"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_remote_leads_to_its_own_servers_api() {
        for (url, api) in [
            ("git@github.com:Acme/widgets.git", Some(PUBLIC_API)),
            ("https://ann:s3cret@github.com/acme/widgets/", Some(PUBLIC_API)),
            ("ssh://git@ssh.github.com:443/acme/widgets", Some(PUBLIC_API)),
            ("git@github.com-work:acme/widgets", Some(PUBLIC_API)),
            ("git@acme.ghe.com:acme/widgets", Some("https://api.acme.ghe.com")),
            (
                "https://ann:s3cret@git.acme.example:8443/acme/widgets.git",
                Some("https://git.acme.example:8443/api/v3"),
            ),
            ("ssh://git@git.acme.example:22/acme/widgets", Some("https://git.acme.example/api/v3")),
            ("work:acme/widgets", None),
            ("/srv/acme/widgets.git", None),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(
                (address.repo.to_string().as_str(), address.api_url.as_deref()),
                ("acme/widgets", api),
                "{url}"
            );
        }
        let fork = Address::parse("git@github.com:ana/widgets.git").unwrap();
        assert_eq!(fork.url_of(&"acme/app".to_owned().try_into().unwrap()), "git@github.com:acme/app.git");
        assert!(Address::parse("widgets.git").is_none());
    }
}
