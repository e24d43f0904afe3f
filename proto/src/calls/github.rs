use crate::{RunId, Time};

arguments! {
    /// Comment on the GitHub issue that your run is for
    #[command(after_help = "Example:\n  towline comment-issue --body \"Fixed in #41\"")]
    pub struct CommentIssue {
        /// The comment, in Markdown
        #[arg(long, value_name = "TEXT")]
        pub body: String,
    }

    /// Comment on the pull request that is attached to your run
    #[command(after_help = "Example:\n  towline comment-pr --body \"Rebased, as you asked\"")]
    pub struct CommentPr {
        /// The comment, in Markdown
        #[arg(long, value_name = "TEXT")]
        pub body: String,
        /// Its number [default: the one that was attached last]
        #[arg(long)]
        pub pr: Option<u64>,
    }

    /// Attach a pull request to your run, to get its reviews, failed checks and merge as mail
    #[command(after_help = "Example:\n  towline run-link --pr 41")]
    pub struct RunLink {
        /// Its number or URL, in the repository of the run's issue, or else in the one that you are in
        #[arg(long)]
        pub pr: String,
    }
}

words! {
    pub enum PostState {
        Posted = "posted",
        /// The host keeps it, and posts it once GitHub can be reached.
        Waiting = "waiting",
    }

    pub enum WatchState {
        Starting = "starting",
        Watching = "watching",
        Failing = "failing",
    }
}

shapes! {
    pub struct CommentReply {
        pub run_id: RunId,
        pub repo: String,
        /// Of the issue or pull request.
        pub number: u64,
        pub state: PostState,
        /// Null while it waits.
        pub url: Option<String>,
    }

    pub struct RunLinkReply {
        pub run_id: RunId,
        pub repo: String,
        /// Null for a run that is not for an issue.
        pub issue: Option<u64>,
        pub pr: u64,
    }

    /// A GitHub repository that the host polls.
    pub struct WatchedRepo {
        pub name: String,
        pub state: WatchState,
        /// When GitHub last answered a poll.
        pub polled_at: Option<Time>,
        pub last_error: Option<String>,
        pub waiting_posts: usize,
    }

    /// Something from GitHub that no coordinator has been given.
    pub struct HeldComment {
        pub run_id: RunId,
        pub author: Option<String>,
        pub url: String,
        /// Outside text.
        pub body: String,
        /// Why no coordinator was revived for it.
        pub reason: String,
        pub created_at: Time,
    }
}
