//! What a command is, and how one was typed.

use clap::{ArgMatches, FromArgMatches};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use towline_proto::calls::Effect;
use towline_proto::{Error, Result};
use towline_relay::Home;

use crate::client::Caller;
use crate::client::{Client, RequestId};
use crate::output::Console;

/// Anything that can be typed after `towline`. A verb of the host is one through [`Verb`](crate::verb::Verb).
pub(crate) trait Command: clap::Args + JsonSchema {
    /// The flags that name its caller.
    const CALLER_FLAGS: &[&str] = &["from"];
    type Reply: JsonSchema;

    /// Gives the exit status.
    fn run(self, invocation: &Invocation) -> Result<u8>;

    /// Changes its flags, once the common ones are there.
    fn adjust(flags: clap::Command) -> clap::Command {
        flags
    }

    fn result_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Self::Reply>()
    }
}

/// A heading in the help and the reference.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Everyday,
    Tasks,
    Steering,
    Runs,
    Mail,
    Workers,
    Worktrees,
    Actors,
    Machines,
    Team,
    Overview,
    Setup,
}

impl Topic {
    /// Each with its label in the short help, and its heading.
    pub(crate) const LISTED: [(Self, &str, &str); 12] = [
        (Self::Everyday, "", "From a prompt to merged"),
        (Self::Tasks, "Tasks", "More for one task"),
        (Self::Steering, "Steering", "Steering and review"),
        (Self::Runs, "Runs", "Runs, tasks and gates"),
        (Self::Mail, "Mail", "Mail"),
        (Self::Workers, "Workers", "Workers"),
        (Self::Worktrees, "Git", "Repositories and worktrees"),
        (Self::Actors, "Actors", "Names, terminals and chats"),
        (Self::Overview, "Overview", "Overview"),
        (Self::Machines, "Machines", "Machines and the host"),
        (Self::Team, "Teams", "Teams"),
        (Self::Setup, "Setup", "Setup"),
    ];
}

/// A command in the registry. Nothing of it is built until it is named, which keeps a call's start short.
pub(crate) struct Entry {
    pub(crate) words: &'static str,
    pub(crate) topic: Topic,
    /// None unless it is a verb of the host.
    pub(crate) effect: Option<Effect>,
    pub(crate) caller_flags: &'static [&'static str],
    pub(crate) arguments: fn(clap::Command) -> clap::Command,
    pub(crate) adjust: fn(clap::Command) -> clap::Command,
    /// Of its arguments and its result.
    pub(crate) schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
    pub(crate) run: fn(&Invocation) -> Result<u8>,
}

impl Entry {
    pub(crate) const fn of<C: Command>(words: &'static str, topic: Topic, effect: Option<Effect>) -> Self {
        Self {
            words,
            topic,
            effect,
            caller_flags: C::CALLER_FLAGS,
            arguments: C::augment_args,
            adjust: C::adjust,
            schemas: |generator| [C::json_schema(generator), C::result_schema(generator)],
            run: |invocation| invocation.arguments::<C>()?.run(invocation),
        }
    }
}

/// One command as it was typed.
pub(crate) struct Invocation {
    /// The whole registry, for the commands that describe the others.
    pub(crate) commands: Vec<&'static Entry>,
    pub(crate) matches: ArgMatches,
    pub(crate) request: RequestId,
    /// The values of its caller flags.
    pub(crate) named: Vec<String>,
    pub(crate) console: Console,
}

impl Invocation {
    fn arguments<A: FromArgMatches>(&self) -> Result<A> {
        A::from_arg_matches(&self.matches).map_err(|cause| Error::invalid(cause.to_string()))
    }

    pub(crate) fn caller(&self) -> Result<Caller> {
        Caller::pick(&self.named)
    }

    /// The caller comes first, so that a refused one makes no home.
    pub(crate) fn client(&self) -> Result<Client> {
        let (caller, home) = (self.caller()?, Home::find_or_make()?);
        // A daemon that is not running will refuse to start, and say why.
        if caller.is_name()
            && let Err(mistake) = home.config()
            && home.is_held()
        {
            self.console.warn(&format!(
                "{}. It is not in force, and Towline cannot start again with it",
                mistake.message
            ));
        }
        if let Some(host) = caller.is_name().then(|| home.host_that_ignores_a_recent_edit()).flatten() {
            let file = home.config_file();
            self.console.warn(&format!(
                "the host has moved to {host} and reads the config.toml there, so it does not see your change to {}",
                file.display()
            ));
        }
        Ok(Client::new(caller, home))
    }
}
