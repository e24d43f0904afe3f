//! Calls that ride through outages and restarts, by calling again with the time that is left.

use std::thread;
use std::time::Duration;

use serde_json::json;
use towline_proto::calls::{
    Ask, AskReply, Call, CheckMail, CheckReply, TerminalAttach, TerminalWait, WorktreeFetch,
};
use towline_proto::local::Outage;
use towline_proto::{Code, DeliveryId, Error, Result};
use towline_relay::client::IfDown;

use super::call::{Answer, Attendant, Checked, Client, RequestId};
use super::context;
use super::deadline::Deadline;

/// A held call goes out with the time that was left when it was made, so holds are short.
const HOLD_MS: u64 = 1000;
const PAUSE: Duration = Duration::from_millis(100);
const ACK_MS: u64 = 10_000;

fn is_outage(error: &Error) -> bool {
    matches!(error.code, Code::LinkDown | Code::OperationUnknown | Code::RuntimeUnavailable)
}

impl Client {
    /// Repeats `attempt` until it gets through or the time is up.
    fn ride<T>(&self, deadline: Deadline, mut attempt: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let mut outcome = attempt(self);
        if !self.resumed && outcome.as_ref().is_err_and(|e| e.code == Code::RuntimeUnavailable) {
            // It would not start, and waiting does not mend that.
            return outcome;
        }
        while outcome.as_ref().is_err_and(is_outage) && deadline.left_ms() > 0 {
            thread::sleep(PAUSE);
            outcome = attempt(&self.waiter());
        }
        outcome
    }

    /// For calls that go on from an earlier one. They bring back a relay, or a host that crashed,
    /// but never a host that somebody stopped.
    pub(crate) fn waiter(&self) -> Self {
        let crashed = || self.home.socket().exists() && !self.home.is_held();
        let restart = !(self.home.is_host() || self.home.is_first_host()) || crashed();
        Self { if_down: if restart { IfDown::Start } else { IfDown::Fail }, resumed: true, ..self.clone() }
    }

    fn hold<C: Checked>(&self, call: &C, id: &RequestId, deadline: Deadline) -> Result<Answer<C>> {
        let outage = Outage::Hold { ms: deadline.left_ms().min(HOLD_MS) };
        self.send(call, id, outage, context::of(C::VERB), &mut |_| None)
    }

    /// Makes a call that is safe to repeat. `call` is given the milliseconds that are left.
    pub(crate) fn persist<C: Checked>(
        &self,
        deadline: Deadline,
        call: impl Fn(u64) -> C,
    ) -> Result<Answer<C>> {
        self.persist_telling(deadline, call, || {})
    }

    /// The same, with `on_outage` called once if two tries have failed.
    pub(super) fn persist_telling<C: Checked>(
        &self,
        deadline: Deadline,
        call: impl Fn(u64) -> C,
        on_outage: impl FnOnce(),
    ) -> Result<Answer<C>> {
        let (mut tries, mut on_outage) = (0, Some(on_outage));
        self.ride(deadline, |client| {
            tries += 1;
            if let Some(tell) = on_outage.take_if(|_| tries == 3) {
                tell();
            }
            client.hold(&call(deadline.left_ms()), &RequestId::fresh(), deadline)
        })
    }

    /// Asks, unless the call resumes a question, and waits for the answer.
    pub(crate) fn ask(&self, ask: &Ask, id: &RequestId) -> Result<Answer<Ask>> {
        ask.check()?;
        let deadline = Deadline::after(ask.timeout_ms.unwrap_or(Ask::TIMEOUT_MS));
        let question = Ask { timeout_ms: None, ..ask.clone() };
        let (client, asked) = match &ask.resume {
            Some(_) => (self.clone(), json!({})),
            None => {
                let asked = self.ride(deadline, |client| client.call(&question, id))?;
                (self.waiter(), asked.json)
            }
        };
        let resume = ask.resume.as_deref().or(asked["messageId"].as_str()).unwrap_or(id.as_str());
        let wait = |left| Ask { resume: Some(resume.to_owned()), timeout_ms: Some(left), ..Ask::default() };
        let mut answer = match client.persist(deadline, wait) {
            Err(error) if is_outage(&error) && deadline.left_ms() == 0 => {
                let message_id = asked["messageId"].as_str().map(Into::into);
                let thread_id = asked["threadId"].as_str().map(Into::into);
                unheard(
                    json!(AskReply { message_id, thread_id, timed_out: true, ..AskReply::default() }),
                    &error,
                )
            }
            outcome => outcome?,
        };
        if let (Some(mutation), Some(fields)) = (asked.get("mutation"), answer.json.as_object_mut()) {
            fields.insert("mutation".to_owned(), mutation.clone());
        }
        Ok(answer)
    }

