//! The clap definitions: one command's on the way to a call, and all of them for help and completions.

use clap::{Arg, ArgAction};
use towline_proto::calls::Effect;

use super::texts;
use crate::command::Entry;

pub(crate) const RETRY: &str = "retry-request";
/// The heading of the flags that commands share.
pub(crate) const COMMON: &str = "Common options";

/// The first of two words.
pub(crate) fn group(command: &Entry) -> Option<&'static str> {
    command.words.split_once(' ').map(|(group, _)| group)
}

fn common_flags(changes: bool) -> impl Iterator<Item = Arg> {
    let switch =
        |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue).overrides_with(name);
    let valued = |name: &'static str, value| Arg::new(name).long(name).value_name(value);
    let retry = valued(RETRY, "KEY").allow_hyphen_values(true).help("Repeats with this key count once");
    let flags = [
        switch("json").help("Print one JSON document, for errors too"),
        switch("quiet").short('q').help("Print only ids"),
        valued("from", "NAME").help("Act as this name; a chat or terminal is always itself"),
        valued("environment", "NAME").value_parser(["local"]).hide(true),
        valued("dispatch-capability", "X").allow_hyphen_values(true).hide(true),
    ];
    flags.into_iter().chain(changes.then_some(retry)).map(|flag| flag.help_heading(COMMON))
}

pub(crate) fn flags_of(command: &Entry) -> clap::Command {
    let name = command.words.rsplit(' ').next().unwrap_or_default();
    let own = (command.arguments)(clap::Command::new(name)).bin_name(format!("towline {}", command.words));
    let changes = command.effect.is_some_and(|effect| effect != Effect::Read);
    (command.adjust)(texts::extend(own).args(common_flags(changes)))
        .args_override_self(true)
        .max_term_width(110)
}

/// `land --pr` is a switch, and `run-link --pr` takes a number. Before the verb, it is the second.
pub(crate) const OF_BOTH_KINDS: &str = "pr";

/// Whether the next argument belongs to this flag, which came before the verb.
pub(crate) fn takes_value(commands: &[&Entry], flag: &str) -> bool {
    let Some(name) = flag.strip_prefix("--").filter(|name| !name.contains('=')) else { return false };
    let verdict = |arg: &Arg| {
        (arg.get_long() == Some(name)).then(|| arg.get_action().takes_values() || name == OF_BOTH_KINDS)
    };
    common_flags(true)
        .find_map(|arg| verdict(&arg))
        .or_else(|| {
            commands.iter().copied().find_map(|command| flags_of(command).get_arguments().find_map(verdict))
        })
        .unwrap_or(false)
}

pub(crate) fn whole_tree(commands: &[&Entry]) -> clap::Command {
    let root = clap::Command::new("towline").about("Coordinates coding agents across machines");
    let root = root.version(towline_proto::BUILD).disable_help_subcommand(true);
    commands.iter().copied().fold(root, |root, command| match group(command) {
        None => root.subcommand(flags_of(command)),
        Some(group) if root.find_subcommand(group).is_some() => {
            root.mut_subcommand(group, |group| group.subcommand(flags_of(command)))
        }
        Some(group) => {
            root.subcommand(clap::Command::new(group).subcommand_required(true).subcommand(flags_of(command)))
        }
    })
}
