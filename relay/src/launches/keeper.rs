//! The keeper: a small detached process that holds one launch's terminal or pipes, writes its log
//! and records its exit. Each of its threads sleeps until something happens.

mod chat;
mod input;
mod screen;
mod server;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use towline_proto::work::{Event, Exit};
use towline_proto::{Error, Result, limits};

use self::chat::Chat;
use self::chat::terminal::{Socket, TerminalAgent};
use self::input::Input;
use self::screen::Screen;
use super::folder::{self, Folder, Process, SOCKET, State};
use super::protocol::{Plan, Wiring};
use super::tree::{self, Tree};
use super::{log, os};

/// More than any pipe or terminal holds, so all that the process wrote before it ended.
const LAST_OUTPUT: usize = 1024 * 1024;
/// How long a piped process is held back for a reader that is not heard from.
const READER_PATIENCE: Duration = Duration::from_secs(60);
/// An attached reader that has not asked for more this long after an answer has left.
const READER_RETURN: Duration = Duration::from_secs(2);
const DISK_RETRY: Duration = Duration::from_secs(1);

/// `towline relay keep FOLDER`.
pub(crate) fn keep(folder: &Path) -> ExitCode {
    match run(Folder(folder.to_owned())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

struct Keeper {
    folder: Folder,
    process: Process,
    attended: bool,
    restricted: bool,
    input: Input,
    held: Mutex<Held>,
    /// Signals any change to `held`.
    changed: Condvar,
    stop: Once,
}

struct Held {
    logs: Logs,
    view: View,
    agent: Option<TerminalAgent>,
    reader: Option<Reader>,
    /// When a guest last gave the terminal a size, until it has its own again.
    resized: Option<Instant>,
    /// The last output or input.
    active: Instant,
    given: HashSet<String>,
    stopping: bool,
    ended: bool,
}

struct Logs {
    output: log::Writer,
    /// Only an agent has events.
    events: Option<log::Writer>,
}

impl Logs {
    /// In one write, so that the relay finds them together.
    fn tell(&mut self, events: &[Event]) {
        if let Some(log) = self.events.as_mut().filter(|_| !events.is_empty()) {
            let _ = log.append(&Vec::from_iter(events.iter().flat_map(folder::encode)));
        }
    }
}

/// Whoever was attached last: how far they have read, and until when they wait for more.
struct Reader {
    cursor: u64,
    until: Instant,
}

enum View {
    Terminal(Box<Screen>),
    Piped,
    Chat(Box<Chat>),
}

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Stdout,
    Stderr,
}

fn run(folder: Folder) -> Result<()> {
    let mut plan = Vec::new();
    io::stdin().read_to_end(&mut plan).map_err(Error::io("cannot read the plan"))?;
    let plan: Plan = folder::decode("the plan", &plan)?;
    if folder.state()?.is_some() {
        return Err(Error::invalid("this launch has been started before"));
    }
    let listener =
        crate::sys::listen(&folder.0.join(SOCKET)).map_err(Error::io("cannot make the keeper's socket"))?;
    let log = |path| log::Writer::create(path).map_err(Error::io("cannot make a log"));
    let events = plan.agent.as_ref().map(|_| log(folder.events())).transpose()?;
    let mut logs = Logs { output: log(folder.log())?, events };
    let (ended, ending) = io::pipe().map_err(Error::io("cannot make a pipe"))?;
    let socket = Socket::open(&plan, &folder).map_err(Error::io("cannot make the agent's socket"))?;
    os::adopt_orphans(&folder.launch()).map_err(Error::io("cannot keep track of processes"))?;

    folder.set_state(&State::Spawning)?;
    let reader = (plan.wiring == Wiring::Piped).then(|| Reader { cursor: 0, until: Instant::now() });
    let Spawned { pid, input, outputs, screen } = match spawn(&plan) {
        Ok(spawned) => spawned,
        Err(cause) => {
            let error = format!("cannot run {}: {cause}", plan.program.display());
            return advance(&folder, &State::Failed { stage: "spawn".into(), error });
        }
    };
    let [program, cwd] = [plan.program, plan.cwd].map(|path| path.to_string_lossy().into_owned());
    let process = Process { pid, born: tree::born(pid), keeper: std::process::id(), program, cwd };
    advance(&folder, &State::Running { process: process.clone() })?;
    // Tells the relay that the state is worth reading. It may be gone by now.
    let _ = io::stdout().write_all(b"\n");

    let (input, agent) = (Input::feed(input), plan.agent.unwrap_or_default());
    let restricted = agent.restricted || plan.wiring == Wiring::Batch;
    let mut at_terminal = TerminalAgent::new(&agent, &folder, &process)?;
    let view = if let Wiring::Chat(protocol) = plan.wiring {
        let mut chat = Box::new(Chat::new(protocol, agent, folder.launch(), &process));
        chat.perform(&mut logs, &input);
        View::Chat(chat)
    } else {
        logs.tell(&[process.started(folder.launch())]);
        at_terminal.iter_mut().for_each(|agent| agent.perform(&mut logs));
        screen.map_or(View::Piped, View::Terminal)
    };
    let held = Held {
        logs,
        view,
        agent: at_terminal,
        reader,
        resized: None,
        active: Instant::now(),
        given: HashSet::new(),
        stopping: false,
        ended: false,
    };
    let keeper = Arc::new(Keeper {
        folder,
        process,
        attended: plan.attended,
        restricted,
        input,
        held: Mutex::new(held),
        changed: Condvar::new(),
        stop: Once::new(),
    });
    let serving = keeper.clone();
    thread::spawn(move || server::serve(&serving, &listener));
    socket.iter().for_each(|socket| socket.serve(&keeper));
    let (exit, stopped) = thread::scope(|scope| {
        for (channel, output) in &outputs {
            scope.spawn(|| keeper.record(*channel, output, &ended));
        }
        let end = keeper.wait();
        drop(ending);
        end
    });
    socket.iter().for_each(|socket| socket.close(&keeper));
    let Held { view, logs, agent, .. } = &mut *keeper.held();
    agent.iter_mut().for_each(|agent| agent.end(logs));
    let failure =
        if let View::Chat(chat) = view { chat.end(exit, stopped, logs, &keeper.input) } else { None };
    advance(&keeper.folder, &failure.unwrap_or(State::Exited { process: Some(keeper.process.clone()), exit }))
}

/// Outwaits a full disk. Giving up would cost a running process its keeper, or lose an exit status
/// that may be a worker's report.
fn advance(folder: &Folder, state: &State) -> Result<()> {
    loop {
        match folder.set_state(state) {
            Err(_) if folder.state_file().exists() => thread::sleep(DISK_RETRY),
            saved => return saved,
        }
    }
}

struct Spawned {
    pid: u32,
    input: Box<dyn Write + Send>,
    outputs: Vec<(Channel, File)>,
    screen: Option<Box<Screen>>,
}

fn spawn(plan: &Plan) -> io::Result<Spawned> {
    let mut command = os::command(&plan.program, &plan.arguments);
    command.current_dir(&plan.cwd).env_clear().envs(plan.environment.clone());
    plan.umask.inspect(|mask| crate::sys::set_umask(&mut command, *mask));
    let (input, outputs) = match plan.wiring {
        Wiring::Terminal(size) => {
            let size = screen::bounded(size);
            let (pid, terminal, [input, output]) = os::spawn_in_terminal(command, size)?;
            let screen = Some(Box::new(Screen::new(terminal, size)));
            let input = Box::new(os::keyboard(input));
            return Ok(Spawned { pid, input, outputs: vec![(Channel::Stdout, output)], screen });
        }
        Wiring::Piped | Wiring::Batch => {
            let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
            let stdin = if plan.wiring == Wiring::Batch { Stdio::null() } else { stdin.into() };
            command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stdout);
            (os::into_file(input), vec![(Channel::Stdout, os::into_file(output))])
        }
        Wiring::Chat(_) => {
            let ((stdin, input), (output, stdout), (errors, stderr)) =
                (io::pipe()?, io::pipe()?, io::pipe()?);
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            let outputs =
                vec![(Channel::Stdout, os::into_file(output)), (Channel::Stderr, os::into_file(errors))];
            (os::into_file(input), outputs)
        }
    };
    Ok(Spawned { pid: os::spawn(command)?, input: Box::new(input), outputs, screen: None })
}

