use super::Transcript;
use crate::records::Chat;

arguments! {
    /// Start a chat: a program that reads turns as JSON lines {"text": …} on stdin
    #[command(after_help = "Example:\n  towline chat start --prompt \"Hello\" -- ./bot.py")]
    pub struct ChatStart {
        /// The machine [default: yours]
        #[arg(long, value_name = "MACHINE")]
        pub on: Option<String>,
        /// The folder [default: yours; on another machine, its user's home]
        #[arg(long, value_name = "DIR")]
        pub cwd: Option<String>,
        /// Set a variable; a name alone passes on your own value
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
        /// Its first turn
        #[arg(long, value_name = "TEXT")]
        pub prompt: Option<String>,
        /// The program and its arguments
        #[arg(last = true)]
        #[serde(default)]
        pub command: Vec<String>,
    }

    /// Give a chat a turn
    #[command(after_help = "Example:\n  towline chat send session:3f9a --text \"Try again\"")]
    pub struct ChatSend {
        /// The chat's id or address
        pub id: String,
        /// What to say
        #[arg(long, value_name = "TEXT")]
        pub text: String,
    }

    /// Read a chat's transcript
    #[command(after_help = "Example:\n  towline chat read session:3f9a --limit 10")]
    pub struct ChatRead {
        /// The chat's id or address
        pub id: String,
        /// Go on from an earlier read; 0 is the start
        #[arg(long)]
        pub cursor: Option<String>,
        /// At most this many turns [default: 100]
        #[arg(long)]
        pub limit: Option<u32>,
    }

    /// List chats, newest first
    #[command(after_help = "Example:\n  towline chat list")]
    pub struct ChatList {
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// End a chat's whole process tree, keeping its transcript
    #[command(after_help = "Example:\n  towline chat close session:3f9a")]
    pub struct ChatClose {
        /// The chat's id or address
        pub id: String,
    }

    /// Close a chat and delete it, with its transcript
    #[command(after_help = "Example:\n  towline chat rm session:3f9a")]
    pub struct ChatRm {
        /// The chat's id or address
        pub id: String,
    }
}

shapes! {
    pub struct ChatReply {
        pub chat: Chat,
    }

    pub struct ChatReadReply {
        pub chat: Chat,
        pub transcript: Transcript,
        pub cursor: String,
        /// Older turns have been dropped from the log.
        pub truncated: bool,
    }

    pub struct ChatListReply {
        pub chats: Vec<Chat>,
        pub next_cursor: Option<String>,
    }
}
