//! The table of commands: every verb of the host, then those that run here.

use clap::{ArgMatches, FromArgMatches};
use schemars::{Schema, SchemaGenerator};
use towline_proto::calls::*;
use towline_proto::{Error, Result};
use towline_relay::Home;

use crate::calling::{Caller, Client, RequestId};
use crate::local::{self, Local};
use crate::output::Console;
use crate::verbs::Verb;

/// A heading in the help and the reference.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Runs,
    Mail,
    Workers,
    Worktrees,
    Actors,
    Machines,
    Team,
    Overview,
    Setup,
    /// Accepted, but not listed.
    Retired,
}

impl Topic {
    pub(crate) const LISTED: [(Self, &str); 9] = [
        (Self::Runs, "Runs, tasks and gates"),
        (Self::Mail, "Mail"),
        (Self::Workers, "Workers"),
        (Self::Worktrees, "Repositories and worktrees"),
        (Self::Actors, "Names, terminals and chats"),
        (Self::Overview, "Overview"),
        (Self::Machines, "Machines and the host"),
        (Self::Team, "Teams"),
        (Self::Setup, "Setup"),
    ];
}

/// One command. Nothing of it is built until it is named, which keeps a call's start short.
pub(crate) struct Command {
    pub(crate) words: &'static str,
    pub(crate) topic: Topic,
    /// None unless it is a verb of the host.
    pub(crate) effect: Option<Effect>,
    /// The flags that name its caller.
    pub(crate) caller_flags: &'static [&'static str],
    pub(crate) arguments: fn(clap::Command) -> clap::Command,
    /// Changes to its flags, once the common ones are there.
    pub(crate) adjust: fn(clap::Command) -> clap::Command,
    /// Of its arguments and its result.
    pub(crate) schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
    /// Gives the exit status.
    pub(crate) run: fn(&Invocation) -> Result<u8>,
}

impl Command {
    const fn verb<V: Verb>() -> Self {
        Self {
            words: V::VERB,
            topic: V::TOPIC,
            effect: Some(V::EFFECT),
            caller_flags: V::CALLER_FLAGS,
            arguments: V::augment_args,
            adjust: V::adjust,
            schemas: |generator| [V::json_schema(generator), V::result_schema(generator)],
            run: |invocation| invocation.arguments::<V>()?.run(invocation),
        }
    }

    pub(crate) const fn local<L: Local>() -> Self {
        Self {
            words: L::WORDS,
            topic: L::TOPIC,
            effect: None,
            caller_flags: &["from"],
            arguments: L::augment_args,
            adjust: |command| command,
            schemas: |generator| [L::json_schema(generator), generator.subschema_for::<L::Reply>()],
            run: |invocation| invocation.arguments::<L>()?.run(invocation),
        }
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        macro_rules! table {
            ($($call:ident = $verb:literal, $effect:ident, $reply:ident;)*) => {
                &[$(Command::verb::<$call>()),*]
            };
        }
        const VERBS: &[Command] = towline_proto::with_verbs!(table);
        VERBS.iter().chain(local::COMMANDS)
    }
}

/// One command as it was typed.
pub(crate) struct Invocation {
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
        Ok(Client::new(caller, home))
    }
}
