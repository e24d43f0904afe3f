//! An agent's events on their way to the outbox. Its keeper writes them to a log, so they outlast
//! relays, and the relay marks how far it has passed them on. A crash can only repeat the last few.

use tokio::sync::Mutex;
use towline_proto::records::Activity;
use towline_proto::work::Event;

use super::state::Supervisor;
use crate::prelude::*;
use crate::process::protocol::Request;
use crate::process::{Folder, folder, log};
use crate::{blocking, checked, damage};

const WAIT_MS: u64 = 60 * 60 * 1000;

#[derive(Serialize, Deserialize)]
struct Mark {
    cursor: u64,
}

pub(crate) struct Events<'a> {
    supervisor: &'a Supervisor,
    /// Held while passing events on, which keeps their order.
    cursor: Mutex<u64>,
}

pub(crate) fn mark(folder: &Folder) -> Result<u64> {
    let cost = "The agent's turns and prompts are reported again from the start.";
    Ok(folder::load_or(&folder.events_mark(), cost, None, || None)?.map_or(0, |Mark { cursor }| cursor))
}

/// The whole events after `cursor`, and the cursor after them.
pub(crate) fn read(folder: &Folder, cursor: u64) -> Result<(Vec<Event>, u64)> {
    let read = |log: log::Reader| Ok((cursor.max(log.start), log.read(cursor, log.end)?));
    let (from, bytes) = match log::Reader::open(&folder.events()).and_then(read) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok((Vec::new(), cursor)),
        found => found.map_err(Error::io("cannot read the agent's events"))?,
    };
    let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    let lines = bytes[..whole].split_inclusive(|byte| *byte == b'\n');
    // The log may have dropped the start of its first line.
    let lines = lines.enumerate().filter_map(|(index, line)| {
        let event = folder::decode("an event", line);
        if event.as_ref().is_err_and(checked::is_damage) && (index > 0 || from == cursor) {
            tell_of_loss(folder, line);
        }
        event.ok()
    });
    Ok((lines.collect(), from + whole as u64))
}

fn tell_of_loss(folder: &Folder, line: &[u8]) {
    let (Some(home), launch) = (damage::home_of(&folder.0), folder.launch()) else { return };
    let Some(aside) = damage::set_aside(home, &format!("launches/{launch}/events"), line) else { return };
    let text = format!(
        "An event of the agent in {launch} is damaged\nIt may have told of a turn's end or of a prompt, so look at \
         that agent if it stands still.\nIt is kept as {}",
        aside.display()
    );
    damage::tell(home, &text, None);
}

impl<'a> Events<'a> {
    pub(super) fn open(supervisor: &'a Supervisor) -> Result<Self> {
        Ok(Self { supervisor, cursor: Mutex::new(mark(&supervisor.folder)?) })
    }

    /// Returns once the start, which is the first event, has been passed on.
    pub(super) async fn started(&self) -> Result<()> {
        while *self.cursor.lock().await == 0 {
            self.next().await?;
        }
        Ok(())
    }

    pub(super) async fn pass_on_all(&self) -> Result<std::convert::Infallible> {
        loop {
            self.next().await?;
        }
    }

    /// Waits for more, and passes it on.
    async fn next(&self) -> Result<()> {
        let cursor = *self.cursor.lock().await;
        self.supervisor.insist(&Request::Events { cursor, wait_ms: WAIT_MS }).await;
        self.pass_on().await
    }

    /// Returns once all that has happened so far is in the outbox.
    pub(super) async fn pass_on(&self) -> Result<()> {
        let Supervisor { launches, id, folder, .. } = self.supervisor;
        let mut cursor = self.cursor.lock().await;
        let (mut events, end) = read(folder, *cursor)?;
        if end == *cursor {
            return Ok(());
        }
        for event in &events {
            if let Event::Conversation { id: conversation, .. } = event {
                let (folder, conversation) = (folder.clone(), conversation.clone());
                let noted = blocking(move || folder.note_conversation(conversation)).await;
                noted.unwrap_or_else(|error| tracing::warn!("{id} cannot be moved: {error}"));
            }
        }
        // An agent whose first turn is on its way was never idle.
        if *cursor == 0
            && launches.ledger().running.get(id).is_some_and(|record| !record.deliveries.is_empty())
        {
            events.retain(|event| !matches!(event, Event::Activity { activity: Activity::Done, .. }));
        }
        let reports = Vec::from_iter(events.into_iter().map(|event| self.supervisor.report(event)));
        *cursor = end;
        for report in reports {
            report.await?;
        }
        let mark = folder.events_mark();
        blocking(move || folder::save(&mark, &Mark { cursor: end })).await
    }
}
