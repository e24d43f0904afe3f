use crate::{Name, Time};

arguments! {
    /// Write a backup of the store, the config and the host's keys, while it serves
    #[command(after_help = "Example:\n  towline host backup ~/towline.backup")]
    pub struct HostBackup {
        /// Where; only an earlier backup is replaced
        #[arg(value_name = "FILE")]
        pub file: String,
    }

    /// Check the store's records against its indexes, while it serves
    #[command(after_help = "Example:\n  towline host verify")]
    pub struct HostVerify {}
}

shapes! {
    pub struct BackupReply {
        pub file: String,
        pub records: u64,
        pub bytes: u64,
        /// Of all but the file's last line, which holds it.
        pub sha256: String,
    }

    #[derive(Default)]
    pub struct VerifyReply {
        pub ok: bool,
        pub checked: u64,
        pub problem_count: u64,
        /// The first hundred.
        pub problems: Vec<String>,
    }

    #[derive(Default)]
    pub struct RestoreReply {
        pub home: String,
        pub backup_made_at: Option<Time>,
        pub records: u64,
        pub epoch: u64,
        /// Orders that were waiting for their machines, and are never sent.
        pub held_orders: u64,
        pub machines: Vec<Name>,
        /// Any who were revoked after the backup are members again.
        pub members_to_confirm: Vec<Name>,
    }
}
