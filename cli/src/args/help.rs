use super::tree::{flags_of, group};
use crate::command::{Entry, Topic};

const OPENING: &str = "\
Towline coordinates coding agents across machines.

Usage: towline COMMAND [OPTIONS]
";

const CLOSING: &str = r#"
Common options:
  --json               Print one JSON document, for errors too
  -q, --quiet          Print only ids
  --from NAME          Act as this name; a chat or terminal is always itself
  --retry-request KEY  On a change: repeats with this key count once
  -h, --help           Show a command's flags and examples
  -V, --version        Show the version

Examples:
  towline machine add box --ssh me@box
  towline run-create --objective "Ship the parser"
  towline worker-start --on box --spec "Run the tests" --report-exit -- make test
  towline check --wait --take
"#;

/// The top-level help: a line for each verb, and one for each group of them.
pub(crate) fn overview(commands: &[&Entry]) -> String {
    let mut help = OPENING.to_owned();
    for (topic, heading) in Topic::LISTED {
        let mut lines: Vec<(&str, String)> = Vec::new();
        for command in commands.iter().copied().filter(|command| command.topic == topic) {
            let flags = flags_of(command);
            match (group(command), lines.iter_mut().find(|(name, _)| Some(*name) == group(command))) {
                (_, Some((_, verbs))) => *verbs += &format!(" | {}", flags.get_name()),
                (Some(group), _) => lines.push((group, flags.get_name().to_owned())),
                _ => lines.push((command.words, flags.get_about().unwrap_or_default().to_string())),
            }
        }
        help += &format!("\n{heading}:\n");
        help.extend(lines.iter().map(|(name, about)| format!("  {name:<16}{about}\n")));
    }
    help + CLOSING
}