    pub(crate) fn check(&self, check: &CheckMail, id: &RequestId) -> Result<Answer<CheckMail>> {
        if !check.wait {
            return self.call(check, id);
        }
        let deadline = Deadline::after(check.timeout_ms.unwrap_or(CheckMail::TIMEOUT_MS));
        // A retry key goes only with the arguments as they were given.
        let mut first = Some(id);
        let outcome = self.ride(deadline, |client| match first.take() {
            Some(id) => client.hold(check, id, deadline),
            None => {
                let rest = CheckMail { timeout_ms: Some(deadline.left_ms()), ..check.clone() };
                client.hold(&rest, &RequestId::fresh(), deadline)
            }
        });
        match outcome {
            Err(error) if is_outage(&error) && deadline.left_ms() == 0 => {
                Ok(unheard(json!(CheckReply { timed_out: true, ..CheckReply::default() }), &error))
            }
            outcome => outcome,
        }
    }

    /// Acknowledges what `check` handed out, and takes nothing more.
    pub(crate) fn acknowledge(&self, check: &CheckMail, delivery: &DeliveryId) -> Result<()> {
        let ack = Some(delivery.clone());
        let ack = CheckMail { run: check.run.clone(), ack, ack_only: true, ..CheckMail::default() };
        self.waiter().persist(Deadline::after(ACK_MS), |_| ack.clone()).map(drop)
    }

    pub(crate) fn terminal_wait(&self, wait: &TerminalWait) -> Result<Answer<TerminalWait>> {
        let deadline = Deadline::after(wait.timeout_ms.unwrap_or(TerminalWait::TIMEOUT_MS));
        self.persist(deadline, |left| TerminalWait { timeout_ms: Some(left), ..wait.clone() })
    }

    /// Goes on after each outage, unless one lasts longer than the call would wait for a machine.
    pub(crate) fn fetch(
        &self,
        fetch: &WorktreeFetch,
        id: &RequestId,
        attendant: &mut dyn Attendant,
    ) -> Result<Answer<WorktreeFetch>> {
        let patience = fetch.timeout_ms.unwrap_or(WorktreeFetch::TIMEOUT_MS);
        let mut client = self.clone();
        loop {
            let deadline = Deadline::after(patience);
            let mut was_heard = false;
            // The outer error is an outage in which the host said nothing.
            let outcome = client.ride(deadline, |client| {
                let outage = Outage::Hold { ms: deadline.left_ms().min(HOLD_MS) };
                let outcome = client.send(fetch, id, outage, context::of(WorktreeFetch::VERB), &mut |note| {
                    was_heard = true;
                    attendant.note(note)
                });
                if was_heard { Ok(outcome) } else { outcome.map(Ok) }
            })?;
            match outcome {
                Err(error) if is_outage(&error) => client = self.waiter(),
                outcome => return outcome,
            }
        }
    }

    /// Types at most once: it is repeated only while it is known that nothing was typed.
    pub(crate) fn type_keys(&self, keys: &TerminalAttach) -> Result<()> {
        loop {
            match self.waiter().hold(keys, &RequestId::fresh(), Deadline::never()) {
                Err(error)
                    if matches!(error.code, Code::LinkDown | Code::RuntimeUnavailable | Code::ActorBusy) =>
                {
                    thread::sleep(PAUSE)
                }
                outcome => return outcome.map(drop),
            }
        }
    }
}

/// A wait whose time ran out while the host was away.
fn unheard<C: Checked>(mut timed_out: serde_json::Value, outage: &Error) -> Answer<C> {
    let code = if outage.code == Code::OperationUnknown { &Code::LinkDown } else { &outage.code };
    timed_out["warnings"] =
        json!([{"code": code, "message": "the host was out of reach when the wait ended"}]);
    Answer::new(timed_out)
}
