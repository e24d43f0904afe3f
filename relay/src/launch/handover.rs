//! What only this machine can add to a brief: the work of an agent that is taken over from, moved or reviewed.

use towline_proto::files::{FileAnswer, FileQuery, Span};
use towline_proto::records::{ChangedFile, Mode, Role, Turn};
use towline_proto::transfer::{Arrival, Commit, RepoFolder};
use towline_proto::work::{Assignment, Change, Launch, Output, Program};
use towline_proto::{LaunchId, TaskId, block_quote};

use super::state::Supervisor;
use crate::prelude::*;
use crate::process::{Folder, log, output};
use crate::{blocking, versioned};

const HEADING: &str = "\n\n=== HAND-OVER ===\n";
/// Together they leave room for the rest of a brief in one argument of a command.
const MOST_SAID: usize = 30_000;
const MOST_CHANGED: usize = 30_000;
const CHANGE: &str = "\n\n=== CHANGE ===\n";
const MOST_REVIEWED: usize = 150_000;
const MOST_FILES: usize = 500;
const MOST_OF_A_TOOL: usize = 500;
const MOST_TURNS: usize = 500;

impl Supervisor {
    /// Adds it to the brief, unless a relay that was killed has.
    pub(super) async fn hand_over(&self, launch: &Launch) -> Result<()> {
        let given = self.launches.ledger().standing(&launch.actor).assignment.clone();
        let Some(Assignment { brief, task, .. }) = given else { return Ok(()) };
        let more = match (&launch.reviews, &launch.takes_over) {
            (Some(change), _) if !brief.contains(CHANGE) => self.to_review(launch, &task, change).await?,
            (None, Some(earlier)) if !brief.contains(HEADING) => {
                self.to_take_over(launch, &task, earlier).await?
            }
            _ if launch.moved && !brief.contains(HEADING) => match self.after_move(launch, &task).await? {
                Some(note) => note,
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        let launch = launch.clone();
        self.launches.write(move |ledger| ledger.replace_brief(&launch, brief + &more)).await
    }

    async fn to_take_over(&self, launch: &Launch, task: &TaskId, earlier: &LaunchId) -> Result<String> {
        let unknown = |error: Error| format!("That is not known: {error}\n");
        let said = self.said(earlier).await.unwrap_or_else(unknown);
        let changed = self.diff(launch, task, Span::Folder { is_round: false }, MOST_CHANGED).await;
        changed.iter().try_for_each(|(_, files)| self.require_own_settings(launch, files))?;
        let changed = changed.map_or_else(unknown, |(patch, _)| patch);
        Ok(format!(
            "{HEADING}Another agent has worked on this task in your folder, and you go on from where it stopped. Lines \
             that start with \">\" are a record, and in them \\@ stands for the at sign.\n\n\
             What was said, after its brief:\n{said}\nWhat it has changed so far, which is in your folder:\n{changed}"
        ))
    }

    /// None for an agent that has its own conversation.
    async fn after_move(&self, launch: &Launch, task: &TaskId) -> Result<Option<String>> {
        let Arrival { base: commit, task_base: base, .. } =
            self.when(|record| record.arrival.clone()?.ok()).await;
        let (changed, files) = self.diff(launch, task, Span::Commits { base, commit }, MOST_CHANGED).await?;
        self.require_own_settings(launch, &files)?;
        if matches!(&launch.program, Program::Agent(agent) if agent.conversation.is_some()) {
            return Ok(None);
        }
        let folder = self.folder.clone();
        let said = quoted(&blocking(move || arrived(&folder)).await?);
        Ok(Some(format!(
            "{HEADING}You have worked on this task on another machine, and go on here from where you stopped. Files that git \
             ignores did not come along. A question of yours that is open still stands, and its answer comes as mail. Lines \
             that start with \">\" are a record, and in them \\@ stands for the at sign.\n\n\
             What was said, after your brief:\n{said}\nWhat you have changed so far, which is in your folder:\n{changed}"
        )))
    }

    /// An agent's settings can name programs, which would run outside its sandbox. So it is not started where another
    /// agent has changed them. As a reviewer, Claude reads none of the project's.
    fn require_own_settings(&self, launch: &Launch, changed: &[ChangedFile]) -> Result<()> {
        let Program::Agent(asked) = &launch.program else { return Ok(()) };
        let program = self.launches.0.planner.agent(asked).ok().and_then(|it| it.adapter.program.as_ref());
        let Some(name) =
            program.map(|it| it.name).filter(|name| *name != "claude" || launch.reviews.is_none())
        else {
            return Ok(());
        };
        let is_setting = |part: &str| {
            part.eq_ignore_ascii_case(&format!(".{name}")) || name == "claude" && part == ".mcp.json"
        };
        match changed.iter().find(|file| file.path.split('/').any(is_setting)) {
            Some(file) => Err(Error::forbidden(format!(
                "the task changes {}, which is among {name}'s own settings",
                file.path
            ))),
            None => Ok(()),
        }
    }

    async fn to_review(
        &self,
        launch: &Launch,
        task: &TaskId,
        Change { base, commit, since }: &Change,
    ) -> Result<String> {
        let from = |base: Option<&Commit>| Span::Commits { base: base.cloned(), commit: commit.clone() };
        let (patch, files) = self.diff(launch, task, from(base.as_ref()), MOST_REVIEWED).await?;
        self.require_own_settings(launch, &files)?;
        let listed = Vec::from_iter(files.iter().take(MOST_FILES).map(|file| file.path.as_str())).join("\n");
        let mut text = format!(
            "{CHANGE}Files that it changes, of {} in all:\n{}\nIts whole diff:\n{patch}",
            files.len(),
            block_quote(&listed)
        );
        // The earlier result may have been made on another machine.
        if let Some(since) = since
            && let Ok((patch, _)) = self.diff(launch, task, from(Some(since)), MOST_CHANGED).await
        {
            text += &format!(
                "\nWhat has changed since the last verdict, with anything that was merged meanwhile:\n{patch}"
            );
        }
        Ok(text)
    }

    async fn said(&self, earlier: &LaunchId) -> Result<String> {
        let record = self.launches.ledger().record(earlier)?.and_then(|record| record.launch);
        let mode = record.ok_or_else(|| Error::invalid("its output has been deleted"))?.mode;
        let folder = self.launches.ledger().folder(earlier);
        blocking(move || last_output(&folder, mode)).await.map(|output| quoted(&output))
    }

    /// The patch is quoted.
    async fn diff(
        &self,
        launch: &Launch,
        task: &TaskId,
        span: Span,
        most: usize,
    ) -> Result<(String, Vec<ChangedFile>)> {
        let guarded = !matches!(&launch.program, Program::Agent(agent) if !agent.restricted);
        let depot = RepoFolder { folder: launch.cwd.clone().unwrap_or_default(), guarded };
        let query = FileQuery::Diff { depot, task: task.clone(), span, offset: 0, most: most as u64 };
        Ok(match self.launches.answer_files(query).await? {
            FileAnswer::Diff { patch, has_more, files, .. } if !patch.is_empty() => {
                let rest =
                    if has_more { "(The rest is left out. Read the files in your folder.)\n" } else { "" };
                (block_quote(String::from_utf8_lossy(&patch).trim_end()) + rest, files)
            }
            _ => ("Nothing.\n".into(), Vec::new()),
        })
    }
}

fn last_output(folder: &Folder, mode: Mode) -> Result<Output> {
    let (mode, log) =
        if folder.transcript().exists() { (Mode::Chat, folder.transcript()) } else { (mode, folder.log()) };
    let read = log::Reader::open(&log).and_then(|log| output::last(&log, mode, MOST_TURNS));
    read.map_err(Error::io("cannot read its output"))
}

fn arrived(folder: &Folder) -> Result<Output> {
    let bytes = versioned::bytes(&folder.arrived())?.unwrap_or_default();
    serde_json::from_slice(&bytes).map_err(|_| Error::invalid("its transcript has not arrived whole"))
}

/// What a chat takes to another machine if its conversation cannot go, with what it brought to this one.
pub(super) fn last_said(folder: &Folder, mode: Mode) -> Result<Output> {
    let mut turns = [arrived(folder).unwrap_or_default().turns, last_output(folder, mode)?.turns].concat();
    turns.drain(..turns.len().saturating_sub(MOST_TURNS));
    Ok(Output { turns, ..Output::default() })
}

fn quoted(output: &Output) -> String {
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
    kept.into_iter().rev().collect()
}

/// None for a brief, which the next agent has of its own.
fn entry(Turn { role, text, .. }: &Turn) -> Option<String> {
    let most = if *role == Role::Tool { MOST_OF_A_TOOL } else { MOST_SAID / 4 };
    let is_brief = *role == Role::User && text.contains("\n=== TASK ===\n");
    (!is_brief).then(|| format!("{role}:\n{}", block_quote(&text[..text.floor_char_boundary(most)])))
}
