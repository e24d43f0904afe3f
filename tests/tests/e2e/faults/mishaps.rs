//! What goes wrong, where and when. The seed decides all of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use towline_tests::processes::Signal;

use super::Campaign;
use super::fleet::{Fleet, Link, Site};
use super::night::harm;

/// With another gap, faults last longer or shorter in proportion.
pub(super) const USUAL_GAP_MS: u64 = 2250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Kill,
    Freeze,
    /// SSH is refused; QUIC loses every packet.
    Cut,
    /// SSH goes half-open; QUIC loses three packets in ten.
    Degrade,
    FillDisk,
    JumpClock,
    KillKeeper,
    KillWorker,
    FlipBit,
    DeleteFile,
    /// The daemon may open only a few more.
    LimitFiles,
    SpendQuota,
    MoveHost,
    Restore,
}

impl Kind {
    /// Those that must cost no call and no worker.
    pub(super) const OF_CALLS: [Self; 6] =
        [Self::Kill, Self::Freeze, Self::Cut, Self::Degrade, Self::FillDisk, Self::JumpClock];
    pub(super) const OF_WORK: [Self; 8] = [
        Self::KillKeeper,
        Self::KillWorker,
        Self::FlipBit,
        Self::DeleteFile,
        Self::LimitFiles,
        Self::SpendQuota,
        Self::MoveHost,
        Self::Restore,
    ];

    fn can_strike(self, site: usize) -> bool {
        if matches!(self, Self::MoveHost | Self::Restore) {
            site == 0
        } else {
            site > 0 || !self.is_of_link()
        }
    }

    fn is_of_link(self) -> bool {
        matches!(self, Self::Cut | Self::Degrade)
    }
}

#[derive(Debug)]
struct Mishap {
    kind: Kind,
    site: usize,
    from: Duration,
    until: Duration,
    /// For a clock.
    seconds_ahead: i64,
}

/// Deals from a deck with each kind for each machine, so that a short campaign meets nearly all.
fn plan(campaign: &Campaign, sites: usize, kinds: &[Kind], last_kill: Duration) -> Vec<Mishap> {
    let mut random = Rng::with_seed(campaign.seed);
    let (mut plan, mut deck, mut from) = (Vec::<Mishap>::new(), Vec::new(), Duration::ZERO);
    while from < campaign.length {
        if deck.is_empty() {
            deck.extend(kinds.iter().flat_map(|kind| (0..sites).map(|site| (*kind, site))));
            deck.retain(|(kind, site)| kind.can_strike(*site));
            random.shuffle(&mut deck);
        }
        let (kind, site) = deck.pop().unwrap();
        let clashes = |other: &Mishap| {
            let alike = other.kind == kind || (other.kind.is_of_link() && kind.is_of_link());
            other.site == site && other.until >= from && alike
        };
        if plan.iter().any(clashes) || (kind == Kind::Kill && from > last_kill) {
            from += Duration::from_millis(100);
            continue;
        }
        // Most outlast a caller's patience, and some that of a link too.
        let lasts = if random.u8(..6) == 0 { random.u64(16_000..20_000) } else { random.u64(300..6000) };
        let until = campaign.length.min(from + campaign.gap * lasts as u32 / USUAL_GAP_MS as u32);
        let seconds_ahead =
            random.choice([30, 3600, 3 * 24 * 3600]).unwrap() * random.choice([-1, 1]).unwrap();
        plan.push(Mishap { kind, site, from, until, seconds_ahead });
        from += campaign.gap.mul_f64(2.0 * random.f64());
    }
    plan
}

/// Runs for the campaign's length, and leaves everything mended. Gives how often each kind struck.
pub(super) fn inflict(
    campaign: &Campaign,
    fleet: &Fleet,
    kinds: &[Kind],
    last_kill: Duration,
) -> BTreeMap<Kind, usize> {
    let (plan, mut random) =
        (plan(campaign, fleet.sites.len(), kinds, last_kill), Rng::with_seed(campaign.seed));
    let mut hosting = harm::Hosting::default();
    let mut steps = Vec::from_iter(
        plan.iter().enumerate().flat_map(|(n, mishap)| [(mishap.from, false, n), (mishap.until, true, n)]),
    );
    steps.sort();
    let (began, mut victims, mut struck) = (Instant::now(), BTreeMap::new(), BTreeMap::new());
    let mut diary = super::log::Log::create(&fleet.world, "mishaps.txt");
    for (at, mending, n) in steps {
        if !campaign.pause(at.saturating_sub(began.elapsed())) {
            break;
        }
        let Mishap { kind, site, seconds_ahead, .. } = plan[n];
        let site = &fleet.sites[site];
        diary.note(&format!("{kind:?} {} {}", site.name, if mending { "ends" } else { "begins" }));
        let mut hit = !mending && kind != Kind::Restore;
        match (kind, mending) {
            (Kind::Kill | Kind::Freeze, false) => {
                let signal = if kind == Kind::Kill { Signal::KILL } else { Signal::STOP };
                victims.extend(site.daemon().filter(|pid| fleet.signal(*pid, signal)).map(|pid| (n, pid)));
                hit = victims.contains_key(&n);
            }
            // Whoever next needs the daemon starts it.
            (Kind::Kill, true) => {}
            (Kind::Freeze, true) => _ = victims.get(&n).map(|pid| fleet.signal(*pid, Signal::CONT)),
            (Kind::Cut | Kind::Degrade, _) => set_link(site, Some(kind).filter(|_| !mending)),
            (Kind::FillDisk, false) => site.disk.fill(&fleet.world),
            (Kind::FillDisk, true) => site.disk.free(&fleet.world),
            (Kind::JumpClock, _) => site.clock.set(if mending { 0 } else { seconds_ahead }),
            (Kind::KillKeeper | Kind::KillWorker, false) => {
                hit = harm::kill_worker(fleet, site, kind == Kind::KillKeeper, &mut random);
            }
            (Kind::FlipBit | Kind::DeleteFile, false) => {
                let file = harm::damage_file(site, kind == Kind::DeleteFile, &mut random);
                hit = file.inspect(|file| diary.note(file)).is_some();
            }
            (Kind::LimitFiles, _) => hit &= harm::limit_files(site, (!mending).then(|| random.usize(..8))),
            (Kind::SpendQuota, _) => harm::spend_quota(fleet, site, !mending),
            (Kind::MoveHost, false) => hosting.begin_move(fleet),
            (Kind::Restore, false) => hosting.begin_backup(fleet),
            (Kind::Restore, true) => hit = hosting.restore(fleet),
            (
                Kind::KillKeeper | Kind::KillWorker | Kind::FlipBit | Kind::DeleteFile | Kind::MoveHost,
                true,
            ) => {}
        }
        *struck.entry(kind).or_default() += usize::from(hit);
    }
    campaign.pause(campaign.length.saturating_sub(began.elapsed()));
    struck
}

/// Mends it, with no `trouble`.
pub(super) fn set_link(site: &Site, trouble: Option<Kind>) {
    match (&site.link, trouble) {
        (Link::Own, _) => unreachable!("the host has no link to itself"),
        (Link::Ssh { network, .. }, None) => network.clear(),
        (Link::Ssh { network, .. }, Some(Kind::Cut)) => network.refuse(),
        (Link::Ssh { network, .. }, Some(_)) => network.swallow(),
        (Link::Quic(network), None) => network.lose(0),
        (Link::Quic(network), Some(Kind::Cut)) => network.lose(100),
        (Link::Quic(network), Some(_)) => network.lose(30),
    }
}
