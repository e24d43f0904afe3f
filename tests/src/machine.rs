use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use crate::processes::{self, Signal};
use crate::world::SYSTEM_PATH;
use crate::{Fields, Shell, Words, World, binary, wait_until};

/// A machine behind a command link, and a [`Shell`] there as `lead@NAME`.
pub struct Machine {
    pub name: String,
    shell: Shell,
    host: Shell,
    link: PathBuf,
}

impl World {
    /// The flags that install a script in place of the binary, which is large. The relay then links that in.
    pub(crate) fn without_upload(&self) -> Vec<String> {
        let script = self.path("relay-binary");
        if !fs::exists(&script).unwrap() {
            self.script(
                "relay-binary",
                &format!("exec {} \"$@\"", shlex::try_quote(binary().to_str().unwrap()).unwrap()),
            );
        }
        vec!["--relay-binary".into(), script]
    }

    /// Adds a confined machine, and returns once it is online.
    #[track_caller]
    pub fn add_machine(&self, name: &str) -> Machine {
        self.add_machine_with(name, "")
    }

    /// As [`World::add_machine`], with more flags for `machine add`.
    #[track_caller]
    pub fn add_machine_with(&self, name: &str, flags: impl Words) -> Machine {
        self.add_machine_through(name, [self.without_upload(), flags.words()].concat(), "")
    }

    /// As [`World::add_machine`], with the host's own binary uploaded.
    #[track_caller]
    pub fn add_machine_uploading(&self, name: &str) -> Machine {
        self.add_machine_through(name, "", "")
    }

    /// `wrapper` is a command that is given the rest of the link's command to run.
    #[track_caller]
    pub(crate) fn add_machine_through(&self, name: &str, flags: impl Words, wrapper: impl Words) -> Machine {
        let there = self.elsewhere(name);
        let script = self.write(&format!("links/{name}/link.sh"), include_str!("link.sh"));
        let link = self.path(&format!("links/{name}"));
        let mut words = ["machine", "add", name, "--remote-home", &there.env["TOWLINE_HOME"]].words();
        words.extend(flags.words());
        words.extend([["--", "sh", &script, &link].words(), wrapper.words(), "env -i".words()].concat());
        let login = there.without("TOWLINE_HOME").without("TOWLINE_ACTOR");
        words.extend(login.env.iter().map(|(name, value)| format!("{name}={value}")));
        self.ok(words);

        let bin = there.home().join("bin");
        let shell =
            there.running(bin.join("towline")).with("PATH", format!("{}:{SYSTEM_PATH}", bin.display()));
        Machine { name: name.to_owned(), shell, host: Shell::clone(self), link: link.into() }
    }
}

impl Machine {
    /// The link's state as the host lists it.
    #[track_caller]
    pub fn state(&self) -> String {
        let listing = self.host.ok("machine list");
        let machine = listing.list("machines").iter().find(|machine| machine["name"] == *self.name);
        machine.unwrap_or_else(|| panic!("{} is not in {listing:#}", self.name)).text("state")
    }

    /// Breaks the link and keeps it broken, returning once both ends know. Starts the host if it is down.
    #[track_caller]
    pub fn cut(&self) {
        fs::write(self.link.join("cut"), "").unwrap();
        wait_until("the link to go down", || {
            self.signal_pumps(Signal::KILL);
            self.state() != "online" && self.ok("status")["runtime"]["reachable"] != true
        });
    }

    /// Breaks the link, and lets a new one connect at once.
    pub fn reset(&self) {
        self.signal_pumps(Signal::KILL);
    }

    /// Makes the link half-open: nothing passes, neither end is told, and no new one connects.
    pub fn freeze(&self) {
        fs::write(self.link.join("cut"), "").unwrap();
        self.signal_pumps(Signal::STOP);
    }

    /// Lets a new link connect, and returns once the host has made one unaided. What a frozen link
    /// held is lost.
    #[track_caller]
    pub fn restore(&self) {
        self.cut();
        fs::remove_file(self.link.join("cut")).unwrap();
        self.wait_online();
    }

    #[track_caller]
    pub fn wait_online(&self) {
        wait_until("the link to come up", || {
            self.state() == "online" && self.ok("status")["runtime"]["reachable"] == true
        });
    }

    fn signal_pumps(&self, signal: Signal) {
        for pid in processes::mentioning(&format!("TEST_PUMP={} ", self.link.display())) {
            processes::signal(pid, signal);
        }
    }
}

impl Deref for Machine {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}
