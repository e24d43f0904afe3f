//! The fault campaign. `docs/internals/faults.md` describes it.
#![cfg(target_os = "linux")]

mod caller;
mod checker;
mod clock;
mod findings;
mod fleet;
mod gauges;
mod log;
mod mishaps;
mod night;
mod sabotage;
mod takeovers;
mod work;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use towline_tests::{Fields, wait_for, wait_until};

use self::checker::Evidence;
use self::fleet::{Fleet, MACHINES};
use self::log::Line;
use self::mishaps::Kind;

const WORKERS: usize = 50;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Running,
    /// The faults are over, and callers finish what they began.
    Ending,
    Failed,
}

struct Campaign {
    seed: u64,
    length: Duration,
    /// Workers' calls a second, all told.
    rate: f64,
    /// From one fault to the next, on average.
    gap: Duration,
    stage: Mutex<Stage>,
    staged: Condvar,
    /// Seats that have had a worker, and seats that are still in use.
    ready: AtomicUsize,
    seated: AtomicUsize,
}

impl Campaign {
    fn from_environment(usual_gap_ms: u64) -> Self {
        let setting = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
        Self {
            seed: setting("TOWLINE_FAULT_SEED").unwrap_or(1),
            length: Duration::from_secs(setting("TOWLINE_FAULT_SECONDS").unwrap_or(60)),
            rate: setting("TOWLINE_FAULT_RATE").unwrap_or(20) as f64,
            gap: Duration::from_millis(setting("TOWLINE_FAULT_GAP_MS").unwrap_or(usual_gap_ms)),
            stage: Mutex::new(Stage::Running),
            staged: Condvar::new(),
            ready: AtomicUsize::new(0),
            seated: AtomicUsize::new(WORKERS),
        }
    }

    /// A kill would hide a leak, so a long campaign spends its last two thirds without one.
    fn last_kill(&self) -> Duration {
        (self.length / 3).max(Duration::from_secs(120))
    }

    fn enter(&self, stage: Stage) {
        let mut now = self.stage.lock().unwrap();
        *now = if stage > *now { stage } else { *now };
        self.staged.notify_all();
    }

    /// Ends the thread if another has failed.
    fn wait(&self, time: Duration, unless: Stage) -> Stage {
        let stage =
            *self.staged.wait_timeout_while(self.stage.lock().unwrap(), time, |it| *it < unless).unwrap().0;
        if stage == Stage::Failed {
            resume_unwind(Box::new("the campaign has failed"));
        }
        stage
    }

    /// False, at once, when the faults are over.
    fn pause(&self, time: Duration) -> bool {
        self.wait(time, Stage::Ending) == Stage::Running
    }

    fn sleep(&self, time: Duration) {
        self.wait(time, Stage::Failed);
    }

    /// A panic in `part` ends all the others.
    fn play<T>(&self, part: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(part)).unwrap_or_else(|panic| {
            self.enter(Stage::Failed);
            resume_unwind(panic)
        })
    }

    fn run<T>(&self, fleet: &Fleet, inflict: impl FnOnce() -> T) -> T {
        fleet.lead().new_run();
        fleet.sites.iter().for_each(|site| _ = site.shell.named("clerk").new_run());
        let mut readers =
            Vec::from_iter(fleet.sites.iter().map(|site| work::as_clerk(self, fleet, site, "clerk")));
        readers.push(work::as_lead(self, fleet, "lead"));
        let struck = thread::scope(|scope| {
            let (lead, clerks) = readers.split_last_mut().unwrap();
            scope.spawn(|| self.play(|| work::coordinate(lead)));
            for clerk in clerks {
                scope.spawn(|| self.play(|| work::keep_books(clerk)));
            }
            self.play(|| {
                for (seat, site) in fleet.sites.iter().cycle().take(WORKERS).enumerate() {
                    scope.spawn(move || {
                        self.play(|| work::fill_seat(self, fleet, site, seat));
                        self.seated.fetch_sub(1, SeqCst);
                    });
                    wait_until("a worker to start", || {
                        self.pause(Duration::ZERO) && self.ready.load(SeqCst) > seat
                    });
                }
                scope.spawn(|| println!("{}", self.play(|| gauges::watch(self, fleet))));
                let struck = inflict();
                self.enter(Stage::Ending);
                struck
            })
        });
        fleet.settle();
        wait_until("every worker to have exited", || {
            let workers = fleet.lead().pages("worker-list", "workers");
            workers.iter().all(|worker| worker.at("projection.liveness.verdict") == "exited")
        });
        readers.iter_mut().for_each(caller::Caller::drain);
        struck
    }
}

