use crate::records::ActorInfo;
use crate::{ActorKind, DispatchId, Name, RunId};

arguments! {
    /// Say who your calls act as
    #[command(after_help = "Example:\n  towline whoami")]
    pub struct Whoami {}

    /// Give a name on this machine a mailbox
    #[command(after_help = "Example:\n  towline actor add lead --wake 'notify-send \"Towline mail\"'")]
    pub struct ActorAdd {
        /// The name
        pub name: Name,
        /// A shell command to run when its mail needs action; empty removes it
        #[arg(long, value_name = "TEXT")]
        pub wake: Option<String>,
    }

    /// List names, terminals and chats
    #[command(after_help = "Example:\n  towline actor list")]
    pub struct ActorList {
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }
}

shapes! {
    pub struct WhoamiReply {
        pub address: String,
        pub kind: ActorKind,
        pub machine: Name,
        pub run_id: Option<RunId>,
        pub dispatch_id: Option<DispatchId>,
    }

    pub struct ActorReply {
        pub actor: ActorInfo,
    }

    pub struct ActorListReply {
        pub actors: Vec<ActorInfo>,
        pub next_cursor: Option<String>,
    }
}
