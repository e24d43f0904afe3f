//! One caller: it retries as the manual says, and writes down all that it is told.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use towline_tests::{Fields, Output, Shell, World};

use super::Campaign;
use super::log::{Act, FOLDER, Line, Log, Told};
use crate::spool::denying_sockets;

/// All that a fault may cause. Any other refusal fails the campaign.
const OUTAGES: [&str; 6] =
    ["link_down", "operation_unknown", "runtime_unavailable", "store_failed", "outbox_full", "io_failed"];
/// Far longer than faults can keep one caller from the host.
const PATIENCE: Duration = Duration::from_secs(180);

pub(super) struct Caller<'a> {
    pub(super) campaign: &'a Campaign,
    pub(super) shell: Shell,
    pub(super) random: Rng,
    pub(super) log: Log,
    /// Its calls go through the spool.
    pub(super) sandboxed: bool,
    name: String,
    calls: u64,
    unacknowledged: Option<String>,
}

impl<'a> Caller<'a> {
    pub(super) fn new(
        campaign: &'a Campaign,
        world: &World,
        name: &str,
        shell: Shell,
        iam: [&str; 2],
    ) -> Self {
        let mut log = Log::create(world, &format!("{FOLDER}/{name}"));
        log.note(&Line::Iam { address: iam[0].into(), machine: iam[1].into() });
        let seed =
            name.bytes().fold(campaign.seed, |seed, byte| Rng::with_seed(seed ^ u64::from(byte)).u64(..));
        let (random, name) = (Rng::with_seed(seed), name.to_owned());
        Self { campaign, shell, random, log, sandboxed: false, name, calls: 0, unacknowledged: None }
    }

    pub(super) fn next_key(&mut self) -> String {
        self.calls += 1;
        format!("{}.{}", self.name, self.calls)
    }

    /// Runs `attempt` until it gives something, with growing pauses.
    pub(super) fn keep_at<T>(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            if let Some(found) = attempt(self) {
                return found;
            }
            assert!(began.elapsed() < PATIENCE, "{} gave up waiting for {what}", self.name);
            let pause = (Duration::from_millis(300) + began.elapsed() / 2).min(Duration::from_secs(4));
            self.campaign.sleep(pause);
        }
    }

    /// The result of a command, unless a fault is in its way.
    pub(super) fn try_once(&self, words: &str) -> Option<Value> {
        let output = self.spawn(words).finish();
        (told(&output, true) == Told::Done).then(|| output.result())
    }

    fn spawn(&self, words: &str) -> towline_tests::Background {
        match self.sandboxed {
            true => self.shell.spawn_command(denying_sockets(&self.shell, words)),
            false => self.shell.spawn_json(words),
        }
    }

    /// One run of a change. `retry` is its retry key, which the CLI chooses if there is none yet.
    pub(super) fn attempt(
        &mut self,
        key: &str,
        act: &Act,
        words: &str,
        retry: &mut Option<String>,
    ) -> Option<Value> {
        let flag = retry.as_ref().map_or(String::new(), |retry| format!("--retry-request {retry} "));
        let running = self.spawn(&format!("{flag}{words}"));
        let (told, result) = if retry.is_some() && self.random.u8(..25) == 0 {
            self.campaign.sleep(Duration::from_millis(self.random.u64(..40)));
            drop(running);
            (Told::Unknown("killed".into()), None)
        } else {
            let output = running.finish();
            retry.get_or_insert(output.document().text("id"));
            let told = told(&output, *act != Act::Stray);
            let result = told.is_acknowledged().then(|| output.result());
            (told, result)
        };
        self.log.note(&Line::Tried { key: key.into(), act: act.clone(), told });
        result
    }

    /// Repeats a change until it is acknowledged, and at times once more.
    pub(super) fn insist(&mut self, key: &str, act: Act, words: &str) -> Value {
        let mut retry = self.random.bool().then(|| key.to_owned());
        let result = self.keep_at(key, |this| this.attempt(key, &act, words, &mut retry));
        if self.random.u8(..12) == 0 {
            self.attempt(key, &act, words, &mut retry);
        }
        result
    }

    /// As [`Caller::insist`], or at times a single try whose outcome stays as it was told.
    pub(super) fn call(&mut self, key: &str, act: Act, words: &str) {
        match self.random.u8(..4) {
            // Other callers use this retry key too.
            0 => _ = self.attempt(key, &act, words, &mut Some(format!("shared-{}", self.calls))),
            _ => _ = self.insist(key, act, words),
        }
    }

    /// Acknowledges the last delivery and takes the next, unless a fault is in the way.
    pub(super) fn collect(&mut self, flags: &str) -> Option<Vec<Value>> {
        let ack = self.unacknowledged.as_ref().map_or(String::new(), |id| format!("--ack {id}"));
        let result = self.try_once(&format!("check {ack} {flags}"))?;
        if let Some(delivery) = self.unacknowledged.take_if(|id| result["acknowledged"] == **id) {
            self.log.note(&Line::Acknowledged { delivery });
        }
        if let Some(delivery) = result["deliveryId"].as_str() {
            self.log
                .note(&Line::Received { delivery: delivery.into(), messages: result.each("messages", "id") });
            self.unacknowledged = Some(delivery.into());
        }
        Some(result.list("messages").to_vec())
    }

    /// With every fault mended.
    pub(super) fn drain(&mut self) {
        while !self.keep_at("its mail", |this| this.collect("")).is_empty() {}
    }
}

fn told(output: &Output, must_be_outage: bool) -> Told {
    let document = output.document();
    let (result, error) = (&document["result"], &document["error"]);
    match error["code"].as_str() {
        None if result["queued"] == true => Told::Queued,
        // An `ask` whose time ran out before the host was seen to have it.
        None if output.status != 0 && result["timedOut"] == true && result["messageId"].is_null() => {
            Told::Unknown("timed_out".into())
        }
        None => Told::Done,
        Some(code) if must_be_outage && !OUTAGES.contains(&code) => {
            panic!("no fault explains this\n{output}")
        }
        Some(code) if error["data"]["effectsApplied"] == false => Told::Refused(code.into()),
        Some(code) => Told::Unknown(code.into()),
    }
}
