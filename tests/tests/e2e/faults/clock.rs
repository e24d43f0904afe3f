//! A wall clock that a test sets, for the processes of one machine.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use towline_tests::{Shell, World};

pub(super) struct Clock {
    offset: File,
    /// A process that has these, and its children, read this clock.
    pub(super) variables: [(&'static str, String); 2],
}

impl Clock {
    pub(super) fn new(world: &World, name: &str) -> Self {
        let library = world.path("clock.so");
        if !Path::new(&library).exists() {
            let source = world.write("clock.c", include_str!("clock.c"));
            world.running("cc").run(["-shared", "-fPIC", "-o", &library, &source]).exits(0);
        }
        let file = world.write(&format!("clocks/{name}"), 0_i64.to_ne_bytes());
        let offset = File::options().write(true).open(&file).unwrap();
        Self { offset, variables: [("LD_PRELOAD", library), ("TEST_CLOCK", file)] }
    }

    pub(super) fn on(&self, shell: &Shell) -> Shell {
        self.variables.iter().fold(shell.clone(), |shell, (name, value)| shell.with(name, value))
    }

    pub(super) fn set(&self, seconds_ahead: i64) {
        self.offset.write_all_at(&seconds_ahead.to_ne_bytes(), 0).unwrap();
    }
}
