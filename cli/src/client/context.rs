use std::env;

use towline_proto::calls::*;
use towline_proto::link::Context;
use towline_relay::variables::{CONVERSATIONS, SESSION};

use super::project;

/// What a verb needs to know of this process's surroundings, and no more.
pub(crate) fn of(verb: &str) -> Context {
    let place = || Context {
        cwd: env::current_dir().ok().and_then(|folder| folder.into_os_string().into_string().ok()),
        ..Context::default()
    };
    let needed = match verb {
        WorkerStart::VERB | PlanApply::VERB | TerminalCreate::VERB | ChatStart::VERB | Exec::VERB => place(),
        Do::VERB | Revise::VERB | Retry::VERB | Land::VERB | RepoSet::VERB => place(),
        Review::VERB | GiveVerdict::VERB => place(),
        RepoAdd::VERB
        | WorktreeCreate::VERB
        | WorktreeList::VERB
        | WorktreeCurrent::VERB
        | WorktreeShow::VERB
        | WorktreeSet::VERB
        | TerminalList::VERB
        | TerminalClose::VERB
        | WorktreeFetch::VERB
        | WorktreeRm::VERB => place(),
        MachineAdd::VERB | MachineConnect::VERB => {
            Context { ssh_agent: env::var("SSH_AUTH_SOCK").ok(), ..place() }
        }
        // For a report's evidence. It goes no further than the relay.
        SendMail::VERB => place(),
        _ => Context::default(),
    };
    // Only one that stands where the session id belongs is any of the host's business.
    let session = env::var(SESSION).ok();
    let conversations = CONVERSATIONS.iter().filter_map(|(name, _)| env::var(name).ok());
    let project = env::current_dir().ok().and_then(|folder| project::of(&folder));
    Context {
        conversations: conversations.filter(|id| Some(id) == session.as_ref()).collect(),
        project: project.map(|path| path.to_string_lossy().into_owned()),
        ..needed
    }
}
