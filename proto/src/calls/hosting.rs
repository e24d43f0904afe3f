use crate::Name;
use crate::records::{Check, Machine};

words! {
    pub enum StoreKind {
        /// Files in the host's home
        Embedded = "embedded",
        /// A PostgreSQL database
        Postgres = "postgres",
    }
}

/// What a machine may be given, in order to be the host.
pub struct Candidacy {
    pub trust: bool,
    pub force: bool,
    pub dry_run: bool,
    pub listen: Option<String>,
    pub advertise: Option<String>,
}

/// As [`arguments!`], for verbs that also take the flags of a [`Candidacy`].
macro_rules! candidate_arguments {
    ($($(#[$($meta:tt)*])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        arguments! {
            $(#[$($meta)*])*
            pub struct $name {
                $($fields)*
                /// Trust it with the record and the host's secrets, if it is confined
                #[arg(long)]
                #[serde(default)]
                pub trust: bool,
                /// Go on although it lacks something that a host needs
                #[arg(long)]
                #[serde(default)]
                pub force: bool,
                /// Only check what it would need
                #[arg(long)]
                #[serde(default)]
                pub dry_run: bool,
                /// On a team: where it is to listen [default: as the host does, if that is on all addresses]
                #[arg(long, value_name = "ADDRESS")]
                pub listen: Option<String>,
                /// On a team: the name and port at which joined machines reach it
                #[arg(long, value_name = "NAME:PORT")]
                pub advertise: Option<String>,
            }
        }

        impl $name {
            pub fn candidacy(&self) -> Candidacy {
                let Self { trust, force, dry_run, listen, advertise, .. } = self.clone();
                Candidacy { trust, force, dry_run, listen, advertise }
            }
        }
    )*};
}

candidate_arguments! {
    /// Make another machine the host; workers run on
    #[command(after_help = "Examples:\n  towline host move box\n  towline host move box --dry-run\n  towline host move host")]
    pub struct HostMove {
        /// One that was added with `machine add`, or `host` to move back
        #[arg(value_name = "MACHINE")]
        pub name: String,
    }

    /// Let another machine take over if the host dies; needs PostgreSQL
    #[command(after_help = "Examples:\n  towline host standby box\n  towline host standby box --off")]
    pub struct HostStandby {
        /// One that was added with `machine add`, or `host`
        #[arg(value_name = "MACHINE")]
        pub name: String,
        /// End that
        #[arg(long, conflicts_with_all = ["trust", "force", "dry_run", "listen", "advertise"])]
        #[serde(default)]
        pub off: bool,
    }
}

arguments! {
    /// Move the record to PostgreSQL, or back; the URL is TOWLINE_DATABASE_URL or the config's url_file
    #[command(after_help = "Examples:\n  towline host store postgres\n  towline host store embedded")]
    pub struct HostStore {
        /// Where it is to be kept [default: only say where it is]
        #[arg(value_name = "STORE")]
        pub store: Option<StoreKind>,
    }
}

shapes! {
    pub struct HostingReply {
        /// The one that was named.
        pub machine: Machine,
        /// The machine that is the host now.
        pub host: Name,
        /// What it needs in order to be the host. One that passed with a remedy is a limit to know of.
        pub checks: Vec<Check>,
    }

    pub struct StoreReply {
        pub store: StoreKind,
    }
}
