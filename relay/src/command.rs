//! `towline relay …`: the commands that Towline runs for itself. A host runs them on relays of
//! other versions, so their arguments only ever grow.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Parser};
use towline_proto::link::{Hello, RelayHello};
use towline_proto::{HostId, MachineId, MachineKind, Name, codec};

use crate::confinement::sandbox::Sandbox;
use crate::prelude::*;
use crate::{Dashboard, Home, Relay, attach, launch, watchdog};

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

/// `args` are those after `relay`.
pub fn relay_command(args: Vec<OsString>, dashboard: &'static dyn Dashboard) -> ExitCode {
    let result = match Command::parse_from(args) {
        Command::Keep { folder } => return launch::keep(&folder),
        Command::Hook { folder, wait } => return launch::hook(&folder, wait),
        Command::Confine { sandbox, command } => Err(sandbox.enter(&command)),
        Command::Run { home, json: false } => run(&home, dashboard),
        Command::Run { home, json: true } => run(&home, dashboard).inspect_err(|error| {
            let _ = writeln!(io::stdout(), "{:#}", serde_json::json!({"ok": false, "error": error}));
        }),
        Command::Keepalive { home } => Home::open(&home)
            .and_then(|home| launch::hold(&home).map_err(Error::io("cannot keep the distro up"))),
        Command::Watch { home } => Home::open(&home).map(|home| watchdog::watch(&home)),
        Command::Home(wanted) => wanted.home().and_then(|wanted| attach::prepare(&wanted)).and_then(|home| {
            writeln!(io::stdout(), "{}", home.path.display()).map_err(Error::io("cannot print"))
        }),
        Command::Attach(wanted) => wanted
            .home()
            .and_then(|wanted| attach::connect(&wanted))
            .and_then(|socket| attach::bridge(socket).map_err(Error::io("cannot bridge the link")))
            .inspect_err(refuse_in_band),
    };
    result.map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{}: {error}", error.code);
            ExitCode::from(error.code.exit_status())
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Some transports lose stderr or the exit status.
fn refuse_in_band(error: &Error) {
    let frame = codec::encode(&Hello::<RelayHello>::new(Err(error))).unwrap_or_default();
    let _ = io::stdout().write_all(&frame).and_then(|()| io::stdout().flush());
}

fn run(path: &Path, dashboard: &'static dyn Dashboard) -> Result<()> {
    let home = Home::open(path)?;
    if home.is_host() {
        let message = format!("{} is a host's home, not a relay's", home.path.display());
        return Err(Error::new(Code::InvalidHome, message).next("towline host run"));
    }
    crate::os::keep_heap_small();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("cannot start the runtime"))?;
    let result = runtime.block_on(async {
        let relay = Relay::start(home, dashboard).await?;
        relay.stop_requested().await;
        relay.close().await
    });
    runtime.shutdown_background();
    result
}
