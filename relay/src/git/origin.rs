//! The address of a repository's origin, in the form that machines compare.

/// Host and path: the same for every way to reach one repository, and free of credentials.
pub(crate) fn normalised(url: &str) -> Option<String> {
    // A remote helper's address is a command line, which may hold anything.
    if url.split_once("::").is_some_and(|(helper, _)| helper.chars().all(char::is_alphanumeric)) {
        return None;
    }
    let (host, path) = match url.split_once("://") {
        Some(("file", path)) => ("", path),
        Some((_, rest)) => {
            // By the last `@`, since a password may hold a `/` or an `@` that nobody escaped.
            let rest = rest.rsplit('@').next()?.split(['?', '#']).next()?;
            let (authority, path) = rest.split_once('/')?;
            let port = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
            (port.map_or(authority, |(host, _)| host), path)
        }
        // A relative path means another repository in each checkout.
        None if !url.starts_with('/') => url.rsplit('@').next()?.split_once(':')?,
        None => ("", url),
    };
    let path = path.trim_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/');
    Some(format!("{}/{path}", host.to_lowercase()))
}

/// `text` with each URL in it normalised.
pub(crate) fn without_credentials(text: &str) -> String {
    let clean = |piece: &str| match piece.trim_end() {
        word if word.contains("://") && word.contains(['@', '?']) => {
            normalised(word).unwrap_or_default() + &piece[word.len()..]
        }
        _ => piece.to_owned(),
    };
    text.split_inclusive(char::is_whitespace).map(clean).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_origin_gives_one_text_without_credentials() {
        for url in [
            "https://example.org/acme/app",
            "https://ann:s3cret@Example.ORG:8443/acme/app.git/",
            "https://ann:s3/c@ret@example.org/acme/app.git?token=s3cret",
            "ssh://git@example.org:22/acme/app.git",
            "git@example.org:acme/app.git",
            "example.org:/acme/app",
        ] {
            assert_eq!(normalised(url).as_deref(), Some("example.org/acme/app"), "{url}");
        }
        assert_eq!(normalised("file:///srv/app.git"), normalised("/srv/app/.git"));
        assert_eq!(normalised("ssh://[::1]/app"), normalised("ssh://[::1]:22/app"));
        assert_eq!([normalised("../app"), normalised("ext::ssh -p s3cret host")], [None, None]);
    }

    #[test]
    fn an_error_loses_the_credentials_of_its_urls() {
        let said = without_credentials("cannot reach https://ann:s3cret@example.org/app\nat all");
        assert_eq!(said, "cannot reach example.org/app\nat all");
    }

    #[test]
    fn a_fuzzed_password_never_shows() {
        towline_fuzz::cases(|case| {
            let noise = case.text(&["pass/w:r@d", "a+b=="]).replace(char::is_whitespace, "");
            let url = format!("https://ann:s3cret{noise}s3cret@example.org/app.git");
            assert_eq!(normalised(&url).as_deref(), Some("example.org/app"));
            assert!(!without_credentials(&format!("cannot reach '{url}': no")).contains("s3cret"));
        });
    }
}
