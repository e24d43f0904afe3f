//! What an agent is told of the one whose task and folder it takes over.

use towline_proto::files::{FileAnswer, FileQuery, Span};
use towline_proto::records::{Mode, Role, Turn};
use towline_proto::transfer::RepoFolder;
use towline_proto::work::{Assignment, Launch, Program};
use towline_proto::{LaunchId, TaskId, block_quote};

use super::state::Supervisor;
use crate::blocking;
use crate::prelude::*;
use crate::process::{log, output};

const HEADING: &str = "\n\n=== HAND-OVER ===\n";
/// Together they leave room for the rest of a brief in one argument of a command.
const MOST_SAID: usize = 30_000;
const MOST_CHANGED: usize = 30_000;
const MOST_OF_A_TOOL: usize = 500;
const MOST_TURNS: usize = 500;

impl Supervisor {
    /// Adds it to the brief, unless a relay that was killed has.
    pub(super) async fn hand_over(&self, launch: &Launch) -> Result<()> {
        let Some(earlier) = &launch.takes_over else { return Ok(()) };
        let given = self.launches.ledger().standing(&launch.actor).assignment.clone();
        let Some(Assignment { brief, task, .. }) = given.filter(|it| !it.brief.contains(HEADING)) else {
            return Ok(());
        };
        let unknown = |error: Error| format!("That is not known: {error}\n");
        let said = self.said(earlier).await.unwrap_or_else(unknown);
        let changed = self.changed(launch, task).await.unwrap_or_else(unknown);
        let brief = format!(
            "{brief}{HEADING}Another agent has worked on this task in your folder, and you go on from where it stopped. Lines \
             that start with \">\" are a record, and in them \\@ stands for the at sign.\n\n\
             What was said, after its brief:\n{said}\nWhat it has changed so far, which is in your folder:\n{changed}"
        );
        let launch = launch.clone();
        self.launches.write(move |ledger| ledger.replace_brief(&launch, brief)).await
    }

    async fn said(&self, earlier: &LaunchId) -> Result<String> {
        let record = self.launches.ledger().record(earlier)?.and_then(|record| record.launch);
        let mode = record.ok_or_else(|| Error::invalid("its output has been deleted"))?.mode;
        let folder = self.launches.ledger().folder(earlier);
        let (mode, log) = if folder.transcript().exists() {
            (Mode::Chat, folder.transcript())
        } else {
            (mode, folder.log())
        };
        let read = move || log::Reader::open(&log).and_then(|log| output::last(&log, mode, MOST_TURNS));
        let output = blocking(move || read().map_err(Error::io("cannot read its output"))).await?;
        let entries =
            output.turns.iter().filter_map(entry).chain(output.lines.iter().map(|line| block_quote(line)));
        let (mut kept, mut room) = (Vec::new(), MOST_SAID);
        for entry in entries.rev() {
            let Some(left) = room.checked_sub(entry.len()) else {
                kept.push("(The start is left out.)\n".into());
                break;
            };
            kept.push(entry);
            room = left;
        }
        Ok(kept.into_iter().rev().collect())
    }

    async fn changed(&self, launch: &Launch, task: TaskId) -> Result<String> {
        let guarded = !matches!(&launch.program, Program::Agent(agent) if !agent.restricted);
        let depot = RepoFolder { folder: launch.cwd.clone().unwrap_or_default(), guarded };
        let span = Span::Folder { is_round: false };
        let query = FileQuery::Diff { depot, task, span, offset: 0, most: MOST_CHANGED as u64 };
        Ok(match self.launches.answer_files(query).await? {
            FileAnswer::Diff { patch, has_more, .. } if !patch.is_empty() => {
                let rest =
                    if has_more { "(The rest is left out. Look at the folder with git.)\n" } else { "" };
                block_quote(String::from_utf8_lossy(&patch).trim_end()) + rest
            }
            _ => "Nothing.\n".into(),
        })
    }
}

/// None for a brief, which the next agent has of its own.
fn entry(Turn { role, text, .. }: &Turn) -> Option<String> {
    let most = if *role == Role::Tool { MOST_OF_A_TOOL } else { MOST_SAID / 4 };
    let is_brief = *role == Role::User && text.contains("\n=== TASK ===\n");
    (!is_brief).then(|| format!("{role}:\n{}", block_quote(&text[..text.floor_char_boundary(most)])))
}
