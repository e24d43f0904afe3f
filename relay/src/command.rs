//! `towline relay …`: the commands that Towline runs for itself. A host runs them on relays of
//! other versions, so their arguments only ever grow.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Parser};
use towline_proto::link::{Hello, RelayHello};
use towline_proto::{HostId, MachineId, MachineKind, Name, codec};

use crate::confinement::sandbox::Sandbox;
use crate::prelude::*;
use crate::{Home, attach, launch, watchdog};

/// Commands that Towline runs for itself
#[derive(Parser)]
#[command(name = "towline relay", bin_name = "towline relay", no_binary_name = true)]
enum Command {
    /// Run a relay in the foreground
    Run {
        /// The relay's home
        #[arg(long, value_name = "DIR")]
        home: PathBuf,
        /// Print a failure as JSON
        #[arg(long)]
        json: bool,
    },
    /// Join stdin and stdout to this machine's relay, as the host's link
    Attach(Wanted),
    /// Join stdin and stdout to this machine's daemon, for a machine that looks for its host
    Approach(Wanted),
    /// Make a relay's home and print its path
    Home(Wanted),
    /// Run until stdin has ended and so has every launch, which keeps a WSL distro up
    #[command(name = "anchor")]
    Keepalive {
        /// The relay's home
        #[arg(long, value_name = "DIR")]
        home: PathBuf,
    },
    /// Once stdin has ended, start the home's host or relay again unless it was stopped
    Watch {
        /// The home
        #[arg(long, value_name = "DIR")]
        home: PathBuf,
    },
    /// Keep one launch's process
    Keep { folder: PathBuf },
    /// Run a restricted agent's check in its sandbox
    Confine {
        #[command(flatten)]
        sandbox: Sandbox,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Tell a launch's keeper what its agent's hook was told
    Hook {
        folder: PathBuf,
        /// Wait for mail instead
        #[arg(long)]
        wait: bool,
    },
}

#[derive(Args)]
struct Wanted {
    /// The relay's home [default: one in the state folder]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// The host's id
    #[arg(long, value_name = "ID")]
    host: HostId,
    /// This machine's id
    #[arg(long, value_name = "ID")]
    machine: MachineId,
    /// This machine's name
    #[arg(long)]
    name: Name,
    /// How it is linked
    #[arg(long)]
    kind: MachineKind,
}

impl Wanted {
    fn home(self) -> Result<Home> {
        let Self { home, host, machine, name, kind } = self;
        if kind == MachineKind::Host {
            return Err(Error::invalid("a relay cannot be of the kind `host`"));
        }
        // It becomes part of a folder's name.
        host.as_str().parse::<Name>()?;
        let path = match home {
            Some(path) => std::path::absolute(path).map_err(Error::io("cannot find the home"))?,
            None => Home::relay_folder(&host, &name)?,
        };
        Ok(Home { path, host, machine, name, kind })
    }
}

/// `args` are those after `relay`. `serve` runs a home's daemon, which may become the host.
pub fn relay_command(args: Vec<OsString>, serve: fn(Home) -> Result<()>) -> ExitCode {
    let result = match Command::parse_from(args) {
        Command::Keep { folder } => return launch::keep(&folder),
        Command::Hook { folder, wait } => return launch::hook(&folder, wait),
        Command::Confine { sandbox, command } => Err(sandbox.enter(&command)),
        Command::Run { home, json: false } => run(&home, serve),
        Command::Run { home, json: true } => run(&home, serve).inspect_err(|error| {
            let _ = writeln!(io::stdout(), "{:#}", serde_json::json!({"ok": false, "error": error}));
        }),
        Command::Keepalive { home } => Home::open(&home)
            .and_then(|home| launch::hold(&home).map_err(Error::io("cannot keep the distro up"))),
        Command::Watch { home } => Home::open(&home).map(|home| watchdog::watch(&home)),
        Command::Home(wanted) => wanted.home().and_then(|wanted| attach::prepare(&wanted)).and_then(|home| {
            writeln!(io::stdout(), "{}", home.path.display()).map_err(Error::io("cannot print"))
        }),
        Command::Attach(wanted) => bridge(wanted, attach::connect),
        Command::Approach(wanted) => bridge(wanted, attach::approach),
    };
    result.map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{}: {error}", error.code);
            ExitCode::from(error.code.exit_status())
        },
        |()| ExitCode::SUCCESS,
    )
}

fn bridge(wanted: Wanted, connect: fn(&Home) -> Result<crate::os::Socket>) -> Result<()> {
    let socket = wanted.home().and_then(|wanted| connect(&wanted));
    socket
        .and_then(|socket| attach::bridge(socket).map_err(Error::io("cannot bridge the link")))
        .inspect_err(refuse_in_band)
}

/// Some transports lose stderr or the exit status.
fn refuse_in_band(error: &Error) {
    let frame = codec::encode(&Hello::<RelayHello>::new(Err(error))).unwrap_or_default();
    let _ = io::stdout().write_all(&frame).and_then(|()| io::stdout().flush());
}

fn run(path: &Path, serve: fn(Home) -> Result<()>) -> Result<()> {
    let home = Home::open(path)?;
    if home.is_first_host() {
        let message = format!("{} is a host's home, not a relay's", home.path.display());
        return Err(Error::new(Code::InvalidHome, message).next("towline host run"));
    }
    crate::os::keep_heap_small();
    serve(home)
}
