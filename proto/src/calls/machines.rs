use crate::Name;
use crate::records::{Check, Machine};

arguments! {
    /// Install a relay on another machine and link it
    #[command(after_help = "Examples:\n  towline machine add box --ssh me@box\n  towline machine add ubuntu --wsl Ubuntu\n  towline machine add dev -- docker exec -i dev")]
    pub struct MachineAdd {
        /// What to call it
        pub name: Name,
        /// Reach it over SSH: an alias, user@host or ssh://user@host:port
        #[arg(long, value_name = "DEST")]
        pub ssh: Option<String>,
        /// Use this ssh config in place of your own
        #[arg(long, value_name = "FILE", requires = "ssh")]
        pub ssh_config: Option<String>,
        /// Which SSH client to use [default: auto]
        #[arg(long, requires = "ssh")]
        pub ssh_client: Option<SshClient>,
        /// Trust and record a host key that is not yet known
        #[arg(long, requires = "ssh")]
        #[serde(default)]
        pub accept_new_host_key: bool,
        /// Reach this WSL distro, which is trusted
        #[arg(long, value_name = "DISTRO", conflicts_with = "ssh")]
        pub wsl: Option<String>,
        /// The relay's folder on that machine
        #[arg(long, value_name = "DIR")]
        pub remote_home: Option<String>,
        /// The towline binary to install, if this one cannot run there
        #[arg(long, value_name = "FILE")]
        pub relay_binary: Option<String>,
        /// Let it see your runs and start processes on your other machines
        #[arg(long)]
        #[serde(default)]
        pub trust: bool,
        /// Reach it through this command, which is given `sh` as its last argument
        #[arg(last = true)]
        #[serde(default)]
        pub command: Vec<String>,
    }

    /// List machines and the state of their links
    #[command(after_help = "Example:\n  towline machine list")]
    pub struct MachineList {
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Link a machine now, asking for a password or second factor if it needs one
    #[command(after_help = "Example:\n  towline machine connect box")]
    pub struct MachineConnect {
        /// The machine
        pub name: Name,
        /// Trust and record a host key that is not yet known
        #[arg(long)]
        #[serde(default)]
        pub accept_new_host_key: bool,
    }

    /// Unlink a machine and end its relay
    #[command(after_help = "Example:\n  towline machine remove box --purge")]
    pub struct MachineRemove {
        /// The machine
        pub name: Name,
        /// Even with live, queued or unlanded work, which is given up
        #[arg(long)]
        #[serde(default)]
        pub force: bool,
        /// Delete the relay's files there too
        #[arg(long)]
        #[serde(default)]
        pub purge: bool,
    }

    /// Check a machine's link, versions, disk, git and agents
    #[command(after_help = "Example:\n  towline machine doctor box")]
    pub struct MachineDoctor {
        /// The machine [default: yours]
        pub name: Option<Name>,
    }

    /// Let a machine see your runs and start processes on your other machines
    #[command(after_help = "Example:\n  towline machine trust box")]
    pub struct MachineTrust {
        /// The machine
        pub name: Name,
    }

    /// Keep a machine to its own runs and dispatches
    #[command(after_help = "Example:\n  towline machine confine box")]
    pub struct MachineConfine {
        /// The machine
        pub name: Name,
    }

    /// Limit how many workers a machine has at once
    #[command(after_help = "Example:\n  towline machine set box --max-workers 4")]
    pub struct MachineSet {
        /// The machine
        pub name: Name,
        /// The cap; 0 lets no new worker start
        #[arg(long, value_name = "N")]
        pub max_workers: Option<u32>,
        /// Remove the cap
        #[arg(long)]
        #[serde(default)]
        pub unlimited: bool,
    }

    /// Stop the host; workers run on
    #[command(after_help = "Example:\n  towline host stop --all")]
    pub struct HostStop {
        /// Stop every worker, terminal and chat first, and every relay that is online
        #[arg(long)]
        #[serde(default)]
        pub all: bool,
    }
}

words! {
    pub enum SshClient {
        Auto = "auto",
        Builtin = "builtin",
        Openssh = "openssh",
    }
}

shapes! {
    pub struct MachineReply {
        pub machine: Machine,
    }

    pub struct MachineListReply {
        pub machines: Vec<Machine>,
        pub next_cursor: Option<String>,
    }

    pub struct MachineRemoveReply {
        pub removed: Name,
        /// Its relay was reached and has ended.
        pub relay_stopped: bool,
        pub purged: bool,
    }

    pub struct DoctorReply {
        pub machine: Machine,
        pub checks: Vec<Check>,
    }

    pub struct HostStopReply {
        /// False if it was not running.
        pub stopped: bool,
        pub pid: Option<u32>,
    }
}
