use super::Warning;
use crate::records::{LinkState, Machine};
use crate::{MachineKind, Name, RunId, Time};

arguments! {
    /// Let teammates' machines dial this host, from now on and after restarts
    #[command(after_help = "Examples:\n  towline team listen 0.0.0.0:7420 --advertise tow.example.com:7420\n  towline team listen --off")]
    pub struct TeamListen {
        /// An IP address and a port, for both UDP and TCP; port 0 picks a free one
        #[arg(value_name = "ADDR")]
        pub address: Option<String>,
        /// The name and port that tickets carry [default: ADDR, or this computer's name]
        #[arg(long, value_name = "ADDR")]
        pub advertise: Option<String>,
        /// Stop listening and drop teammates' links; they stay members
        #[arg(long)]
        #[serde(default)]
        pub off: bool,
    }

    /// Make a ticket that lets one machine join, as a new member or as one more of a member's
    #[command(after_help = "Example:\n  towline team invite ana --role member")]
    pub struct TeamInvite {
        /// The member
        pub name: Name,
        /// A new member's role [default: member]
        #[arg(long)]
        pub role: Option<MemberRole>,
        /// How long the ticket is good for, up to 30 days, such as 90m [default: 1day]
        #[arg(long, value_name = "DURATION")]
        pub expires: Option<String>,
    }

    /// List members, with the machines and open tickets that you may see
    #[command(after_help = "Example:\n  towline team list")]
    pub struct TeamList {
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Shut out a member or one joined machine, at once and for good
    #[command(after_help = "Examples:\n  towline team revoke ana\n  towline team revoke ana-laptop")]
    pub struct TeamRevoke {
        /// The member or machine
        pub name: Name,
        /// Which is meant, if a member and a machine have this name
        #[arg(long)]
        pub kind: Option<Revocable>,
    }

    /// Let another member into one of your runs
    #[command(after_help = "Example:\n  towline run-share --id run_3f9a --with ana --role answer")]
    pub struct RunShare {
        /// The run [default: your current one]
        #[arg(long)]
        pub id: Option<RunId>,
        /// The member
        #[arg(long, value_name = "MEMBER")]
        pub with: Name,
        /// What they may do [default: view]
        #[arg(long, conflicts_with = "off")]
        pub role: Option<RunRole>,
        /// Stop sharing it with them
        #[arg(long)]
        #[serde(default)]
        pub off: bool,
    }

    /// Let another member start processes on one of your machines
    #[command(after_help = "Example:\n  towline machine share box --with ana")]
    pub struct MachineShare {
        /// The machine
        pub name: Name,
        /// The member
        #[arg(long, value_name = "MEMBER")]
        pub with: Name,
        /// Stop sharing it with them, and stop what they started there
        #[arg(long)]
        #[serde(default)]
        pub off: bool,
    }
}

words! {
    pub enum MemberRole {
        Viewer = "viewer",
        Member = "member",
        Admin = "admin",
    }

    /// Each allows what those before it do.
    pub enum RunRole {
        View = "view",
        Answer = "answer",
        Coordinate = "coordinate",
    }

    pub enum Revocable {
        Member = "member",
        Machine = "machine",
    }

    pub enum Carrier {
        Quic = "quic",
        Tls = "tls",
    }
}

shapes! {
    pub struct Listening {
        pub address: String,
        /// What tickets carry.
        pub advertise: String,
        /// The SHA-256 of the host's public key.
        pub key: String,
        /// Why the address cannot be had just now. The host keeps trying.
        pub last_error: Option<String>,
    }

    pub struct TeamListenReply {
        /// Null if the host does not listen.
        pub listening: Option<Listening>,
    }

    pub struct TeamInviteReply {
        /// The host keeps only a hash, so a replayed request has none.
        pub ticket: Option<String>,
        pub member: Name,
        pub role: MemberRole,
        pub expires_at: Time,
    }

    pub struct TeamListReply {
        pub listening: Option<Listening>,
        pub members: Vec<Member>,
        pub next_cursor: Option<String>,
    }

    pub struct Member {
        pub name: Name,
        pub role: MemberRole,
        pub is_you: bool,
        pub machines: Vec<MemberMachine>,
        /// When each unused ticket expires.
        pub tickets: Vec<Time>,
    }

    pub struct MemberMachine {
        pub name: Name,
        pub kind: MachineKind,
        pub state: LinkState,
        pub accepts_work: bool,
        /// Of a joined machine: the SHA-256 of its public key.
        pub key: Option<String>,
        /// How it last dialled in since the host started.
        pub via: Option<Carrier>,
    }

    pub struct TeamRevokeReply {
        pub revoked: Name,
        pub kind: Revocable,
        pub machines: Vec<Name>,
        /// Workers on those machines, whose coordinators were told.
        pub abandoned: usize,
        /// Processes that those machines had started on others.
        pub stopped: usize,
    }

    pub struct RunShareReply {
        pub run_id: RunId,
        pub shares: Vec<Share>,
    }

    pub struct Share {
        pub member: Name,
        pub role: RunRole,
    }

    pub struct MachineShareReply {
        pub machine: Machine,
        pub shared_with: Vec<Name>,
        pub warnings: Vec<Warning>,
    }
}
