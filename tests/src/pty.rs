use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::wait::poll;
use crate::{Shell, Words};

/// A command at a real terminal of 24 rows and 100 columns. Dropping it kills the command.
pub struct Pty {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    shown: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Shell {
    /// Starts `towline WORDS` at a terminal.
    pub fn pty(&self, words: impl Words) -> Pty {
        let pair = native_pty_system().openpty(size(24, 100)).expect("a PTY");
        let mut command = CommandBuilder::new(&self.program);
        command.args(words.words());
        command.env_clear();
        self.env.iter().for_each(|(name, value)| command.env(name, value));
        command.cwd(&self.cwd);
        let child = pair.slave.spawn_command(command).expect("the command starts");

        let shown = Arc::new(Mutex::new(Vec::new()));
        let (mut screen, sink) = (pair.master.try_clone_reader().unwrap(), Arc::clone(&shown));
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Pty { keyboard: pair.master.take_writer().unwrap(), master: pair.master, child, shown, reader }
    }
}

impl Pty {
    pub fn pid(&self) -> u32 {
        self.child.process_id().expect("a process id")
    }

    /// Everything written to the terminal so far, escape sequences included.
    pub fn shown(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned()
    }

    /// Waits until `text` has been written to the terminal.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        let found = poll(|| self.shown().contains(text).then_some(()));
        assert!(found.is_some(), "gave up waiting for {text:?} in {:?}", self.shown());
    }

    /// Enter is `\r`.
    pub fn type_keys(&mut self, keys: impl AsRef<[u8]>) {
        self.keyboard.write_all(keys.as_ref()).and_then(|()| self.keyboard.flush()).expect("keys are typed");
    }

    pub fn resize(&self, rows: u16, cols: u16) {
        self.master.resize(size(rows, cols)).expect("the terminal is resized");
    }

    /// Waits for the command to end and its output to be read, and gives its exit status.
    #[track_caller]
    pub fn finish(&mut self) -> i32 {
        match poll(|| self.child.try_wait().expect("our own child").filter(|_| self.reader.is_finished())) {
            Some(status) => status.exit_code() as i32,
            None => panic!("gave up waiting for a command to leave its terminal: {:?}", self.shown()),
        }
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn size(rows: u16, cols: u16) -> PtySize {
    PtySize { rows, cols, pixel_width: 0, pixel_height: 0 }
}
