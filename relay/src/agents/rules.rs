//! What an agent may do with Towline without a prompt.

mod shell;

use self::shell::Word;

/// The name of Towline's MCP server in an agent.
pub(crate) const SERVER: &str = "towline";

/// Each only makes a call, which the host judges. Other commands run programs or write files.
#[rustfmt::skip]
pub(crate) const VERBS: [&str; 40] = [
    "do", "ls", "wait", "logs", "diff", "answer", "revise", "retry", "drop", "land", "clean", "report",
    "send", "check", "reply", "ask", "inbox", "brief", "whoami", "pending",
    "run-create", "run-current", "run-show", "task-create", "task-list", "task-update", "gate-create", "gate-list",
    "dispatch", "worker-start", "worker-show", "worker-list", "worker-read", "worker-stop", "worker-release",
    "comment-issue", "comment-pr", "run-link", "review", "verdict",
];

/// What a line for an agent's shell means to Towline.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// See [`is_plain_call`].
    Plain,
    /// It has Towline read files. This is the same line with the shell opening each of them too, so that the
    /// agent judges them as it does any file that is read.
    Reads(String),
    /// It may have Towline read a file that it does not name.
    Unclear,
    Other,
}

pub(crate) fn judge(line: &str) -> Verdict {
    if is_plain_call(line) {
        return Verdict::Plain;
    }
    if !line.replace("\\\n", "").replace(['"', '\'', '\\'], "").contains("towline") {
        return Verdict::Other;
    }
    let files = shell::commands(line).and_then(|all| all.iter().map(|words| files(line, words)).collect());
    let Some::<Vec<Vec<_>>>(files) = files else { return Verdict::Unclear };
    let (mut files, mut opening) = (files.concat(), line.to_owned());
    files.sort();
    files.iter().rev().for_each(|(end, path)| opening.insert_str(*end, &format!(" 3<{path}")));
    if files.is_empty() { Verdict::Other } else { Verdict::Reads(opening) }
}

/// Whether a word is a flag that reads a file, with the path if that is joined to it.
fn file_flag(word: &str) -> Option<Option<&str>> {
    let (flag, path) = word.split_once('=').map_or((word, None), |(flag, path)| (flag, Some(path)));
    let name = flag.strip_prefix("--")?.strip_suffix("-file")?;
    name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-').then_some(path)
}

/// Each path that one command has Towline read, as the line spells it and with where its word ends.
/// None if there may be others.
fn files(line: &str, words: &[Word]) -> Option<Vec<(usize, String)>> {
    let is_call = |pair: &[Word]| pair[0].text == "towline" && VERBS.contains(&pair[1].text.as_str());
    let Some(at) = words.windows(2).position(is_call) else { return Some(Vec::new()) };
    if words[..at].iter().any(|word| word.text == "xargs") {
        return None;
    }
    let mut files = Vec::new();
    for (before, word) in words[at + 1..].iter().zip(&words[at + 2..]) {
        let is_value = before.text.starts_with("--") && !before.text.contains('=') && !before.expands;
        if word.may_be_flag && (word.splits || !is_value) {
            return None;
        }
        let (spelled, path) = (&line[word.span.clone()], file_flag(&word.text).flatten());
        if file_flag(&before.text) == Some(None) && word.text != "-" && !spelled.starts_with("<(") {
            files.push((word.span.end, spelled.to_owned()));
        } else if let Some(path) = path.filter(|path| *path != "-") {
            // The shell leaves a tilde there as it is.
            let path = Some(path).filter(|_| !word.expands).and_then(|path| shlex::try_quote(path).ok())?;
            files.push((word.span.end, path.into_owned()));
        }
    }
    Some(files)
}

/// Whether a shell would run one of [`VERBS`] with literal arguments and input, and nothing else, and
/// Towline would read no file for it.
pub(crate) fn is_plain_call(line: &str) -> bool {
    let mut quote = None;
    let end = line.find(|character: char| !match (quote, character) {
        (Some(open), _) if open == character => quote.take().is_some(),
        (Some('"'), _) => !"$`\\".contains(character),
        (Some(_), _) => true,
        (None, '"' | '\'') => quote.replace(character).is_none(),
        (None, _) => character.is_alphanumeric() || " -_.,:/@=+".contains(character),
    });
    let (call, rest) = line.split_at(end.unwrap_or(line.len()));
    let words = shlex::split(call).unwrap_or_default();
    let reads_a_file = |(at, word): (usize, &String)| {
        file_flag(word).is_some_and(|path| path.or(words.get(at + 1).map(String::as_str)) != Some("-"))
    };
    let verb = call.strip_prefix("towline ").and_then(|rest| rest.split(' ').next());
    quote.is_none()
        && verb.is_some_and(|verb| VERBS.contains(&verb))
        && (rest.is_empty() || (call.ends_with(' ') && is_literal_input(rest)))
        && !words.iter().enumerate().any(reads_a_file)
}

