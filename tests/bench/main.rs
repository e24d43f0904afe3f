//! Measures Towline beside hcom, Redis and OpenSSH. `scripts/bench` sets up what it needs, and
//! docs/internals/benchmarks.md has the method.

mod crowd;
mod flood;
mod gauges;
mod growth;
mod history;
mod hosting;
mod idle;
mod landing;
mod peers;
mod plans;
mod remote;
mod table;
mod timing;
mod wan;

use std::path::PathBuf;
use std::process::ExitCode;

use towline_tests::World;

use table::Table;

type Row = fn(&Setup, &mut Table);

const ROWS: [(&str, Row); 19] = [
    ("floors", timing::floors),
    ("calls", peers::calls),
    ("wake", peers::wake),
    ("senders", peers::senders),
    ("ssh", remote::send),
    ("rate", flood::rate),
    ("drain", remote::drain),
    ("transfer", remote::transfer),
    ("reads", plans::reads),
    ("worktrees", landing::worktrees),
    ("closed", history::closed_runs),
    ("growth", growth::tenfold),
    ("history", history::calls),
    ("crowd", crowd::send),
    ("idle", idle::rest),
    ("landing", landing::day),
    ("ls", landing::listing),
    ("postgres", hosting::postgres),
    ("moves", hosting::moves),
];

/// Not /tmp, which may be in memory and so never sync.
const FOLDER: &str = "/var/tmp";
const SEND: &str = "send --to reader --subject hello --quiet";

#[derive(Default)]
struct Setup {
    small: bool,
    /// Where the large store is kept from one run to the next.
    store: Option<PathBuf>,
}

impl Setup {
    /// How many of something to use, of which a full run uses `full`.
    fn scaled(&self, full: usize) -> usize {
        if self.small { full.div_ceil(20) } else { full }
    }
}

/// A running host, on which [`SEND`] has somebody to write to.
fn host() -> World {
    let world = World::under(FOLDER);
    world.ok("actor add lead");
    world.ok("actor add reader");
    world
}

fn main() -> ExitCode {
    let names = ROWS.map(|(name, _)| name);
    let (mut setup, mut picked, mut args) = (Setup::default(), Vec::new(), std::env::args().skip(1));
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--small" => setup.small = true,
            "--store" if let Some(folder) = args.next() => setup.store = std::path::absolute(folder).ok(),
            name if names.contains(&name) => picked.push(arg),
            _ => {
                eprintln!("usage: scripts/bench [--small] [--store DIR] [ROW...]\nrows: {}", names.join(" "));
                return ExitCode::from(2);
            }
        }
    }
    gauges::allow_many_files();
    let mut table = Table::default();
    for (name, measure) in ROWS {
        if picked.is_empty() || picked.iter().any(|picked| picked == name) {
            eprintln!("measuring {name}, at a load of {}", gauges::load());
            // Or this row's syncs would wait behind what the last one wrote.
            rustix::fs::sync();
            measure(&setup, &mut table);
        }
    }
    println!("{}\n\n{table}", gauges::machine());
    if setup.small {
        println!("At a twentieth of the full scale.");
    }
    ExitCode::SUCCESS
}
