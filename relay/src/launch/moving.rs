//! This machine's end of a task's move: the answers to each [`MoveQuery`].

use towline_proto::LaunchId;
use towline_proto::moving::{ConversationSource, Departure, LARGEST_CONVERSATION, MoveAnswer, MoveQuery};
use towline_proto::transfer::RepoFolder;
use towline_proto::work::{Launch, Program};

use super::handover;
use super::state::Launches;
use crate::prelude::*;
use crate::process::Folder;
use crate::{blocking, chunks, os, versioned};

/// A question may overtake the order that it follows.
const ORDER_PATIENCE: Duration = Duration::from_secs(60);

impl Launches {
    pub(super) async fn answer_move(&self, query: MoveQuery) -> Result<MoveAnswer> {
        match query {
            MoveQuery::CanArrive => self.git_version().await.map(|_| MoveAnswer::Done),
            MoveQuery::CanLeave { source, depot } => {
                self.departure(source, &depot).await.map(MoveAnswer::Departure)
            }
            MoveQuery::Read { source, offset } => {
                let (launch, folder) = self.recorded(&source.launch)?;
                let read = move || match &source.id {
                    Some(id) => chunks::read(&conversation_file(&folder, id)?, offset),
                    None => {
                        if offset == 0 {
                            make_room(&folder)?;
                            let said = json!(handover::last_said(&folder, launch.mode)?);
                            versioned::replace(&folder.leaving(), said.to_string().as_bytes())?;
                        }
                        chunks::read(&folder.leaving(), offset)
                    }
                };
                blocking(read).await.map(|chunk| MoveAnswer::Chunk { chunk })
            }
            MoveQuery::Write { launch, offset, chunk } => {
                let folder = self.awaiting_conversation(&launch).await?;
                let write = move || {
                    make_room(&folder).and_then(|()| chunks::write(&folder.arrived(), offset, &chunk))
                };
                blocking(write).await.map(|()| MoveAnswer::Done)
            }
        }
    }

    fn recorded(&self, id: &LaunchId) -> Result<(Launch, Folder)> {
        let ledger = self.ledger();
        let unknown = || Error::new(Code::TerminalNotFound, format!("its machine has no record of {id}"));
        Ok((ledger.record(id)?.and_then(|record| record.launch).ok_or_else(unknown)?, ledger.folder(id)))
    }

    async fn departure(&self, source: ConversationSource, depot: &RepoFolder) -> Result<Departure> {
        let (launch, folder) = self.recorded(&source.launch)?;
        let is_there = self.working_folder(&launch.id).is_some_and(|it| it == Path::new(&depot.folder));
        let (Program::Agent(agent), Some(given), true) =
            (&launch.program, self.assignment(&launch.actor), is_there)
        else {
            return Err(Error::invalid("that is no agent with a task in that folder"));
        };
        if folder.conversation()?.is_none() {
            let message = "its worker was started by an older Towline, which did not note its conversation";
            return Err(Error::new(Code::InvalidTransition, message)
                .next("Let it finish, or stop it and start it again"));
        }
        blocking(move || source.id.map(|id| conversation_file(&folder, &id)).transpose()).await?;
        let (left_out, rules) = self.git_session().await.before_move(depot, &given.task).await?;
        let own = self.0.planner.home.config()?.agents.remove(&agent.name).and_then(|it| it.permissions);
        let sets_permissions =
            own.is_some() && own != agent.config.as_ref().and_then(|it| it.permissions.clone());
        Ok(Departure { left_out, rules, sets_permissions })
    }

    async fn awaiting_conversation(&self, id: &LaunchId) -> Result<Folder> {
        let mut changes = self.0.changes.subscribe();
        let ordered = async {
            while matches!(self.ledger().record(id), Ok(None)) && changes.changed().await.is_ok() {}
        };
        let _ = tokio::time::timeout(ORDER_PATIENCE, ordered).await;
        let ledger = self.ledger();
        let waiting = ledger.running.get(id).filter(|record| record.arrival.is_none() && !record.stop);
        match waiting.and_then(|record| record.launch.as_ref()) {
            Some(Launch { moved: true, .. }) => Ok(ledger.folder(id)),
            _ => Err(Error::forbidden("no launch here waits for that conversation")),
        }
    }
}

fn make_room(folder: &Folder) -> Result<()> {
    os::make_private_folder(&folder.moving()).map_err(Error::io("cannot make room for a conversation"))
}

/// Only the conversation that the launch itself has had.
fn conversation_file(folder: &Folder, id: &str) -> Result<PathBuf> {
    let files =
        folder.conversation()?.filter(|note| note.id.as_deref() == Some(id)).and_then(|note| note.files);
    let file =
        files.ok_or_else(|| Error::forbidden("that is not the conversation of that launch"))?.find(id)?;
    if file.metadata().is_ok_and(|it| it.len() > LARGEST_CONVERSATION) {
        return Err(Error::invalid(format!("its conversation is over {} MiB", LARGEST_CONVERSATION >> 20)));
    }
    Ok(file)
}
