//! The commands, described for programs and for shells.

use clap_complete::Shell;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::Value;
use towline_proto::records::Mutation;

use crate::args::{flags_of, whole_tree};
use crate::command::Entry;
use crate::prelude::*;

/// Describe every command's flags, arguments and result as JSON Schema
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline schema | jq '.commands[].name'")]
pub(crate) struct Schema {}

impl Command for Schema {
    type Reply = Value;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let schema = schema(&invocation.commands);
        invocation
            .console
            .print(&schema, |page| format!("{schema:#}").lines().for_each(|line| page.line(line)))?;
        Ok(0)
    }
}

pub(crate) fn schema(commands: &[&Entry]) -> Value {
    let mut generator = SchemaGenerator::default();
    let describe = |command: &Entry| {
        let flags = flags_of(command);
        let [arguments, result] = (command.schemas)(&mut generator);
        let effect = command.effect.map(|effect| match effect {
            Effect::Read => "read",
            Effect::Repeatable => "repeatable",
            Effect::Change => "change",
            Effect::Queued => "queued",
        });
        let dashed = |name: &str| format!("--{name}");
        json!({
            "name": command.words,
            "words": command.words.split(' ').collect::<Vec<_>>(),
            "summary": flags.get_about().map(ToString::to_string),
            "callsHost": effect.is_some(),
            "effect": effect,
            "flags": flags.get_arguments().filter_map(|arg| arg.get_long()).map(dashed).collect::<Vec<_>>(),
            "callerFlags": command.caller_flags.iter().copied().map(dashed).collect::<Vec<_>>(),
            "arguments": arguments,
            "result": result,
        })
    };
    let commands: Vec<Value> = commands.iter().copied().map(describe).collect();
    json!({
        "version": 1,
        "commands": commands,
        "mutation": generator.subschema_for::<Mutation>(),
        "error": generator.subschema_for::<Error>(),
        "$defs": generator.definitions(),
    })
}

/// Print a script that completes commands and flags in your shell
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  source <(towline completions bash)")]
pub(crate) struct Completions {
    /// The shell
    #[schemars(with = "String")]
    shell: Shell,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct CompletionsReply {
    script: String,
}

impl Command for Completions {
    type Reply = CompletionsReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut whole_tree(&invocation.commands), "towline", &mut script);
        let reply = CompletionsReply { script: String::from_utf8_lossy(&script).into_owned() };
        invocation
            .console
            .print(&json!(reply), |page| reply.script.lines().for_each(|line| page.verbatim(line)))?;
        Ok(0)
    }
}
