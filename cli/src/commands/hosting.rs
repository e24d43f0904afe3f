//! `host move`, `host standby` and `host store`.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use towline_proto::Secret;
use towline_relay::{Home, variables};

use super::machines::findings;
use crate::client::{Answer, Deadline, RequestId};
use crate::output::Progress;
use crate::prelude::*;
use crate::verb::conclude;

/// How long the next host may stay out of reach.
const PATIENCE_MS: u64 = 90_000;
const PAUSE: Duration = Duration::from_millis(50);

/// The host that takes a move never answers it. The same call is made again, until a host says that all is as asked.
fn see_through<V: Verb>(call: &V, invocation: &Invocation) -> Result<Answer<V>> {
    let (client, mut deadline) = (invocation.client()?, Deadline::after(PATIENCE_MS));
    loop {
        let error =
            match client.call_attended(call, &RequestId::fresh(), &mut Progress::new(&invocation.console)) {
                Err(error) if !error.data.details.contains_key("host") => error,
                answer => return answer,
            };
        match error.code {
            Code::OperationUnknown => deadline = Deadline::after(PATIENCE_MS),
            Code::LinkDown if deadline.left_ms() > 0 => {}
            Code::LinkDown => {
                return Err(error.next("Run the same command again, to finish any move that has begun"));
            }
            _ => return Err(error),
        }
        thread::sleep(PAUSE);
    }
}

/// Makes the call with `trust` as given, and again with it set if a person at the terminal agrees.
fn asking_for_trust<T>(trust: &mut bool, mut call: impl FnMut(bool) -> Result<T>) -> Result<T> {
    let refusal = match call(*trust) {
        Err(refusal) if refusal.data.details.contains_key("needsTrust") && io::stdin().is_terminal() => {
            refusal
        }
        answer => return answer,
    };
    let answer =
        Progress::prompt(&format!("{}. Trust it? [y/N]", refusal.message), false).unwrap_or_default();
    *trust = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if *trust { call(true) } else { Err(refusal) }
}

fn verdict(reply: &HostingReply, role: &str, page: &mut Page) {
    let can = if reply.checks.iter().all(|check| check.ok) { "has" } else { "lacks" };
    page.line(format!("{} {can} what it needs to be {role}", reply.machine.name));
}

impl Verb for HostMove {
    fn render(&self, reply: &HostingReply, page: &mut Page) {
        match reply.machine.is_host {
            true => page
                .line(format!("{} is the host, and the config.toml that counts is in its home", reply.host)),
            false => verdict(reply, "the host", page),
        }
        findings(&reply.checks, page);
    }

    fn succeeded(reply: &HostingReply) -> bool {
        reply.machine.is_host || reply.checks.iter().all(|check| check.ok)
    }

    fn run(mut self, invocation: &Invocation) -> Result<u8> {
        let trial = Self { dry_run: true, ..self.clone() };
        let tried = asking_for_trust(&mut self.trust, |trust| {
            see_through(&Self { trust, ..trial.clone() }, invocation)
        })?;
        if self.dry_run {
            return conclude(&self, &tried, &invocation.console);
        }
        let mut moved = see_through(&self, invocation)?;
        moved.json["checks"] = tried.json["checks"].clone();
        conclude(&self, &moved, &invocation.console)
    }
}

impl Verb for HostStandby {
    fn render(&self, reply: &HostingReply, page: &mut Page) {
        let (name, host) = (&reply.machine.name, &reply.host);
        match (self.off, self.dry_run) {
            (true, _) => page.line(format!("{name} is not a standby")),
            (_, true) => verdict(reply, "a standby", page),
            _ => page.line(format!("{name} takes over if {host} dies")),
        }
        findings(&reply.checks, page);
    }

    fn succeeded(reply: &HostingReply) -> bool {
        reply.machine.is_standby || reply.checks.iter().all(|check| check.ok)
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let client = invocation.client()?;
        let answer = asking_for_trust(&mut self.trust.clone(), |trust| {
            client.call(&Self { trust, ..self.clone() }, &RequestId::fresh())
        })?;
        conclude(&self, &answer, &invocation.console)
    }
}

impl Verb for HostStore {
    fn render(&self, reply: &StoreReply, page: &mut Page) {
        page.line(match reply.store {
            StoreKind::Embedded => "The record is in the host's home",
            StoreKind::Postgres => "The record is in PostgreSQL",
        });
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let url = std::env::var(variables::DATABASE_URL).ok().filter(|url| !url.trim().is_empty());
        let home = Home::find_or_make()?;
        // Before the call, since a host whose password has changed takes none.
        if let Some(url) = url.filter(|_| self.store == Some(StoreKind::Postgres) && home.is_host())
            && invocation.caller()?.is_name()
        {
            towline_host::save_database_url(&home, Secret(url))?;
        }
        let answer = match self.store {
            Some(_) => see_through(&self, invocation)?,
            None => invocation.client()?.call(&self, &invocation.request)?,
        };
        conclude(&self, &answer, &invocation.console)
    }
}
