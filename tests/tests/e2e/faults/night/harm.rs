//! The faults that strike work, files and the host's role.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use towline_tests::Background;
use towline_tests::processes::{self, Signal};

use crate::faults::fleet::{Fleet, Site};

const OLD_HOMES: &str = "host/old-homes";

/// False if no agent runs there.
pub(in crate::faults) fn kill_worker(fleet: &Fleet, site: &Site, by_keeper: bool, random: &mut Rng) -> bool {
    let is_there =
        |pid: &u32| processes::mentions(*pid, &format!("HOME={} ", site.shell.user_home().display()));
    let mut agents = processes::mentioning(&format!("/bin/sh {} ", fleet.world.path("bot")));
    agents.retain(is_there);
    let parent = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.split_once("PPid:")?.1.split_whitespace().next()?.parse().ok()
    };
    let victim = random.choice(agents).and_then(|pid| if by_keeper { parent(pid) } else { Some(pid) });
    victim.is_some_and(|pid| fleet.signal(pid, Signal::KILL))
}

/// Gives the file. Copies are spared, since no promise covers the loss of both, and so are version numbers.
pub(in crate::faults) fn damage_file(site: &Site, deletes: bool, random: &mut Rng) -> Option<String> {
    const HEADER: u64 = 32;
    let part = random.choice(["store store.mark", "outbox", "launches", "*.json lock"]).unwrap();
    let find = format!("cd towline && find {part} -type f -size +{HEADER}c ! -name '*.copy' ! -name '.*'");
    let found = site.shell.inside(site.shell.user_home()).sh(&find).stdout;
    let path = site.shell.home().join(random.choice(Vec::from_iter(found.lines()))?);
    if deletes {
        fs::remove_file(&path).ok()?;
    } else {
        let file = File::options().read(true).write(true).open(&path).ok()?;
        // A journal is mostly empty.
        let length = fs::read(&path).ok()?.iter().rposition(|byte| *byte != 0)? as u64;
        let (at, mut byte) = (random.u64(HEADER..=length.max(HEADER)), [0]);
        file.read_exact_at(&mut byte, at)
            .and_then(|()| file.write_all_at(&[byte[0] ^ 1 << random.u8(..8)], at))
            .ok()?;
    }
    Some(path.display().to_string())
}

/// Lets its daemon open `spare` more files, or with none as many as ever.
pub(in crate::faults) fn limit_files(site: &Site, spare: Option<usize>) -> bool {
    let (Some(pid), most) = (site.daemon(), getrlimit(Resource::Nofile).maximum) else { return false };
    let open = fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
    let current = spare.map(|spare| (open + spare) as u64).or(most);
    prlimit(Pid::from_raw(pid as i32), Resource::Nofile, Rlimit { current, maximum: most }).is_ok()
}

pub(in crate::faults) fn spend_quota(fleet: &Fleet, site: &Site, is_spent: bool) {
    let file = fleet.world.write(&format!("spent-{}", site.name), "");
    if !is_spent {
        fs::remove_file(file).unwrap();
    }
}

/// How often the host has been restored.
pub(super) fn restores(fleet: &Fleet) -> usize {
    fs::read_dir(fleet.world.path(OLD_HOMES)).map_or(0, Iterator::count)
}

/// The commands that run beside the other faults.
#[derive(Default)]
pub(in crate::faults) struct Hosting {
    moves: usize,
    moving: Option<Background>,
    backing_up: Option<Background>,
}

impl Hosting {
    /// To a machine behind SSH and back, in turn.
    pub(in crate::faults) fn begin_move(&mut self, fleet: &Fleet) {
        self.moves += 1;
        let to = fleet.sites[self.moves % 2].name;
        self.moving = Some(fleet.lead().spawn(format!("host move {to} --trust")));
    }

    pub(in crate::faults) fn begin_backup(&mut self, fleet: &Fleet) {
        self.backing_up = Some(fleet.lead().spawn(["host", "backup", &fleet.world.path("backup")]));
    }

    /// Puts that backup in the place of the host's home, unless it failed or the role may be elsewhere.
    pub(in crate::faults) fn restore(&mut self, fleet: &Fleet) -> bool {
        let (site, world) = (&fleet.sites[0], &fleet.world);
        let has_ended = |it: &mut Background| !it.is_running();
        let is_saved = self.backing_up.take_if(has_ended).is_some_and(|it| it.finish().status == 0);
        let is_at_rest = self.moves.is_multiple_of(2) && self.moving.as_mut().is_none_or(has_ended);
        let (home, new) = (site.shell.home(), world.path("host/restored"));
        _ = fs::remove_dir_all(&new);
        let restore =
            || site.shell.with("TOWLINE_HOME", &new).run(["host", "restore", &world.path("backup")]);
        if !is_saved || !is_at_rest || !home.join("store").exists() || restore().status != 0 {
            return false;
        }
        site.shell.with("TOWLINE_HOME", &new).run("host stop");
        let old = world.path(&format!("{OLD_HOMES}/{}", restores(fleet)));
        if fs::create_dir_all(&old).is_err() {
            return false;
        }
        // Its machine is lost, with all that ran there.
        let swap = rustix::fs::RenameFlags::EXCHANGE;
        let doomed =
            site.daemon().into_iter().chain(processes::mentioning(&format!("{}/launches/", home.display())));
        let doomed = Vec::from_iter(doomed);
        rustix::fs::renameat_with(rustix::fs::CWD, &home, rustix::fs::CWD, &new, swap).unwrap();
        doomed.into_iter().for_each(|pid| _ = fleet.signal(pid, Signal::KILL));
        _ = fs::remove_dir_all(new);
        true
    }
}
