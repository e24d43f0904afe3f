//! What the CLI adds to each verb of the host: its plain rendering, and for a few a flow of calls.

mod actors;
mod care;
mod chats;
mod explain;
mod fleet;
mod gates;
mod github;
mod machines;
mod mail;
mod plans;
mod runs;
mod status;
mod tasks;
mod team;
mod terminals;
mod watching;
mod workers;
mod worktrees;

use schemars::{Schema, SchemaGenerator};
use towline_proto::Result;
use towline_proto::calls::Effect;

use crate::calling::{Answer, Checked, Deadline};
use crate::commands::{Invocation, Topic};
use crate::output::{Console, Format, Page, Progress, Reader, quoted};

pub(crate) use machines::stop_host;

const OUT_OF_REACH: &str = "the host is out of reach, and gets this once the link is back";

pub(crate) trait Verb: Checked {
    const TOPIC: Topic;
    const CALLER_FLAGS: &[&str] = &["from"];

    fn render(&self, reply: &Self::Reply, page: &mut Page);

    /// What `--quiet` prints. Without ids a change prints nothing, and any other verb as usual.
    fn ids(_: &Self::Reply) -> Option<Vec<String>> {
        None
    }

    /// Whether the exit status is 0.
    fn succeeded(_: &Self::Reply) -> bool {
        true
    }

    fn why_queued(&self) -> &'static str {
        OUT_OF_REACH
    }

    fn adjust(flags: clap::Command) -> clap::Command {
        flags
    }

    fn result_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Self::Reply>()
    }

    /// Gives the exit status.
    fn run(self, invocation: &Invocation) -> Result<u8> {
        call_once(&self, invocation)
    }
}

fn call_once<V: Verb>(call: &V, invocation: &Invocation) -> Result<u8> {
    conclude(call, &invocation.client()?.call(call, &invocation.request)?, &invocation.console)
}

/// Prints an answer and gives the exit status.
fn conclude<V: Verb>(call: &V, answer: &Answer<V>, console: &Console) -> Result<u8> {
    print(call, answer, console)?;
    Ok(answer.reply().is_ok_and(|reply| !V::succeeded(&reply)).into())
}

/// As [`call_once`], showing the host's progress and asking what it wants to know.
fn attended<V: Verb>(call: &V, invocation: &Invocation) -> Result<u8> {
    let console = &invocation.console;
    let answer =
        invocation.client()?.call_attended(call, &invocation.request, &mut Progress::new(console))?;
    conclude(call, &answer, console)
}

fn print<V: Verb>(call: &V, answer: &Answer<V>, console: &Console) -> Result<Reader> {
    let quiet = console.format == Format::Quiet;
    let json = &answer.json;
    console.print(json, |page| {
        let request = json["mutation"]["requestId"].as_str().unwrap_or_default();
        match answer.reply() {
            _ if answer.is_queued() && quiet => page.line(request),
            _ if answer.is_queued() => {
                page.line(format!("Queued: {}", call.why_queued()));
                page.next("Follow it", format!("explain {}", quoted(request)));
            }
            Ok(reply) => match V::ids(&reply).filter(|_| quiet) {
                Some(ids) => {
                    ids.iter().for_each(|id| page.line(id));
                    if let Some(cursor) = json["nextCursor"].as_str().or(json["page"]["nextCursor"].as_str())
                    {
                        page.again_aside("More", cursor);
                    }
                }
                None if quiet && V::EFFECT == Effect::Change => {}
                None => call.render(&reply, page),
            },
            // A newer host did what was asked, so this is no failure.
            Err(_) => format!("{json:#}").lines().for_each(|line| page.line(line)),
        }
        for warning in json["warnings"].as_array().into_iter().flatten() {
            page.aside(format!("warning: {}", warning["message"].as_str().unwrap_or_default()));
        }
        if json["mutation"]["replayed"] == true && !quiet {
            page.aside("This request was made before; nothing was done again");
        }
    })
}

/// Prints page after page, through outages. `step` moves the call past a reply.
fn follow<V: Verb>(mut call: V, invocation: &Invocation, step: fn(&mut V, V::Reply) -> Step) -> Result<u8> {
    let mut client = invocation.client()?;
    loop {
        let answer = client.persist(Deadline::never(), |_| call.clone())?;
        let asked = call.clone();
        let step = step(&mut call, answer.reply()?);
        let reader =
            if step == Step::Empty { Reader::Present } else { print(&asked, &answer, &invocation.console)? };
        if step == Step::Last || reader == Reader::Gone {
            return Ok(0);
        }
        client = client.waiter();
    }
}

#[derive(PartialEq)]
enum Step {
    Empty,
    More,
    Last,
}

impl Step {
    /// After reading `count` lines or turns of a process that may have more to show even if it has `exited`.
    fn after(count: usize, exited: bool) -> Self {
        match count {
            0 if exited => Self::Last,
            0 => Self::Empty,
            _ => Self::More,
        }
    }
}

/// One read of a process's output.
struct Reading<'a> {
    /// Lines or turns.
    count: usize,
    limit: Option<u32>,
    from_cursor: bool,
    /// Where to go on, unless the output is known to end here.
    next: Option<&'a String>,
    truncated: bool,
    following: bool,
}

impl Reading<'_> {
    const LIMIT: u32 = 100;
    const DROPPED: &'static str = "Older output has been dropped from the log";

    /// On stderr, apart from the output itself.
    fn remark(&self, page: &mut Page) {
        if self.truncated {
            page.aside(Self::DROPPED);
        }
        if self.following {
            return;
        }
        if self.count == 0 {
            page.aside("No output");
        }
        match self.next {
            Some(cursor) if self.from_cursor => page.again_aside("More", cursor),
            _ if !self.from_cursor && self.count >= self.limit.unwrap_or(Self::LIMIT) as usize => {
                page.again_aside("From the start", "0");
            }
            _ => {}
        }
    }
}

fn ids<T: ToString>(ids: impl IntoIterator<Item = T>) -> Option<Vec<String>> {
    Some(ids.into_iter().map(|id| id.to_string()).collect())
}

/// Empty if there is none, which leaves a field out.
fn or_blank<T: ToString>(value: &Option<T>) -> String {
    value.as_ref().map(T::to_string).unwrap_or_default()
}

/// A JSON array of strings, or the text of one, as a comma list.
fn listed(array: &str) -> String {
    serde_json::from_str::<Vec<String>>(array).map_or_else(|_| array.to_owned(), |items| items.join(", "))
}