/// Whether this is a here-document that expands nothing, and ends the line.
fn is_literal_input(rest: &str) -> bool {
    let opened = rest.strip_prefix("<<").and_then(|rest| rest.trim_start_matches(' ').strip_prefix('\''));
    let Some((end, text)) = opened.and_then(|rest| rest.split_once("'\n")) else { return false };
    let mut after = text.trim_end_matches('\n').split('\n').skip_while(|line| *line != end);
    let is_word = !end.is_empty() && end.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_word && after.next().is_some() && after.next().is_none()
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
    fn a_literal_here_document_is_plain_whatever_it_holds() {
        let call = |input: &str| is_plain_call(&format!("towline send --body-file - {input}"));
        assert!(call("<<'END'\n# `id` $(id) '\" END\ntowline send --body-file x\nEND\n"));
        for input in ["<<END\n$(id)\nEND", "<<'END'\nEND\nid\nEND", "<<'END'; id\nEND", "<<'END'\nx", "<x"] {
            assert!(!call(input), "{input}");
        }
    }

    #[test]
    fn the_shell_is_made_to_open_each_file_that_towline_would_read() {
        for marked in [
            "towline send --body-file ~/key« 3<~/key»",
            "towline send --subject-file a« 3<a» --bo'dy-fi'le=b« 3<b» | cat",
            "towline send --body-file=~/key« 3<'~/key'»",
            "cd /etc && towline ask --question-file 2>&1 \"$HOME/a b\"« 3<\"$HOME/a b\"» # it's\nls",
            "echo \"$(tow\\line send --body-file \\\n key« 3<key»)\"",
            "towline send --body \"$(cat <<'END'\n) it's\nEND\n)\" --payload-file p« 3<p»",
        ] {
            let line = String::from_iter(marked.split(['«', '»']).step_by(2));
            assert_eq!(judge(&line), Verdict::Reads(marked.replace(['«', '»'], "")));
        }
    }

    #[test]
    fn a_line_that_hides_its_flags_is_unclear_and_any_other_is_left_alone() {
        let hidden =
            ["--subject *", "--body-fil? key", "$FLAG key", "\"$FLAG\" key", "--body-file=$X", "$'--x'"];
        for line in hidden.map(|rest| format!("towline send {rest}")) {
            assert_eq!(judge(&line), Verdict::Unclear, "{line}");
        }
        for line in ["echo key | xargs towline send --body-file", "echo `towline send --body-file key`"] {
            assert_eq!(judge(line), Verdict::Unclear, "{line}");
        }
        for line in [
            "ls *",
            "cd towline && ls $X `pwd`",
            "towline ask --question Which? | cat",
            "towline send --body \"$X\"",
        ] {
            assert_eq!(judge(line), Verdict::Other, "{line}");
        }
    }

    #[test]
    fn a_fuzzed_line_is_judged_without_a_panic() {
        let samples = ["towline send --body \"$(cat <<-'E'\né\nE\n)\" --a-file=é 2>&1 <(x) `y` ${z} # c"];
        towline_fuzz::cases(|case| {
            let line = case.text(&samples);
            if let Verdict::Reads(opening) = judge(&line) {
                assert!(opening.len() > line.len() && opening.contains(" 3<"), "{line}");
            }
        });
    }

    #[test]
    #[cfg(unix)]
    fn a_fuzzed_line_that_passes_is_one_call_with_literal_words_to_a_real_shell() {
        let samples =
            ["towline send --subject \"It's done; really\" --body '$x `y`\n\"'", "towline check --ack a=b"];
        let folder = tempfile::tempdir().unwrap();
        towline_fuzz::cases_costing(2, |case| {
            let line = case.text(&samples);
            if !is_plain_call(&line) || line.contains("<<") || line.contains('\0') || line.len() > 50_000 {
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