impl Keeper {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, limit: Duration, go_on: impl FnMut(&mut Held) -> bool) -> MutexGuard<'_, Held> {
        self.changed.wait_timeout_while(self.held(), limit, go_on).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Returns when the main process has ended, and in a stop when all the others have too. Says
    /// whether it was a stop.
    fn wait(&self) -> (Exit, bool) {
        let exit = os::wait_for(self.process.pid);
        let stopping = {
            let mut held = self.held();
            held.ended = true;
            held.stopping
        };
        self.changed.notify_all();
        // With its keeper gone, nothing would show whose a restricted launch's processes are.
        if stopping || self.restricted {
            self.end_tree();
        } else {
            os::hang_up(self.process.pid);
        }
        os::reap();
        (exit, stopping)
    }

    /// A second caller waits for the first.
    fn end_tree(&self) {
        self.held().stopping = true;
        let tree = Tree { folder: &self.folder, main: Some(&self.process), kept_here: true };
        self.stop.call_once(|| _ = tree.end());
    }

    /// Logs `output` until it ends, or until the process has and children only hold it open.
    fn record(&self, channel: Channel, mut output: &File, ended: &io::PipeReader) {
        let mut buffer = vec![0; 64 * 1024];
        let mut allowance = LAST_OUTPUT;
        let readable = os::watch(output, ended);
        while let Ok([true, has_ended]) = readable() {
            let length = match output.read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => break,
                Ok(length) => length,
            };
            self.heard(channel, &buffer[..length]);
            if matches!(&self.held().view, View::Chat(chat) if chat.has_failed()) {
                self.end_tree();
            }
            if has_ended {
                allowance = allowance.saturating_sub(length);
            }
            if allowance == 0 {
                break;
            }
        }
        let held = &mut *self.held();
        if let View::Chat(chat) = &mut held.view {
            chat.close(channel, &mut held.logs, &self.input);
        }
    }

    fn heard(&self, channel: Channel, bytes: &[u8]) {
        // A pipe loses nothing, so a piped process waits for its reader before the log drops anything.
        let is_waiting = |held: &mut Held| match (&held.view, &held.reader) {
            (View::Piped, Some(Reader { cursor, until })) => {
                let far_ahead = held.logs.output.end().saturating_sub(*cursor) > limits::KEEPER_LOG / 2;
                far_ahead && !held.ended && until.elapsed() < READER_PATIENCE
            }
            _ => false,
        };
        let mut held = self.held();
        while is_waiting(&mut held) {
            drop(held);
            held = self.wait_while(READER_RETURN, is_waiting);
        }
        let held = &mut *held;
        held.active = Instant::now();
        // With a full disk the output is lost, but the process runs on.
        match &mut held.view {
            View::Chat(chat) => chat.heard(channel, bytes, &mut held.logs, &self.input),
            View::Piped => drop(held.logs.output.append(bytes)),
            View::Terminal(screen) => {
                let answers = screen.show(bytes);
                // A program may hang until its terminal answers. A real one, if attached, will.
                let watched =
                    held.reader.as_ref().is_some_and(|reader| reader.until.elapsed() < READER_RETURN);
                if !answers.is_empty() && !self.attended && !watched && !self.input.is_full() {
                    self.input.write(answers);
                }
                let _ = held.logs.output.append(bytes);
            }
        }
        self.changed.notify_all();
    }
}
