//! What a chat's folder notes of its agent's conversation, so that this machine alone says which file that is.

use towline_proto::agents::Protocol;
use towline_proto::work::Launch;

use crate::agents::conversation_files::ConversationFiles;
use crate::environments::Variables;
use crate::prelude::*;
use crate::process::{Folder, folder};
use crate::{blocking, versioned};

#[derive(Serialize, Deserialize)]
pub(super) struct ConversationNote {
    pub(super) files: Option<ConversationFiles>,
    pub(super) id: Option<String>,
}

impl Folder {
    fn conversation_note(&self) -> PathBuf {
        self.0.join("conversation.json")
    }

    /// None if an older relay started the launch.
    pub(super) fn conversation(&self) -> Result<Option<ConversationNote>> {
        folder::load_secret(&self.conversation_note())
    }

    pub(super) fn note_conversation(&self, id: String) -> Result<()> {
        let note = self.conversation()?.map(|note| ConversationNote { id: Some(id), ..note });
        note.map_or(Ok(()), |note| folder::save_secret(&self.conversation_note(), &note))
    }
}

/// Comes before a chat's agent starts. The conversation `id` of one that has moved here is put where it will look.
pub(super) async fn prepare(
    launch: &Launch,
    (protocol, id): (Protocol, Option<String>),
    environment: &Variables,
    cwd: &Path,
    folder: &Folder,
) -> Result<()> {
    let note = ConversationNote { files: ConversationFiles::of(protocol, environment, cwd), id };
    let (folder, has_moved) = (folder.clone(), launch.moved);
    blocking(move || {
        if let Some(id) = note.id.as_ref().filter(|_| has_moved) {
            let files = note
                .files
                .as_ref()
                .ok_or_else(|| Error::invalid("here that agent speaks another protocol"))?;
            let arrived = versioned::bytes(&folder.arrived())?;
            files.install(id, &arrived.ok_or_else(|| Error::invalid("its conversation has not arrived"))?)?;
        }
        folder::save_secret(&folder.conversation_note(), &note)
    })
    .await
}
