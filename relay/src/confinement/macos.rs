//! The sandbox as a profile for `sandbox-exec`, in which the last rule that fits decides. Paths are
//! parameters, so none is ever read as a rule.

use super::sandbox::Sandbox;
use crate::prelude::*;

const OPENING: &str = r#"(version 1) (allow default) (deny file-write*) (deny signal) (deny appleevent-send lsopen)
(allow signal (target same-sandbox))
(allow file-write* (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/ptmx" "/dev/dtracehelper"))
(allow file-write* (regex #"^/dev/(fd/|ttys)" #"^/private/var/folders/[^/]+/[^/]+/[CT]/"))
(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
"#;

pub(super) fn command(sandbox: &Sandbox) -> Vec<OsString> {
    let (mut words, mut profile) = (vec![OsString::from("/usr/bin/sandbox-exec")], OPENING.to_owned());
    let mut subpath = |path: &Path| {
        let name = format!("P{}", words.len());
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        words.push(definition);
        format!(r#"(subpath (param "{name}"))"#)
    };
    for (path, is_writable) in sandbox.layers() {
        profile +=
            &format!("({} file-write* {})\n", if is_writable { "allow" } else { "deny" }, subpath(path));
    }
    for path in &sandbox.sockets {
        profile += &format!("(allow network-outbound (remote unix-socket {}))\n", subpath(path));
    }
    words.extend(["-p".into(), profile.into()]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_folders_come_last_and_no_path_is_in_the_profile() {
        let writable = vec![r#"/u/my "app")"#.into()];
        let protected = vec![r#"/u/my "app")/.git"#.into(), "/u".into()];
        let words = command(&Sandbox { writable, protected, sockets: Vec::new() });
        assert_eq!(words[1..5], ["-DP1=/u", r#"-DP2=/u/my "app")"#, r#"-DP3=/u/my "app")/.git"#, "-p"]);
        let rules = Vec::from_iter(words[5].to_str().unwrap().strip_prefix(OPENING).unwrap().lines());
        let rule = |verb, name| format!(r#"({verb} file-write* (subpath (param "{name}")))"#);
        assert_eq!(rules, [rule("deny", "P1"), rule("allow", "P2"), rule("deny", "P3")]);
    }
}
