//! Outliving a login. With `KillUserProcesses`, systemd ends all that is in a login's scope at its logout.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use towline_proto::records::Check;

/// What there is to know about this process's login.
pub(crate) struct Logind {
    /// The text of `/proc/self/cgroup`.
    cgroup: String,
    busctl: PathBuf,
}

impl Logind {
    pub(crate) fn here() -> Self {
        Self {
            cgroup: std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
            busctl: "busctl".into(),
        }
    }

    fn ask(&self, words: &str) -> Option<String> {
        let mut command = Command::new(&self.busctl);
        command.arg("--timeout=3").args(words.split(' ')).stdin(Stdio::null()).stderr(Stdio::null());
        let output = command.output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn is_true(&self, object: &str, interface: &str, property: &str) -> bool {
        let words = format!(
            "get-property org.freedesktop.login1 /org/freedesktop/login1{object} org.freedesktop.login1.{interface} {property}"
        );
        self.ask(&words).is_some_and(|answer| answer == "b true")
    }

    fn ends_at_logout(&self) -> bool {
        let mut groups = self.cgroup.lines().filter_map(|line| Path::new(line).file_name()?.to_str());
        groups.any(|name| name.starts_with("session-") && name.ends_with(".scope"))
            && self.is_true("", "Manager", "KillUserProcesses")
    }

    /// Moves this process into a scope of the user's own manager. That outlives the last logout only if the user lingers.
    pub(crate) fn leave_login(&self) {
        if !self.ends_at_logout() || !self.is_true("/user/self", "User", "Linger") {
            return;
        }
        let pid = std::process::id();
        let words = format!(
            "--user call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
             StartTransientUnit ssa(sv)a(sa(sv)) towline-{pid}.scope fail 1 PIDs au 1 {pid} 0"
        );
        if self.ask(&words).is_none() {
            tracing::warn!("cannot leave the scope of this login");
        }
    }

    /// For `machine doctor`. None if a logout does no harm.
    pub(crate) fn check(&self) -> Option<Check> {
        self.ends_at_logout().then(|| Check {
            name: "logout".into(),
            ok: false,
            detail: "systemd ends Towline and its workers here when this login ends (KillUserProcesses)"
                .into(),
            remedy: Some(
                "Run `loginctl enable-linger` on this machine, and then start Towline there again".into(),
            ),
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const LOGIN: &str = "0::/user.slice/user-1000.slice/session-4.scope\n";
    const MANAGER: &str = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/towline-9.scope\n";

    /// Whether the process asks to be moved, and whether the doctor objects.
    fn outcome(cgroup: &str, kills: bool, lingers: bool) -> (bool, bool) {
        let folder = tempfile::tempdir().unwrap();
        let (busctl, moved) = (folder.path().join("busctl"), folder.path().join("moved"));
        let script = format!(
            "#!/bin/sh\ncase $* in *KillUserProcesses) echo b {kills};; *Linger) echo b {lingers};; \
             *StartTransientUnit*) : > {};; esac\n",
            moved.display()
        );
        // Written by a child, since a file that this process has had open may be busy in another's fork.
        let write = ["-c", r#"printf %s "$1" > "$0"; chmod +x "$0""#];
        assert!(Command::new("/bin/sh").args(write).arg(&busctl).arg(script).status().unwrap().success());
        let logind = Logind { cgroup: cgroup.into(), busctl };
        logind.leave_login();
        (moved.exists(), logind.check().is_some())
    }

    #[test]
    fn a_login_is_left_only_where_that_helps_and_is_named_while_it_is_a_danger() {
        assert_eq!(outcome(LOGIN, true, true), (true, true));
        assert_eq!(outcome(LOGIN, true, false), (false, true));
        assert_eq!(outcome(LOGIN, false, true), (false, false));
        assert_eq!(outcome(MANAGER, true, true), (false, false));
    }
}
