//! Reading from and typing into a launch. Output comes from the log's files; the keeper is asked
//! only to wait for more, for its screen, and to type.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout, timeout_at};
use towline_proto::records::Mode;
use towline_proto::work::{Answer, Bytes, Exit, Output, Query};
use towline_proto::{LaunchId, limits};

use super::login;
use super::state::Launches;
use crate::blocking;
use crate::os::{self, child};
use crate::prelude::*;
use crate::process::folder::{self, SOCKET};
use crate::process::protocol::{Reply, Request};
use crate::process::{Folder, log, output, plain};

/// How much later than it should a keeper may answer.
const SLACK: Duration = Duration::from_secs(5);
const LONGEST_WAIT_MS: u64 = 24 * 60 * 60 * 1000;
const TAIL_LINES: usize = 20;
const TAIL_WIDTH: usize = 1000;

/// One request to the keeper. An error means that there is none, or none any more.
pub(crate) async fn ask(folder: &Folder, request: &Request) -> io::Result<Reply> {
    let socket = folder.0.join(SOCKET);
    // A keeper that is stopped takes no connections, and once its backlog is full this blocks.
    let keeper = tokio::task::spawn_blocking(move || os::connect(&socket)).await??;
    let mut keeper = child::asynchronous(keeper)?;
    keeper.write_all(&folder::encode(request)).await?;
    let mut line = Vec::new();
    BufReader::new(keeper).read_until(b'\n', &mut line).await?;
    folder::decode("the keeper's reply", &line).map_err(io::Error::other)
}

/// The last lines of a launch that has ended.
pub(crate) fn tail(folder: &Folder, mode: Mode) -> Vec<String> {
    let last = log::Reader::open(&folder.log()).and_then(|log| output::last(&log, mode, TAIL_LINES));
    let Output { mut lines, turns, .. } = last.unwrap_or_default();
    let said = turns.iter().filter(|turn| turn.role != towline_proto::records::Role::User);
    lines.extend(said.flat_map(|turn| plain::lines(turn.text.as_bytes())));
    lines.drain(..lines.len().saturating_sub(TAIL_LINES));
    lines.iter_mut().for_each(|line| line.truncate(line.floor_char_boundary(TAIL_WIDTH)));
    lines
}

struct Subject<'a> {
    launches: &'a Launches,
    folder: Folder,
    mode: Mode,
    /// Where its log counts as ending.
    until: Option<u64>,
    wants_screen: bool,
}

impl Launches {
    /// Those about launches and repositories.
    pub(crate) async fn answer(&self, query: Query) -> Result<Answer> {
        match query {
            Query::Read { launch, cursor, limit, wait_ms, until, screen, written } => {
                let subject = Subject { until, wants_screen: screen, ..self.subject(&launch)? };
                let output = subject.read(cursor, limit as usize, wait_ms, written).await?;
                Ok(Answer::Output(Output {
                    last_output_at: log::last_written(&subject.folder.log()),
                    ..output
                }))
            }
            Query::LastOutput { launches } => {
                let time = |id: LaunchId| {
                    Some((id.clone(), log::last_written(&self.subject(&id).ok()?.folder.log())?))
                };
                Ok(Answer::LastOutput { times: launches.into_iter().filter_map(time).collect() })
            }
            Query::Watch { launch, cursor, wait_ms } => {
                self.subject(&launch)?.watch(cursor, wait_ms).await.map(Answer::Bytes)
            }
            Query::Type { launch, bytes, size } => {
                self.subject(&launch)?.type_in(&Request::Type { bytes, size }).await.map(|()| Answer::Done)
            }
            Query::Idle { launch, wait_ms } => {
                let subject = self.subject(&launch)?;
                let reply = subject.ask_for(wait_ms, |wait_ms| Request::Idle { wait_ms }).await?;
                Ok(Answer::Idle {
                    idle: reply == Some(Reply::Idle { idle: true }) || subject.exit()?.is_some(),
                })
            }
            Query::Git { query } => self.answer_git(query).await,
            Query::Travel { query } => self.answer_transfer(query).await,
            Query::Landing { query } => {
                self.answer_landing(query).await.map(|answer| Answer::Landing { answer })
            }
            Query::Files { query } => self.answer_files(query).await.map(|answer| Answer::Files { answer }),
            Query::Move { query } => self.answer_move(query).await.map(|answer| Answer::Move { answer }),
            Query::Installed { agents, environment } => {
                self.installed_agents(agents, environment).await.map(|agents| Answer::Installed { agents })
            }
            Query::Visual { .. }
            | Query::Health
            | Query::Agents { .. }
            | Query::Retire { .. }
            | Query::Hosting { .. }
            | Query::Addresses { .. } => Err(Error::invalid("that query is not about a launch")),
        }
    }

    fn subject(&self, id: &LaunchId) -> Result<Subject<'_>> {
        let ledger = self.ledger();
        let launch = ledger.record(id)?.and_then(|record| record.launch);
        let unknown =
            || Error::new(Code::TerminalNotFound, format!("its machine has no record or output of {id}"));
        Ok(Subject {
            launches: self,
            folder: ledger.folder(id),
            mode: launch.ok_or_else(unknown)?.mode,
            until: None,
            wants_screen: false,
        })
    }
}

