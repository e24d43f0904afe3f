use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Scripts match on these, so a released one is never renamed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArgument,
    LinkDown,
    RuntimeUnavailable,
    SocketDenied,
    OperationUnknown,
    VersionMismatch,
    Forbidden,
    RequestMismatch,
    OrchestrationMigrationRequired,
    Unsupported,

    SessionCallerHostBoundary,
    SessionCallerProviderId,
    SessionCallerUnknown,
    SessionCallerNotLive,
    SessionCallerChatNotDeclarable,
    ConsumerFenced,
    NoActiveSenderTerminal,

    RunRequired,
    RunNotFound,
    RunClosed,
    RunCoordinatorLive,
    RunNotLinked,
    TaskNotFound,
    AmbiguousId,
    TaskNotStartable,
    InvalidDependency,
    InvalidTransition,
    GateNotFound,

    TerminalNotFound,
    MessageNotFound,
    RequestNotFound,
    StaleDelivery,
    AnswerConflict,
    SenderNotAssignee,
    InactiveDispatch,
    TaskDispatchMismatch,
    VerifyFailed,
    ResultFailed,
    ConflictsOpen,

    DispatchNotFound,
    NestedWorkerDepthExceeded,
    ActorBusy,
    TerminalNotRunning,
    LaunchFailed,
    AgentNotFound,
    ApprovalNotFound,
    VisualUnavailable,
    RepoNotFound,
    WorktreeNotFound,
    WorktreeHasWork,
    WorktreeBusy,
    GitFailed,
    SetupFailed,

    MachineNotFound,
    MachineExists,
    MachineBusy,
    HostKeyUnknown,
    HostKeyMismatch,
    LoginFailed,
    InstallFailed,
    OutboxFull,
    InvalidTicket,
    MemberNotFound,

    HostRunning,
    HomeAmbiguous,
    InvalidHome,
    InvalidConfig,
    InvalidBackup,
    StoreFailed,
    IoFailed,
    GithubFailed,
    BudgetSpent,

    /// A code from a newer version, passed on as it is.
    #[serde(untagged)]
    Other(String),
}

impl Code {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::InvalidArgument => 2,
            Self::LinkDown | Self::RuntimeUnavailable | Self::SocketDenied | Self::OperationUnknown => 75,
            _ => 1,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What happened, whether anything changed, and what to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub data: Box<ErrorData>,
}

shapes! {
    pub struct ErrorData {
        /// Null when it cannot be known.
        pub effects_applied: Option<bool>,
        pub next_steps: Vec<String>,
        #[serde(flatten)]
        pub details: Map<String, Value>,
    }
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let effects_applied = (code != Code::OperationUnknown).then_some(false);
        let data = ErrorData { effects_applied, next_steps: Vec::new(), details: Map::new() };
        Self { code, message: message.into(), data: Box::new(data) }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(Code::Forbidden, message)
    }

    /// For `map_err`: `doing` says what failed, such as "cannot read notes.txt".
    pub fn io<E: fmt::Display>(doing: impl fmt::Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::new(Code::IoFailed, format!("{doing}: {cause}"))
    }

    /// A call that may have reached the host, with the key that makes a retry safe.
    pub fn unknown(cause: impl fmt::Display, request_id: &str) -> Self {
        Self::new(Code::OperationUnknown, format!("{cause}; the call may have been applied"))
            .next(format!("Run the same command again with --retry-request {}", crate::quoted(request_id)))
            .with("requestId", request_id)
    }

    pub fn next(mut self, step: impl Into<String>) -> Self {
        self.data.next_steps.push(step.into());
        self
    }

    /// macOS answers so when a program that launchd started has no leave to use the local network.
    pub fn naming_local_network(mut self) -> Self {
        if cfg!(target_os = "macos") && self.message.contains("No route to host") {
            self.message += "; allow towline under System Settings, Privacy & Security, Local Network";
        }
        self
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.data.details.insert(key.to_owned(), value.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
