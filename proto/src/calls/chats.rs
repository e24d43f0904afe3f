use super::{AgentFlags, Transcript};
use crate::records::{Approval, Chat};

arguments! {
    /// Start a chat with an agent, or with a program that reads turns as JSON lines {"text": …} on stdin
    #[command(after_help = "Examples:\n  towline chat start --agent claude --prompt \"Plan the release\"\n  towline chat start --prompt \"Hello\" -- ./bot.py")]
    pub struct ChatStart {
        /// An agent: claude, codex, pi, gemini, or one from config.toml
        #[arg(long, value_name = "ID")]
        pub agent: Option<String>,
        /// The agent's model
        #[arg(long)]
        pub model: Option<String>,
        /// How hard the model thinks, in the agent's own words, such as low or high
        #[arg(long)]
        pub effort: Option<String>,
        /// What the agent may do unasked: ask, edit, auto, or a profile from config.toml
        #[arg(long, value_name = "PROFILE")]
        pub permissions: Option<String>,
        /// The machine [default: yours]
        #[arg(long, value_name = "MACHINE")]
        pub on: Option<String>,
        /// The folder [default: yours; on another machine, its checkout of your repository]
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

    /// Give a chat a turn, resuming it if it has ended
    #[command(after_help = "Example:\n  towline chat send session:3f9a --text \"Try again\"")]
    pub struct ChatSend {
        /// The chat's id or address
        pub id: String,
        /// What to say
        #[arg(long, value_name = "TEXT")]
        pub text: String,
        /// Give it inside the turn that is running, if its agent can take that
        #[arg(long)]
        #[serde(default)]
        pub steer: bool,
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
        /// Keep printing until it exits
        #[arg(long)]
        #[serde(default)]
        pub follow: bool,
        /// With `follow`: also give the reply that is being written, once it has another length in bytes than this
        #[arg(skip)]
        pub written: Option<u64>,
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

    /// Show an idle chat in its agent's own terminal view, and hand it back on exit
    #[command(after_help = "Example:\n  towline chat open session:3f9a")]
    pub struct ChatOpen {
        /// The chat's id or address
        pub id: String,
    }

    /// Allow what an agent is asking permission for
    #[command(after_help = "Example:\n  towline chat approve session:3f9a")]
    pub struct ChatApprove {
        /// The chat's id or address
        pub id: String,
        /// The prompt, as `pending` shows it [default: its oldest]
        #[arg(long, value_name = "ID")]
        pub approval: Option<String>,
    }

    /// Refuse what an agent is asking permission for
    #[command(after_help = "Example:\n  towline chat deny session:3f9a --reason \"Not on main\"")]
    pub struct ChatDeny {
        /// The chat's id or address
        pub id: String,
        /// The prompt, as `pending` shows it [default: its oldest]
        #[arg(long, value_name = "ID")]
        pub approval: Option<String>,
        /// What to tell the agent
        #[arg(long, value_name = "TEXT")]
        pub reason: Option<String>,
    }

    /// Close a chat and delete it, with its transcript
    #[command(after_help = "Example:\n  towline chat rm session:3f9a")]
    pub struct ChatRm {
        /// The chat's id or address
        pub id: String,
    }
}

impl ChatStart {
    pub fn agent_flags(&self) -> AgentFlags<'_> {
        AgentFlags {
            agent: &self.agent,
            model: &self.model,
            effort: &self.effort,
            permissions: &self.permissions,
        }
    }
}

shapes! {
    pub struct DecisionReply {
        pub approval: Approval,
        pub allowed: bool,
    }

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
