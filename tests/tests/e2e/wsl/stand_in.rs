//! A world whose host finds a stand-in `wsl.exe` on its PATH, with the distros Debian and Ubuntu.

use std::ops::Deref;

use towline_tests::processes::{self, Signal};
use towline_tests::{Shell, World, wait_until};

pub(crate) struct Windows {
    world: World,
    /// The person's own shell in Ubuntu.
    pub(crate) ubuntu: Shell,
}

fn listed(shell: &Shell) -> String {
    let own = shell.without("TOWLINE_ACTOR").env.into_iter();
    own.map(|(name, value)| format!("{name}={value}\n")).collect()
}

impl Windows {
    pub(crate) fn new() -> Self {
        let world = World::new();
        let script = include_str!("wsl.sh").replace("@STATE@", &world.path("wsl"));
        world.script("bin/wsl.exe", &script);
        world.write("wsl/windows", listed(&world));
        let [_, ubuntu] = ["Debian", "Ubuntu"].map(|distro| {
            let user = world.elsewhere(&format!("in-{distro}"));
            let home = user.user_home();
            world.script(&format!("in-{distro}/bin/towline.exe"), &script);
            let path = format!("{}/bin:{}", home.display(), user.env["PATH"]);
            let user = user.without("TOWLINE_HOME").with("WSL_DISTRO_NAME", distro).with("PATH", path);
            world.write(&format!("wsl/distros/{distro}"), listed(&user));
            user.running(home.join(".local/bin/towline"))
        });
        Self { world, ubuntu }
    }

    /// With Ubuntu online as `ubuntu`.
    pub(crate) fn linked() -> Self {
        let windows = Self::new();
        windows.ok("machine add ubuntu --wsl Ubuntu");
        windows
    }

    /// Runs Ubuntu's `towline` from a Windows shell, through `wsl.exe`.
    pub(crate) fn call_in_ubuntu(&self, from: &Shell, line: &str) -> towline_tests::Output {
        let towline = self.ubuntu.program.display();
        from.running(self.path("bin/wsl.exe")).run(format!("-d Ubuntu --exec {towline} --json {line}"))
    }

    /// Runs `towline.exe` from a shell in Ubuntu.
    pub(crate) fn call_on_windows(&self, from: &Shell, line: &str) -> towline_tests::Output {
        from.running(self.path("in-Ubuntu/bin/towline.exe")).json(line)
    }

    /// How many `wsl.exe` are attached to Ubuntu.
    pub(crate) fn attached(&self) -> usize {
        processes::mentioning(&format!("{} --distribution Ubuntu ", self.path("bin/wsl.exe"))).len()
    }

    /// WSL's idle timer runs out. Gives whether Ubuntu was stopped.
    pub(crate) fn idle(&self) -> bool {
        let is_idle = self.attached() == 0;
        if is_idle {
            self.shut_down();
        }
        is_idle
    }

    /// As `wsl --shutdown`: every process in Ubuntu ends, and none sees another go.
    pub(crate) fn shut_down(&self) {
        let inside = processes::mentioning(&self.path("in-Ubuntu/"));
        for signal in [Signal::STOP, Signal::KILL] {
            inside.iter().for_each(|pid| processes::signal(*pid, signal));
        }
        wait_until("Ubuntu to stop", || !inside.iter().any(|pid| processes::is_running(*pid)));
    }
}

impl Deref for Windows {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}
