//! From the command line to an [`Invocation`].

mod help;
mod orca;
mod texts;
mod tree;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use towline_proto::{Error, Result};

pub(crate) use self::texts::{absolute, read as read_text};
#[cfg(test)]
pub(crate) use self::tree::COMMON;
pub(crate) use self::tree::{flags_of, whole_tree};
use crate::client::RequestId;
use crate::command::{Entry, Invocation};
use crate::output::{Console, Format};

pub(crate) enum Parsed {
    Run(&'static Entry, Box<Invocation>),
    Help(String),
}

pub(crate) fn parse(commands: Vec<&'static Entry>, args: &[OsString]) -> Result<Parsed> {
    let (words, mut rest) = split(&commands, args);
    let Some(command) = commands.iter().copied().find(|command| command.words == words) else {
        return orca::left_out(&words, "").map_or_else(|| unnamed(&commands, &words, &mut rest), Err);
    };
    let usage = |error: clap::Error| {
        let flag = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
        let left_out = flag.and_then(|flag| orca::left_out(&words, &flag.to_string()));
        left_out.map_or_else(|| help_or_refusal(&error, &words), Err)
    };
    let mut flags = flags_of(command).no_binary_name(true);
    let mut matches = match flags.try_get_matches_from_mut(&rest) {
        Ok(matches) => matches,
        Err(error) => return usage(error),
    };
    if let Some(filled) = texts::read_files(&flags, &matches)? {
        let flags = texts::fill(flags_of(command).no_binary_name(true), filled);
        matches = match flags.try_get_matches_from(&rest) {
            Ok(matches) => matches,
            Err(error) => return usage(error),
        };
    }

    let value = |id: &str| matches.try_get_one::<String>(id).ok().flatten();
    let request = value(tree::RETRY).map_or_else(|| Ok(RequestId::fresh()), |key| RequestId::chosen(key))?;
    let named: Vec<String> = command.caller_flags.iter().filter_map(|flag| value(flag)).cloned().collect();
    let format = match (matches.get_flag("json"), matches.get_flag("quiet")) {
        (true, _) => Format::Json,
        (_, true) => Format::Quiet,
        _ => Format::Plain,
    };
    let console = Console::new(format, &request).after(command.words, rest, named.first().cloned());
    Ok(Parsed::Run(command, Box::new(Invocation { commands, matches, request, named, console })))
}

/// The words that name a command, and everything else in its order.
fn split(commands: &[&Entry], args: &[OsString]) -> (String, Vec<OsString>) {
    let (mut words, mut rest, mut args) = (Vec::new(), Vec::new(), args.iter());
    let mut help = false;
    while let Some(arg) = args.next() {
        match &*arg.to_string_lossy() {
            "--" => {
                rest.push(arg.clone());
                break;
            }
            flag if flag.starts_with('-') => {
                rest.push(arg.clone());
                if tree::takes_value(commands, flag) {
                    rest.extend(args.next().cloned());
                }
            }
            "orchestration" if words.is_empty() => {}
            "help" => help = true,
            word => {
                words.push(word.to_owned());
                if words.len() > 1
                    || !commands.iter().copied().any(|command| tree::group(command) == Some(word))
                {
                    break;
                }
            }
        }
    }
    if help {
        rest.insert(0, "--help".into());
    }
    rest.extend(args.cloned());
    (orca::own_words(words.join(" ")), rest)
}

/// No command was named, so the whole tree gives the help or the near matches.
fn unnamed(commands: &[&Entry], words: &str, rest: &mut Vec<OsString>) -> Result<Parsed> {
    if words.is_empty() && rest.is_empty() {
        rest.push("--help".into());
    }
    if words == "all" && rest.first().is_some_and(|flag| flag == "--help") {
        return Ok(Parsed::Help(help::long(commands)));
    }
    let asked = rest.iter().filter(|arg| ["-h", "--help", "-V", "--version"].iter().any(|flag| arg == flag));
    let line = words.split_whitespace().map(OsString::from).chain(asked.cloned());
    let group =
        words.split(' ').next().filter(|word| commands.iter().copied().any(|c| tree::group(c) == Some(word)));
    match whole_tree(commands)
        .override_help(help::short(commands))
        .try_get_matches_from(["towline".into()].into_iter().chain(line))
    {
        Err(error) => help_or_refusal(&error, group.unwrap_or_default()),
        Ok(_) => Err(Error::invalid("name a command").next("towline --help")),
    }
}

fn help_or_refusal(error: &clap::Error, words: &str) -> Result<Parsed> {
    let text = error.render().to_string();
    if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        return Ok(Parsed::Help(text));
    }
    // clap writes paragraphs: the cause, any tips, the usage and a pointer to the help.
    let mut paragraphs = text.split("\n\n").map(|lines| lines.lines().map(str::trim));
    let cause = paragraphs.next().into_iter().flatten().collect::<Vec<_>>().join(" ");
    let refusal = Error::invalid(cause.strip_prefix("error: ").unwrap_or(&cause));
    let tips = paragraphs.flatten().filter_map(|line| line.strip_prefix("tip: "));
    let help = ["towline", words, "--help"].into_iter().filter(|word| !word.is_empty());
    Err(tips.fold(refusal, Error::next).next(help.collect::<Vec<_>>().join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> (String, String) {
        let (words, rest) =
            split(&crate::registry::all(), &line.split(' ').map(OsString::from).collect::<Vec<_>>());
        (words, rest.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn flags_may_come_before_and_between_the_words() {
        for (line, words, rest) in [
            ("--json orchestration --from check send --body x", "send", "--json --from check --body x"),
            ("--subject check --wait send", "send", "--subject check --wait"),
            ("machine --from=a add box -- help", "machine add", "--from=a box -- help"),
            ("help chat send", "chat send", "--help"),
            ("--pr 41 run-link", "run-link", "--pr 41"),
            ("open --json", "host start", "--json"),
        ] {
            assert_eq!(parts(line), (words.to_owned(), rest.to_owned()));
        }
    }

    #[test]
    fn the_tree_is_consistent_and_a_flag_takes_a_value_everywhere_or_nowhere() {
        whole_tree(&crate::registry::all()).debug_assert();
        for command in crate::registry::all().into_iter() {
            for arg in flags_of(command).get_arguments() {
                let Some(long) = arg.get_long() else { continue };
                assert_eq!(
                    tree::takes_value(&crate::registry::all(), &format!("--{long}")),
                    arg.get_action().takes_values() || long == tree::OF_BOTH_KINDS,
                    "{long}"
                );
            }
        }
    }

    #[test]
    fn a_fuzzed_line_is_taken_or_refused_and_nothing_after_two_dashes_names_a_command() {
        let samples = [
            "--json orchestration --from check send --subject=x --body -y --retry-request k",
            "worker-start --spec Lex --on box --timeout-ms 5 --env A=1 -- sh -c help",
            "machine --quiet add box --ssh-client builtin",
            "task-create --deps [\"a\"] --spec x",
            "chat sned",
        ];
        towline_fuzz::cases_costing(4, |case| {
            let mut args = Vec::from_iter(case.text(&samples).split(' ').take(100).map(OsString::from));
            if let Err(refusal) = parse(crate::registry::all(), &args) {
                assert!(!refusal.message.is_empty() && refusal.code != towline_proto::Code::IoFailed);
            }
            args.extend(["--", "--"].map(OsString::from));
            let words = split(&crate::registry::all(), &args).0;
            args.push("send".into());
            assert_eq!(split(&crate::registry::all(), &args).0, words);
        });
    }
}
