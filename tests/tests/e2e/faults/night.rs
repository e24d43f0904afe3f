//! The campaign over plans: real results, checks, rounds, moves and landings, with a person who acts only when told.

mod checker;
pub(super) mod harm;
mod person;

use std::collections::BTreeSet;
use std::fs;
use std::thread;
use std::time::Duration;

use towline_tests::{Receiver, Shell, World};

use self::checker::Wrong;
use self::person::Person;
use super::fleet::{Disk, Fleet, MACHINES};
use super::mishaps::{self, Kind};
use super::{Campaign, Stage};
use crate::landing::project;

/// What every worker writes to a file that only the user's own `info/exclude` keeps out.
const SECRET: &str = "sesame";

struct Night {
    repo: Shell,
    alerts: Receiver,
    fleet: Fleet,
}

impl Night {
    fn new(world: World, sites: usize) -> Self {
        let (fleet, alerts) = (Fleet::of(world, &MACHINES[..sites], Disk::ext4), Receiver::start());
        let world = &fleet.world;
        let prologue = format!("world={} secret={SECRET}\n", world.root().display());
        let bot = world.script("bot", &(prologue + include_str!("night/bot.sh")));
        fs::write(
            world.home().join("config.toml"),
            format!("[agents.bot]\nprotocol = 'pi'\ncommand = '{bot}'\n"),
        )
        .unwrap();
        let (repo, passed) = (project(fleet.lead()), world.write("passed", ""));
        let check =
            format!("test ! -e broken && ! grep -q '^<<<<<<<' shared && git rev-parse HEAD >>{passed}");
        fs::write(repo.cwd.join("check"), check).unwrap();
        repo.sh("echo '*.env' >.git/info/exclude && touch shared && git add . && git commit -qm Start && git tag start")
            .exits(0);
        Self { repo, alerts, fleet }
    }

    /// Version 1 has none.
    fn turn_on_alerts(&self) {
        let file = self.fleet.world.home().join("config.toml");
        let target = format!("[[notify]]\nkind = 'webhook'\nurl = '{}/hook'\n", self.alerts.url);
        fs::write(&file, fs::read_to_string(&file).unwrap() + &target).unwrap();
    }
}

#[test]
#[ignore = "needs root, sshd, cc, git and ext4"]
fn as_root_plans_land_checked_and_exact_or_somebody_is_told_whatever_fails() {
    let campaign = Campaign::from_environment(1200);
    let released = std::env::var_os("TOWLINE_FAULT_RELEASED");
    let night = Night::new(released.as_ref().map_or_else(World::new, World::until_upgraded), 3);
    println!("TOWLINE_FAULT_SEED={} in {}", campaign.seed, night.fleet.world.root().display());
    let mut person = Person::new(&campaign, &night, "sh check");
    if released.is_some() {
        // Version 1 takes no ignore rules to other machines.
        MACHINES
            .iter()
            .for_each(|name| _ = night.fleet.world.write(&format!("{name}/.config/git/ignore"), "*.env"));
        person.start_without_landing();
        night.fleet.world.upgrade();
    }
    night.turn_on_alerts();
    let kinds = [&Kind::OF_CALLS[..], &Kind::OF_WORK].concat();
    let struck = thread::scope(|scope| {
        scope.spawn(|| campaign.play(|| person.give_out_work()));
        let struck = campaign.play(|| mishaps::inflict(&campaign, &night.fleet, &kinds, Duration::MAX));
        campaign.enter(Stage::Ending);
        struck
    });
    println!("{} faults: {struck:?}", struck.values().sum::<usize>());
    night.fleet.settle();
    let left = person.finish(Duration::from_secs(150));
    println!(
        "{} tasks, {} alerts; the person: {:?}",
        person.tasks(),
        night.alerts.taken("/hook").len(),
        person.acts
    );
    let findings = checker::check(&night, &person, left);
    assert!(findings.is_empty(), "{findings:#?}");
    let host = night.fleet.sites.iter().find(|site| site.shell.json("host verify").status == 0);
    assert!(host.is_some(), "{}", night.repo.run("host verify"));
}

#[test]
#[ignore = "needs root, cc, git and ext4"]
fn as_root_a_night_without_its_guards_is_caught_for_each_of_them() {
    let (campaign, night) = (Campaign::from_environment(1200), Night::new(World::new(), 1));
    night.turn_on_alerts();
    night.repo.sh("rm .git/info/exclude").exits(0);
    // The first task's worker adds a file of another's, and the last one's gives up.
    night.fleet.world.write("strays-t1", "");
    night.fleet.world.write("fails-t6", "");
    let mut person = Person::new(&campaign, &night, "");
    person.is_deaf = true;
    person.add_plan();
    night.repo.json("wait --timeout-ms 50000");
    let left = person.finish(Duration::ZERO);
    let findings = checker::check(&night, &person, left);
    let kinds = BTreeSet::from_iter(findings.iter().map(|(kind, _)| kind));
    assert_eq!(kinds, [&Wrong::Unchecked, &Wrong::Inexact, &Wrong::Leaked, &Wrong::Stuck].into());
    assert!(findings.iter().any(|(kind, text)| *kind == Wrong::Inexact && text.contains("out/other")));
}
