//! The same load on PostgreSQL with two standbys, while whichever machine is the host is killed, frozen or cut off.

use std::time::{Duration, Instant};

use fastrand::Rng;
use towline_relay::Home;
use towline_tests::processes::Signal;
use towline_tests::{Postgres, Proxy, wait_for, wait_until};

use super::Campaign;
use super::fleet::{Fleet, Link};
use super::mishaps::{Kind, set_link};

/// The fleet's first sites.
const CANDIDATES: usize = 3;

pub(super) struct Database {
    /// Each candidate's way to it.
    networks: Vec<Proxy>,
    server: Postgres,
}

impl Database {
    pub(super) fn under(fleet: &Fleet) -> Self {
        let server = Postgres::start();
        let networks = Vec::from_iter((0..CANDIDATES).map(|_| Proxy::to(server.port)));
        for (site, network) in fleet.sites.iter().zip(&networks) {
            fleet.world.write(&format!("{}/towline/url", site.name), server.url_at(network.port));
        }
        fleet.world.write("host/towline/config.toml", "[store]\nurl_file = 'url'\n");
        fleet.lead().ok("host store postgres");
        fleet.settle();
        for site in &fleet.sites[1..CANDIDATES] {
            fleet.lead().ok(format!("host standby {} --trust --listen 127.0.0.1:0", site.name));
        }
        Self { networks, server }
    }

    fn host(&self, fleet: &Fleet) -> usize {
        let holder = self.server.sql("SELECT holder FROM towline_head");
        fleet
            .sites
            .iter()
            .position(|site| Home::open(&site.shell.home()).unwrap().machine.as_str() == holder)
            .unwrap()
    }

    /// Gives how long each takeover took, until the database named another host.
    pub(super) fn inflict(&self, campaign: &Campaign, fleet: &Fleet, count: usize) -> Vec<(Kind, Duration)> {
        let mut random = Rng::with_seed(campaign.seed);
        let mut takeover = |kind| {
            let at = self.host(fleet);
            let (site, network, began) = (&fleet.sites[at], &self.networks[at], Instant::now());
            let pid = wait_for("the host's process", || site.daemon());
            let cut_links = |trouble| match site.link {
                Link::Own => fleet.sites[1..]
                    .iter()
                    .filter(|it| matches!(it.link, Link::Quic(_)))
                    .for_each(|it| set_link(it, trouble)),
                _ => set_link(site, trouble),
            };
            match kind {
                // Its callers start it again at once, and it must not simply carry on.
                Kind::Kill => _ = (network.refuse(), fleet.signal(pid, Signal::KILL)),
                Kind::Freeze => _ = fleet.signal(pid, Signal::STOP),
                _ => _ = (network.swallow(), cut_links(Some(Kind::Degrade))),
            }
            wait_until("a standby to take over", || self.host(fleet) != at);
            let took = began.elapsed();
            // It comes back at any point of its successor's start.
            campaign.sleep(Duration::from_millis(random.u64(..2500)));
            _ = (network.clear(), cut_links(None), fleet.signal(pid, Signal::CONT));
            campaign.sleep(Duration::from_millis(random.u64(2000..6000)));
            (kind, took)
        };
        [Kind::Kill, Kind::Freeze, Kind::Cut].into_iter().cycle().take(count).map(&mut takeover).collect()
    }
}
