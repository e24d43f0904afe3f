//! `notify test`.

use crate::alerts::TargetKind;

arguments! {
    /// Send one alert to each notify target of the host's config, and say what came of it
    #[command(after_help = "Example:\n  towline notify test")]
    pub struct NotifyTest {}
}

shapes! {
    pub struct NotifyTestReply {
        pub targets: Vec<TestedTarget>,
    }

    pub struct TestedTarget {
        /// Its kind, with a number from the second of that kind on.
        pub name: String,
        pub kind: TargetKind,
        pub ok: bool,
        pub error: Option<String>,
    }
}
