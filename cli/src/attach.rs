//! This process's terminal, joined to one that a keeper holds on any machine.

use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use crossterm::terminal;
use towline_proto::calls::{Keys, TerminalAttach};
use towline_proto::work::{Exit, Size};
use towline_proto::{Code, Error, Result, TerminalId};

use crate::calling::{Client, Deadline};
use crate::output::{self, Reader};
use crate::sys::{self, Signal};

/// Ctrl-]
const DETACH: u8 = 0x1d;
/// Ctrl-D
const END_OF_FILE: u8 = 0x04;
const BATCH: usize = 64 * 1024;
/// Undoes what a full-screen program may have left on: the other screen, a hidden cursor, colours,
/// mouse reports and bracketed paste.
const PLAIN_MODES: &str =
    "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\r\n";

pub(crate) enum Ending {
    Exited(Exit),
    /// The terminal runs on; the status is this process's.
    Left(u8),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Started the terminal: sees all its output, and every key goes to it.
    Owner,
    /// Sees the screen as it is now, and may detach.
    Guest,
}

/// The size of the terminal that this process is in, if it is in one.
pub(crate) fn screen() -> Option<Size> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return None;
    }
    let (cols, rows) = terminal::size().ok().filter(|&(cols, rows)| cols > 0 && rows > 0).unwrap_or((80, 24));
    Some(Size { rows, cols })
}

pub(crate) struct Attachment {
    end: Sender<Result<Ending>>,
    ended: Receiver<Result<Ending>>,
    keys: SyncSender<Keys>,
    typed: Receiver<Keys>,
}

impl Attachment {
    /// Catches signals from here on, so that one which comes during a start is not lost.
    pub(crate) fn new() -> Result<Self> {
        let ((end, ended), (keys, typed)) = (mpsc::channel(), mpsc::sync_channel(1024));
        let (signalled, resized) = (end.clone(), keys.clone());
        sys::on_signals(move |signal| match signal {
            Signal::Resized => drop(resized.try_send(Keys { bytes: Vec::new(), size: screen() })),
            Signal::End(status) => drop(signalled.send(Ok(Ending::Left(status)))),
        })?;
        Ok(Self { end, ended, keys, typed })
    }

    /// With `aside`, the terminal's output goes to stderr.
    pub(crate) fn join(
        self,
        client: &Client,
        terminal: &TerminalId,
        role: Role,
        aside: bool,
    ) -> Result<Ending> {
        let Self { end, ended, keys, typed } = self;
        let call = TerminalAttach { terminal: terminal.clone(), cursor: None, keys: None };
        let size = screen();
        let _raw = size
            .map(|_| sys::RawMode::enter())
            .transpose()
            .map_err(Error::io("cannot set up this terminal"))?;
        if role == Role::Guest && size.is_some() {
            let _ = keys.try_send(Keys { bytes: Vec::new(), size });
        }
        let finish = |work: Box<dyn FnOnce() -> Result<Option<Ending>> + Send>| {
            let end = end.clone();
            thread::spawn(move || work().transpose().map(|ending| end.send(ending)));
        };
        let (watcher, watch) =
            (client.clone(), TerminalAttach { cursor: (role == Role::Owner).then_some(0), ..call.clone() });
        finish(Box::new(move || show_output(watcher, watch, aside).map(Some)));
        let typist = client.clone();
        finish(Box::new(move || send_keys(&typist, &call, &typed).map(|()| None)));
        finish(Box::new(move || Ok(read_keys(&keys, role))));

        let ending = ended.recv().expect("this thread holds a sender");
        if size.is_some() && !matches!(ending, Ok(Ending::Exited(_))) {
            output::tell(PLAIN_MODES);
        }
        ending
    }
}

fn show_output(mut client: Client, mut watch: TerminalAttach, aside: bool) -> Result<Ending> {
    loop {
        let answer = client.persist(Deadline::never(), |_| watch.clone())?;
        client = client.waiter();
        let Some(output) = answer.reply()?.output else { continue };
        if aside {
            output::tell(&output.bytes);
        } else if output::write(&output.bytes)? == Reader::Gone {
            return Ok(Ending::Left(0));
        }
        if let Some(exit) = output.exit {
            return Ok(Ending::Exited(exit));
        }
        watch.cursor = Some(output.cursor);
    }
}

fn send_keys(client: &Client, call: &TerminalAttach, typed: &Receiver<Keys>) -> Result<()> {
    // The end of the input is known by coming alone.
    let joins = |keys: &Keys| keys.bytes != [END_OF_FILE] && keys.bytes.len() < BATCH;
    let mut held = None;
    while let Some(mut keys) = held.take().or_else(|| typed.recv().ok()) {
        // Keys that came during the last round trip go together.
        while held.is_none() && joins(&keys) {
            match typed.try_recv() {
                Ok(later) if joins(&later) => {
                    keys.bytes.extend(later.bytes);
                    keys.size = later.size.or(keys.size);
                }
                Ok(later) => held = Some(later),
                Err(_) => break,
            }
        }
        match client.type_keys(&TerminalAttach { keys: Some(keys), ..call.clone() }) {
            // The output's end says how it exited.
            Err(error) if error.code == Code::TerminalNotRunning => {}
            Err(error) if error.code == Code::OperationUnknown => {
                output::tell("\r\ntowline: the link dropped, and the last input may not have arrived\r\n");
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

fn read_keys(keys: &SyncSender<Keys>, role: Role) -> Option<Ending> {
    let send = |bytes: &[u8]| keys.send(Keys { bytes: bytes.to_vec(), size: None }).ok();
    let detaches = role == Role::Guest && io::stdin().is_terminal();
    let (mut buffer, mut last) = ([0; 4096], None);
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        let bytes = &buffer[..length];
        if detaches && bytes.contains(&DETACH) {
            return Some(Ending::Left(0));
        }
        send(bytes)?;
        last = bytes.last().copied();
    }
    let ends = match (role, last) {
        (Role::Owner, _) => 1,
        // A guest with no input, or whose own terminal has gone, must not end somebody's shell.
        (Role::Guest, None) => 0,
        _ if detaches => 0,
        (Role::Guest, Some(b'\n')) => 1,
        // In a terminal the first only ends the unfinished line.
        (Role::Guest, Some(_)) => 2,
    };
    (0..ends).try_for_each(|_| send(&[END_OF_FILE]));
    None
}
