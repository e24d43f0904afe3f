//! What an agent may do with Towline without a prompt.

/// The name of Towline's MCP server in an agent.
pub(in crate::launches) const SERVER: &str = "towline";

/// Each only makes a call, which the host judges. Other commands run programs or write files.
#[rustfmt::skip]
pub(super) const VERBS: [&str; 26] = [
    "send", "check", "reply", "ask", "inbox", "brief", "whoami", "pending",
    "run-create", "run-current", "run-show", "task-create", "task-list", "task-update", "gate-create", "gate-list",
    "dispatch", "worker-start", "worker-show", "worker-list", "worker-read", "worker-stop", "worker-release",
    "comment-issue", "comment-pr", "run-link",
];

/// Whether a shell would run one of [`VERBS`] with literal arguments, and nothing else.
pub(in crate::launches) fn is_plain_call(line: &str) -> bool {
    let mut quote = None;
    let is_literal = line.chars().all(|character| match (quote, character) {
        (Some(open), _) if open == character => quote.take().is_some(),
        (Some('"'), _) => !"$`\\".contains(character),
        (Some(_), _) => true,
        (None, '"' | '\'') => quote.replace(character).is_none(),
        (None, _) => character.is_alphanumeric() || " -_.,:/@=+".contains(character),
    });
    let verb = line.strip_prefix("towline ").and_then(|rest| rest.split(' ').next());
    is_literal && quote.is_none() && verb.is_some_and(|verb| VERBS.contains(&verb))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_literal_call_of_a_known_verb_is_plain() {
        for line in ["towline brief", "towline send --subject \"It's done; really\" --body '$x `y`\n\"'"] {
            assert!(is_plain_call(line), "{line}");
        }
        let tails = [
            "; id",
            "&& id",
            "| sh",
            "\nid",
            "> f",
            "$(id)",
            "\"$(id)\"",
            "\"`id`\"",
            "\"\\\"\"; id; \"",
            "'",
        ];
        let others = ["towline exec -- id", "towline sendx", "X=1 towline send", "towline", "./towline send"];
        for line in tails.map(|tail| format!("towline send {tail}")).iter().map(String::as_str).chain(others)
        {
            assert!(!is_plain_call(line), "{line}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_fuzzed_line_that_passes_is_one_call_with_literal_words_to_a_real_shell() {
        let samples =
            ["towline send --subject \"It's done; really\" --body '$x `y`\n\"'", "towline check --ack a=b"];
        let folder = tempfile::tempdir().unwrap();
        towline_fuzz::cases_costing(2, |case| {
            let line = case.text(&samples);
            if !is_plain_call(&line) || line.contains('\0') || line.len() > 50_000 {
                return;
            }
            let mut shell = std::process::Command::new("/bin/sh");
            shell.args(["-c", &format!("set -C; towline() {{ printf '%s\\0' towline \"$@\"; }}; {line}")]);
            let ran = shell.env_clear().env("PATH", folder.path()).current_dir(&folder).output().unwrap();
            let words = shlex::split(&line).unwrap().join("\0") + "\0";
            assert_eq!((String::from_utf8(ran.stdout).unwrap(), ran.stderr), (words, Vec::new()));
        });
    }
}
