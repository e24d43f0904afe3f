//! The keeper: a small detached process that holds one launch's terminal or pipes, writes its log
//! and records its exit. Each of its threads sleeps until something happens.

mod chat;
mod control;
pub(super) mod hook;
mod input;
mod logs;
mod pausing;
mod peers;
mod screen;
mod server;
mod state;
pub(super) mod terminal_agent;
mod watch;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{ExitCode, Stdio};
use std::sync::{Condvar, Mutex, Once};
use std::thread;
use std::time::Instant;

use towline_proto::work::Control;

use self::chat::Chat;
use self::input::Input;
use self::logs::{Channel, Logs};
use self::pausing::{Plain, Stopwatch};
use self::screen::Screen;
use self::state::{DISK_RETRY, Held, Keeper, Reader, View};
use self::terminal_agent::{Socket, TerminalAgent};
use crate::os::{self, child, processes};
use crate::prelude::*;
use crate::process::folder::{self, SOCKET};
use crate::process::{Folder, Plan, Process, State, Wiring, log};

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

fn run(folder: Folder) -> Result<()> {
    let mut plan = Vec::new();
    io::stdin().read_to_end(&mut plan).map_err(Error::io("cannot read the plan"))?;
    let plan: Plan = folder::decode("the plan", &plan)?;
    if folder.state()?.is_some() {
        return Err(Error::invalid("this launch has been started before"));
    }
    let listener =
        os::listen(&folder.0.join(SOCKET)).map_err(Error::io("cannot make the keeper's socket"))?;
    let log = |path| log::Writer::create(path).map_err(Error::io("cannot make a log"));
    let is_agent = plan.agent.is_some();
    let events = (is_agent || plan.budget.is_some()).then(|| log(folder.events())).transpose()?;
    let mut logs = Logs { output: log(folder.log())?, events, is_agent, unwritten: Vec::new() };
    let (ended, ending) = io::pipe().map_err(Error::io("cannot make a pipe"))?;
    let socket = Socket::open(&plan, &folder).map_err(Error::io("cannot make the agent's socket"))?;
    child::adopt_orphans(&folder.launch()).map_err(Error::io("cannot keep track of processes"))?;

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
    let process = Process {
        pid,
        born: processes::born(pid),
        keeper: std::process::id(),
        program,
        cwd,
        can_pause: true,
    };
    advance(&folder, &State::Running { process: process.clone() })?;
    // Tells the relay that the state is worth reading. It may be gone by now.
    let _ = io::stdout().write_all(b"\n");

    let (input, agent) = (Input::feed(input), plan.agent.unwrap_or_default());
    let restricted = agent.restricted || plan.wiring == Wiring::Batch;
    let mut at_terminal = TerminalAgent::new(&agent, &folder, &process, &input)?;
    let view = if let Wiring::Chat(protocol) = plan.wiring {
        let mut chat = Box::new(Chat::new(protocol, agent, folder.launch(), &process));
        chat.perform(&mut logs, &input);
        View::Chat(chat)
    } else {
        logs.tell_of_agent(&[process.started(folder.launch())]);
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
        stopwatch: Stopwatch::default(),
        plain: Plain::default(),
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
        watching: Once::new(),
    });
    // A plain command's time counts from here, even if it gets a budget only later.
    keeper.count_time(&mut keeper.held());
    if let Some(budget) = plan.budget {
        keeper
            .control(&mut keeper.held(), Control::Budget(budget))
            .map_err(Error::io("cannot make a log"))?;
    }
    if is_agent {
        keeper.keep_watch();
    }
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
    while !logs.flush() && keeper.folder.state_file().exists() {
        thread::sleep(DISK_RETRY);
    }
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
    let mut command = child::command(&plan.program, &plan.arguments);
    command.current_dir(&plan.cwd).env_clear().envs(plan.environment.clone());
    plan.umask.inspect(|mask| os::set_umask(&mut command, *mask));
    let (input, outputs) = match plan.wiring {
        Wiring::Terminal(size) => {
            let size = screen::bounded(size);
            let (pid, terminal, [input, output]) = child::spawn_in_terminal(command, size)?;
            let screen = Some(Box::new(Screen::new(terminal, size)));
            let input = Box::new(child::keyboard(input));
            return Ok(Spawned { pid, input, outputs: vec![(Channel::Stdout, output)], screen });
        }
        Wiring::Piped | Wiring::Batch => {
            let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
            let stdin = if plan.wiring == Wiring::Batch { Stdio::null() } else { stdin.into() };
            command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stdout);
            (child::into_file(input), vec![(Channel::Stdout, child::into_file(output))])
        }
        Wiring::Chat(_) => {
            let ((stdin, input), (output, stdout), (errors, stderr)) =
                (io::pipe()?, io::pipe()?, io::pipe()?);
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            let outputs = vec![
                (Channel::Stdout, child::into_file(output)),
                (Channel::Stderr, child::into_file(errors)),
            ];
            (child::into_file(input), outputs)
        }
    };
    Ok(Spawned { pid: child::spawn(command)?, input: Box::new(input), outputs, screen: None })
}