#[test]
#[ignore = "needs root, sshd and cc"]
fn as_root_nothing_acknowledged_is_lost_doubled_or_miscredited_whatever_fails() {
    /// What a daemon opens for its first worker and keeps: the spools' watcher.
    const KEPT_DESCRIPTORS: usize = 4;
    let (campaign, fleet) = (Campaign::from_environment(mishaps::USUAL_GAP_MS), Fleet::new());
    println!("TOWLINE_FAULT_SEED={} in {}", campaign.seed, fleet.world.root().display());
    let at_rest =
        || Vec::from_iter(fleet.sites.iter().map(|site| wait_for("a daemon", || gauges::read(site))));
    let before = at_rest();

    let struck =
        campaign.run(&fleet, || mishaps::inflict(&campaign, &fleet, &Kind::OF_CALLS, campaign.last_kill()));
    println!("faults: {struck:?}");
    let evidence = examine(&fleet);
    assert!(Kind::OF_CALLS.iter().all(|kind| struck.get(kind) > Some(&0)), "a kind of fault never struck");
    let machines = fleet.lead().ok("team list")["members"][0].take();
    assert_eq!(machines.list("machines").iter().filter(|machine| machine["via"] == "quic").count(), 2);

    wait_until(&format!("descriptors to return to {before:?}, from {:?}", at_rest()), || {
        at_rest()
            .iter()
            .zip(&before)
            .all(|(now, then)| now.descriptors <= then.descriptors + KEPT_DESCRIPTORS)
    });
    for ((name, then), now) in MACHINES.iter().zip(before).zip(at_rest()) {
        println!("{name} at rest, before and after:\n  {then:?}\n  {now:?}");
        let most_mib = if *name == "host" { 250 } else { 16 };
        assert!(now.memory_kib < most_mib << 10, "{name} has grown past {most_mib} MiB");
    }

    sabotage::tamper_with(&evidence);
    sabotage::lose_a_queued_call(&campaign, &fleet);
}

#[test]
#[ignore = "needs root, sshd, cc and PostgreSQL"]
fn as_root_nothing_is_lost_doubled_or_miscredited_through_takeovers() {
    let (campaign, fleet) = (Campaign::from_environment(mishaps::USUAL_GAP_MS), Fleet::new());
    println!("TOWLINE_FAULT_SEED={} in {}", campaign.seed, fleet.world.root().display());
    let count = std::env::var("TOWLINE_FAULT_TAKEOVERS").map_or(3, |text| text.parse().unwrap());
    let database = takeovers::Database::under(&fleet);
    println!("takeovers: {:.1?}", campaign.run(&fleet, || database.inflict(&campaign, &fleet, count)));
    let moves = examine(&fleet).events.into_iter().filter(|event| event["kind"] == "host_moved");
    assert!(moves.count() >= count);
}

/// Fails on any finding.
fn examine(fleet: &Fleet) -> Evidence {
    let evidence = Evidence::gather(fleet);
    summarise(&evidence);
    let findings = evidence.check();
    assert!(findings.is_empty(), "{} findings: {:#?}", findings.len(), &findings[..findings.len().min(30)]);
    fleet.lead().ok("host verify");
    evidence
}

fn summarise(evidence: &Evidence) {
    let mut outcomes = BTreeMap::<_, usize>::new();
    for line in evidence.logs.iter().flatten() {
        if let Line::Tried { told, .. } = line {
            *outcomes.entry(told).or_default() += 1;
        }
    }
    let Evidence { processes, messages, tasks, events, .. } = evidence;
    let [starts, messages, tasks, events] = [processes.len(), messages.len(), tasks.len(), events.len()];
    println!("calls: {outcomes:?}");
    println!("{starts} starts, {messages} messages, {tasks} tasks, {events} events");
}
