//! A process's input. A thread of its own does the writing, so a process that does not read blocks
//! nothing else.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use towline_proto::limits;

/// How much may wait before more is refused.
const BACKLOG: usize = 2 * limits::BODY;

enum Step {
    Write(Vec<u8>),
    Pause(Duration),
    Close,
}

#[derive(Clone)]
pub(crate) struct Input {
    steps: mpsc::Sender<Step>,
    waiting: Arc<AtomicUsize>,
}

impl Input {
    pub(super) fn feed(mut process: impl Write + Send + 'static) -> Self {
        let (steps, taken) = mpsc::channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let input = Self { steps, waiting: waiting.clone() };
        std::thread::spawn(move || {
            for step in taken {
                match step {
                    Step::Write(bytes) => {
                        // It fails only once the process has closed its input.
                        let _ = process.write_all(&bytes);
                        waiting.fetch_sub(bytes.len(), Ordering::Relaxed);
                    }
                    Step::Pause(span) => std::thread::sleep(span),
                    Step::Close => return,
                }
            }
        });
        input
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) >= BACKLOG
    }

    pub(super) fn write(&self, bytes: Vec<u8>) {
        let length = bytes.len();
        self.waiting.fetch_add(length, Ordering::Relaxed);
        if self.steps.send(Step::Write(bytes)).is_err() {
            self.waiting.fetch_sub(length, Ordering::Relaxed);
        }
    }

    pub(super) fn pause(&self, span: Duration) {
        let _ = self.steps.send(Step::Pause(span));
    }

    pub(super) fn close(&self) {
        let _ = self.steps.send(Step::Close);
    }
}
