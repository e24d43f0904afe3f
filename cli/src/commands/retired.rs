//! Verbs that older scripts still call, so that they learn what took their place.

use schemars::JsonSchema;

use crate::output::Console;
use crate::prelude::*;

macro_rules! retired {
    ($($name:ident = $words:literal;)*) => {$(
        /// Retired: a run's coordinator is whoever made it
        #[derive(clap::Args, JsonSchema)]
        pub(crate) struct $name {
            #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
            #[serde(skip)]
            rest: Vec<String>,
        }

        impl Command for $name {
            type Reply = ();

            fn run(self, invocation: &Invocation) -> Result<u8> {
                refuse($words, &self.rest, invocation)
            }
        }
    )*};
}

retired! {
    CoordinatorStart = "coordinator-start";
    CoordinatorStop = "coordinator-stop";
}

fn refuse(words: &str, rest: &[String], invocation: &Invocation) -> Result<u8> {
    let message = format!("{words} is retired: whoever makes a run coordinates it");
    let error = Error::new(Code::OrchestrationMigrationRequired, message)
        .next("towline run-create --objective TEXT")
        .next("towline worker-start --spec TEXT -- COMMAND")
        .next("towline check --wait --take");
    // Their old flags are not parsed, so a later --json is among them.
    if rest.iter().any(|arg| arg == "--json") {
        return Ok(Console::new(Format::Json, &invocation.request).fail(&error));
    }
    Err(error)
}
