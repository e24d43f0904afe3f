//! The names of the environment variables that Towline sets in a child and reads in the CLI.
//! None holds TOKEN, KEY or SECRET, which agents can be set to filter out.

pub const HOME: &str = "TOWLINE_HOME";
/// Set for a host or relay that was started in the background, and so has no service manager.
pub const BACKGROUND: &str = "TOWLINE_IN_BACKGROUND";
/// The level of the log of a host or relay, which is read when it starts.
pub const LOG: &str = "TOWLINE_LOG";
/// Read by `host store postgres`, and passed on to no process.
pub const DATABASE_URL: &str = "TOWLINE_DATABASE_URL";
pub const SESSION: &str = "TOWLINE_AGENT_SESSION_ID";
/// Set beside a session id. Alone, it shows that the id was lost on the way.
pub const SESSION_MARKER: &str = "TOWLINE_STRUCTURED_SESSION";
pub const TERMINAL: &str = "TOWLINE_TERMINAL_HANDLE";
pub const LAUNCH: &str = "TOWLINE_LAUNCH";
pub const ACTOR: &str = "TOWLINE_ACTOR";
pub const CLI_COMMAND: &str = "TOWLINE_CLI_COMMAND";
pub const BRIEF_FILE: &str = "TOWLINE_BRIEF_FILE";
pub const SPOOL: &str = "TOWLINE_SPOOL";
pub const SCRATCH: &str = "TOWLINE_CHAT_SCRATCH_DIR";
/// Set for a link's command: a [`mark`] for each variable that it has only because the host does.
pub const INHERITED: &str = "FROM_TOWLINE_HOST";
/// For an agent that allows Towline's verbs whatever they read: the folder that their files must be in.
pub const FILES_WITHIN: &str = "TOWLINE_FILES_WITHIN";

/// Where each agent puts its own conversation id, with the agent's name.
pub const CONVERSATIONS: [(&str, &str); 3] =
    [("CLAUDE_CODE_SESSION_ID", "claude"), ("CODEX_THREAD_ID", "codex"), ("PI_SESSION_ID", "pi")];

/// Tells one variable with its value from others, and is too short to give a value away.
pub fn mark(name: &std::ffi::OsStr, value: &std::ffi::OsStr) -> String {
    format!("{:.6}", towline_proto::secret_hash(&format!("{}={}", name.display(), value.display())))
}
