//! Reading a process's output: `chat read`, `terminal read`, `worker-read` and `logs`.

use towline_proto::records::{ProcessStatus, Turn};

use crate::prelude::*;

const USUAL_LIMIT: u32 = 100;
const DROPPED: &str = "Older output has been dropped from the log";

/// What one read gave.
struct Output<'a> {
    lines: &'a [String],
    turns: &'a [Turn],
    /// Nothing follows it.
    is_last: bool,
}

impl<'a> Output<'a> {
    /// For a chat or terminal, which may have more to show even if it has exited.
    fn of(lines: &'a [String], turns: &'a [Turn], status: ProcessStatus) -> Self {
        let is_last = lines.is_empty() && turns.is_empty() && status == ProcessStatus::Exited;
        Self { lines, turns, is_last }
    }

    fn of_worker(reply: &'a WorkerReadReply) -> Self {
        Self {
            lines: reply.terminal.as_ref().map_or(&[], |terminal| &terminal.tail),
            turns: reply.transcript.as_ref().map_or(&[], |transcript| &transcript.messages),
            is_last: reply.status == ProcessStatus::Exited,
        }
    }

    fn step(&self) -> Step {
        if self.is_last {
            Step::Last
        } else if self.count() == 0 {
            Step::Empty
        } else {
            Step::More
        }
    }

    fn count(&self) -> usize {
        self.lines.len() + self.turns.len()
    }
}

macro_rules! reading {
    ($($call:ident: |$reply:ident| $output:expr;)*) => {$(
        impl Verb for $call {
            fn render(&self, $reply: &Self::Reply, page: &mut Page) {
                let output: Output = $output;
                output.lines.iter().for_each(|line| page.verbatim(line));
                for turn in output.turns {
                    page.line(format!("{}:", turn.role));
                    page.block(&turn.text);
                }
                // The rest goes to stderr, apart from the output itself.
                if $reply.truncated {
                    page.aside(DROPPED);
                }
                if output.count() == 0 && !self.follow {
                    page.aside("No output");
                }
                match self.cursor {
                    _ if self.follow => {}
                    Some(_) if !output.is_last => page.again_aside("More", &$reply.cursor),
                    None if output.count() >= self.limit.unwrap_or(USUAL_LIMIT) as usize => page.again_aside("From the start", "0"),
                    _ => {}
                }
            }

            fn run(self, invocation: &Invocation) -> Result<u8> {
                if !self.follow {
                    return call_once(&self, invocation);
                }
                follow(self, invocation, |call, reply| {
                    let $reply = &reply;
                    call.cursor = Some($reply.cursor.clone());
                    let output: Output = $output;
                    output.step()
                })
            }
        }
    )*};
}

reading! {
    ChatRead: |reply| Output::of(&[], &reply.transcript.messages, reply.chat.status);
    TerminalRead: |reply| Output::of(&reply.terminal.tail, &[], reply.terminal.status);
    WorkerRead: |reply| Output::of_worker(reply);
}

impl Verb for Logs {
    fn render(&self, reply: &WorkerReadReply, page: &mut Page) {
        let (cursor, dispatch) = (self.cursor.clone(), reply.dispatch_id.clone());
        WorkerRead { dispatch, cursor, limit: self.limit, follow: self.follow, source: None, written: None }
            .render(reply, page);
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if !self.follow {
            return call_once(&self, invocation);
        }
        follow(self, invocation, |call, reply| {
            (call.task, call.cursor) = (Some(reply.dispatch_id.to_string()), Some(reply.cursor.clone()));
            Output::of_worker(&reply).step()
        })
    }
}
