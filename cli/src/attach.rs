//! This process's terminal, joined to one that a keeper holds on any machine.

mod detach_key;
mod modes;

use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use towline_proto::calls::{Keys, TerminalAttach};
use towline_proto::work::Exit;
use towline_proto::{Code, Error, Result, TerminalId};

use self::detach_key::DetachKey;
use self::modes::Modes;
use crate::client::{Client, Deadline, RequestId};
use crate::os::{self, Signal, screen};
use crate::output::{Reader, console};

/// Ctrl-D
const END_OF_FILE: u8 = 0x04;
const BATCH: usize = 64 * 1024;
/// A keeper that has not been asked for output for this long may have given its terminal its own size back.
const ABSENCE: Duration = Duration::from_secs(3);
const REMINDER: Duration = Duration::from_secs(15);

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

/// Where the terminal's output goes.
#[derive(Clone)]
struct Display {
    aside: bool,
    /// Set if that is a terminal. What it holds is taken as the attachment ends, and then nothing more is shown.
    modes: Option<Arc<Mutex<Option<Modes>>>>,
}

impl Display {
    fn new(aside: bool) -> Self {
        let is_terminal = if aside { io::stderr().is_terminal() } else { io::stdout().is_terminal() };
        Self { aside, modes: is_terminal.then(|| Arc::new(Mutex::new(Some(Modes::default())))) }
    }

    fn show(&self, bytes: &[u8]) -> Result<Reader> {
        let mut modes = self.modes.as_ref().map(|modes| modes.lock().unwrap_or_else(PoisonError::into_inner));
        match modes.as_deref_mut() {
            Some(Some(modes)) => modes.follow(bytes),
            Some(None) => return Ok(Reader::Gone),
            None => {}
        }
        self.write(bytes)
    }

    fn write(&self, bytes: &[u8]) -> Result<Reader> {
        if self.aside {
            console::tell(bytes);
            return Ok(Reader::Present);
        }
        crate::output::write(bytes)
    }

    /// Leaves the user's terminal as it was.
    fn close(&self, is_cut_short: bool) {
        let modes =
            self.modes.as_ref().and_then(|modes| modes.lock().unwrap_or_else(PoisonError::into_inner).take());
        if let Some(modes) = modes {
            // CAN ends a sequence that the output broke off in.
            let (cancel, line_end) = if is_cut_short { ("\x18", "\r\n") } else { ("", "") };
            let _ = self.write(format!("{cancel}{}{line_end}", modes.undoing()).as_bytes());
        }
    }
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
        os::on_signals(move |signal| match signal {
            Signal::Resized => drop(resized.try_send(Keys { bytes: Vec::new(), size: screen::screen() })),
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
        let size = screen::screen();
        let _raw = size
            .map(|_| os::RawMode::enter())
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
        let (display, resized) =
            (Display::new(aside), (role == Role::Guest && size.is_some()).then(|| keys.clone()));
        let shown = display.clone();
        finish(Box::new(move || show_output(watcher, watch, &shown, resized).map(Some)));
        let typist = client.clone();
        finish(Box::new(move || send_keys(&typist, &call, &typed).map(|()| None)));
        finish(Box::new(move || Ok(read_keys(&keys, role))));

        let ending = ended.recv().expect("this thread holds a sender");
        display.close(!matches!(ending, Ok(Ending::Exited(_))));
        ending
    }
}

fn show_output(
    mut client: Client,
    mut watch: TerminalAttach,
    display: &Display,
    resized: Option<SyncSender<Keys>>,
) -> Result<Ending> {
    let (showing, shown) = mpsc::channel();
    let reminder = client.waiter();
    thread::spawn(move || remind_keeper(&reminder, &shown));
    loop {
        let asked = Instant::now();
        let answer = client.persist(Deadline::never(), |_| watch.clone())?;
        client = client.waiter();
        if let Some(keys) = resized.as_ref().filter(|_| asked.elapsed() > ABSENCE) {
            let _ = keys.try_send(Keys { bytes: Vec::new(), size: screen::screen() });
        }
        let Some(output) = answer.reply()?.output else { continue };
        let dropped =
            watch.cursor.map_or(0, |asked| output.cursor.saturating_sub(asked + output.bytes.len() as u64));
        if dropped > 0 && display.modes.is_none() {
            let message =
                format!("{dropped} bytes of its output were dropped while this command was out of touch");
            let mut error = Error::new(Code::IoFailed, message);
            error.data.effects_applied = None;
            return Err(error);
        }
        let _ = showing.send(Some(watch.clone()));
        let reader = display.show(&output.bytes)?;
        let _ = showing.send(None);
        if reader == Reader::Gone {
            return Ok(Ending::Left(0));
        }
        if let Some(exit) = output.exit {
            return Ok(Ending::Exited(exit));
        }
        watch.cursor = Some(output.cursor);
    }
}

/// A keeper holds its process back only for a reader that it hears from. So while a write waits for a slow pipe, the
/// call that gave those bytes is repeated.
fn remind_keeper(client: &Client, shown: &Receiver<Option<TerminalAttach>>) {
    let mut blocked = None;
    loop {
        match shown.recv_timeout(REMINDER) {
            Ok(watch) => blocked = watch,
            Err(RecvTimeoutError::Timeout) => {
                _ = blocked.as_ref().map(|watch| client.call(watch, &RequestId::fresh()))
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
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
                console::tell("\r\ntowline: the link dropped, and the last input may not have arrived\r\n");
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

fn read_keys(keys: &SyncSender<Keys>, role: Role) -> Option<Ending> {
    let send = |bytes: &[u8]| keys.send(Keys { bytes: bytes.to_vec(), size: None }).ok();
    let detaches = role == Role::Guest && io::stdin().is_terminal();
    let (mut buffer, mut last, mut key) = ([0; 4096], None, DetachKey::default());
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        let bytes = &buffer[..length];
        if detaches && key.is_in(bytes) {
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