impl Subject<'_> {
    fn exit(&self) -> Result<Option<Exit>> {
        Ok(self.folder.state()?.and_then(|state| state.exit()))
    }

    /// Asks the keeper, waiting for one that is starting. None if the launch ends or the time does.
    /// `request` is given the time that is left, and must be safe to repeat.
    async fn ask_for(&self, wait_ms: u64, request: impl Fn(u64) -> Request) -> Result<Option<Reply>> {
        let deadline = Instant::now() + Duration::from_millis(wait_ms.min(LONGEST_WAIT_MS));
        let mut changes = self.launches.0.changes.subscribe();
        while self.exit()?.is_none() {
            let left = deadline.saturating_duration_since(Instant::now());
            if let Ok(Ok(reply)) =
                timeout(left + SLACK, ask(&self.folder, &request(left.as_millis() as u64))).await
            {
                return Ok(Some(reply));
            }
            if Instant::now() >= deadline {
                break;
            }
            if self.exit()?.is_none() {
                let _ = timeout_at(deadline.min(Instant::now() + SLACK / 10), changes.changed()).await;
            }
        }
        Ok(None)
    }

    /// Reads the log. The exit is looked at first: once there is one, the log is whole.
    async fn page<T: Send + 'static>(
        &self,
        folder: PathBuf,
        read: impl FnOnce(&log::Reader) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Option<(Exit, u64)>)> {
        let (exit, until) = (self.exit()?.or(self.until.map(|_| Exit::default())), self.until);
        let page = move || {
            let mut log = log::Reader::open(&folder)?;
            log.end = until.map_or(log.end, |until| until.clamp(log.start, log.end));
            io::Result::Ok((read(&log)?, exit.zip(Some(log.end))))
        };
        blocking(move || page().map_err(Error::io("cannot read the output"))).await
    }

    async fn read(
        &self,
        cursor: Option<u64>,
        limit: usize,
        wait_ms: u64,
        written: Option<u64>,
    ) -> Result<Output> {
        // A chat in its terminal view is read as turns still, with its screen beside them.
        let is_view = self.folder.transcript().exists();
        let (mode, log) =
            if is_view { (Mode::Chat, self.folder.transcript()) } else { (self.mode, self.folder.log()) };
        let (mut output, ended) = match cursor {
            Some(cursor) => {
                let mut reply = None;
                if wait_ms > 0 && self.until.is_none() {
                    reply = self
                        .ask_for(wait_ms, |wait_ms| Request::Await {
                            cursor,
                            wait_ms,
                            attached: false,
                            written,
                        })
                        .await?;
                }
                let (mut output, ended) =
                    self.page(log, move |log| output::after(log, mode, cursor, limit, wait_ms > 0)).await?;
                if let Some(Reply::Writing { text, cursor }) = reply
                    && cursor == output.cursor
                {
                    output.unfinished = text;
                }
                (output, ended)
            }
            None => {
                let screen = self.ask_for(0, |_| Request::Screen).await?;
                let mut shown = Vec::new();
                if let Some(Reply::Screen { rows, plain_rows, cursor, .. }) = screen
                    && let Some(mut lines) = rows.or(plain_rows.filter(|_| self.wants_screen))
                {
                    lines.drain(..lines.len().saturating_sub(limit));
                    if !is_view {
                        return Ok(Output { lines, cursor, is_screen: true, ..Output::default() });
                    }
                    shown = lines;
                }
                let (mut output, ended) = self.page(log, move |log| output::last(log, mode, limit)).await?;
                output.is_screen = !shown.is_empty();
                output.lines.extend(shown);
                (output, ended)
            }
        };
        // A chat whose keeper was killed may end in half a turn, which no cursor passes.
        let is_last =
            |end| output.cursor >= end || mode == Mode::Chat && limit > 0 && cursor == Some(output.cursor);
        output.exit = ended.filter(|(_, end)| is_last(*end)).map(|(exit, _)| exit);
        Ok(output)
    }

    async fn watch(&self, cursor: Option<u64>, wait_ms: u64) -> Result<Bytes> {
        let reply = match cursor {
            Some(cursor) => {
                self.ask_for(wait_ms, |wait_ms| Request::Await {
                    cursor,
                    wait_ms,
                    attached: true,
                    written: None,
                })
                .await?
            }
            None => self.ask_for(0, |_| Request::Screen).await?,
        };
        if let Some(Reply::Screen { redraw, cursor, size, .. }) = reply {
            return Ok(Bytes { bytes: redraw, cursor, exit: None, size });
        }
        const PAGE: u64 = limits::OUTPUT_PAGE as u64;
        let read = move |log: &log::Reader| {
            // With no screen to redraw, the latest output stands in for one.
            let from = cursor.unwrap_or(log.end.saturating_sub(PAGE)).clamp(log.start, log.end);
            log.read(from, from + PAGE).map(|bytes| (from + bytes.len() as u64, bytes))
        };
        let ((cursor, bytes), ended) = self.page(self.folder.log(), read).await?;
        Ok(Bytes {
            bytes,
            cursor,
            size: None,
            exit: ended.filter(|(_, end)| cursor >= *end).map(|(exit, _)| exit),
        })
    }

    /// At most once, so only the wait for a keeper that is starting is repeated.
    async fn type_in(&self, keys: &Request) -> Result<()> {
        let not_running = || Error::new(Code::TerminalNotRunning, "its process is not running");
        if self.folder.state()?.is_none_or(|state| state.process().is_none()) {
            let patience = 2 * login::PATIENCE.as_millis() as u64;
            self.ask_for(patience, |_| Request::Idle { wait_ms: 0 }).await?.ok_or_else(not_running)?;
        }
        match timeout(SLACK, ask(&self.folder, keys)).await {
            Ok(Ok(Reply::Refused { message })) => Err(Error::new(Code::ActorBusy, message)),
            Ok(Ok(_)) => Ok(()),
            Ok(Err(_)) => Err(not_running()),
            Err(_) => Err(Error::new(
                Code::OperationUnknown,
                "its keeper did not answer; the keys may yet be typed",
            )),
        }
    }
}
