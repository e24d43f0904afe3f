//! A real PostgreSQL from Debian's package, on a loopback port, with an account and a database as an operator would
//! make them.
#![cfg(unix)]

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

pub const DATABASE_PASSWORD: &str = "swordfish-4711";
/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    server: Option<Child>,
    folder: tempfile::TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::under("/tmp")
    }

    /// With its files in another folder than `/tmp`.
    pub fn under(parent: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("towline-postgres").tempdir_in(parent).unwrap();
        give_away(folder.path());
        let mut this = Self { port: 0, server: None, folder };
        this.run(
            "initdb",
            &["--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256", "-U", "postgres", "data"],
        );
        // Another test may take the port in between.
        for _ in 0..10 {
            this.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if this.try_to_serve() {
                break;
            }
        }
        this.as_user("postgres", &format!("CREATE ROLE towline LOGIN PASSWORD '{DATABASE_PASSWORD}'"));
        this.as_user("postgres", "CREATE DATABASE towline OWNER towline");
        this
    }

    pub fn url(&self) -> String {
        self.url_at(self.port)
    }

    /// For a proxy in front of it.
    pub fn url_at(&self, port: u16) -> String {
        format!("postgres://towline:{DATABASE_PASSWORD}@127.0.0.1:{port}/towline")
    }

    /// Runs statements as Towline's account, and gives what they print.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.as_user("towline", statements)
    }

    #[track_caller]
    fn as_user(&self, user: &str, statements: &str) -> String {
        let (socket, port) = (self.folder.path().to_str().unwrap(), self.port.to_string());
        self.run("psql", &["-XAtq", "-h", socket, "-p", &port, "-U", user, "-c", statements])
    }

    /// Ends it with no checkpoint, as a crash does.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            _ = server.wait();
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        assert!(self.try_to_serve(), "{}", self.log());
    }

    /// Copies its files, as a replica that then falls behind. It is restarted for that.
    pub fn keep_copy(&mut self) {
        self.crash();
        self.run("/bin/cp", &["-a", "data", "copy"]);
        self.restart();
    }

    /// Serves that copy in its place.
    pub fn fall_back(&mut self) {
        self.crash();
        let [data, copy] = ["data", "copy"].map(|name| self.folder.path().join(name));
        fs::remove_dir_all(&data).and_then(|()| fs::rename(copy, data)).unwrap();
        self.restart();
    }

    /// Restarts it with TLS. Both are PEM.
    pub fn secure(&mut self, certificate: &str, key: &str) {
        for (name, text) in
            [("server.crt", certificate), ("server.key", key), ("postgresql.auto.conf", "ssl = on\n")]
        {
            let file = self.folder.path().join("data").join(name);
            fs::write(&file, text)
                .and_then(|()| fs::set_permissions(&file, fs::Permissions::from_mode(0o600)))
                .unwrap();
            give_away(&file);
        }
        self.restart();
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn try_to_serve(&mut self) -> bool {
        let (socket, port) = (self.folder.path().to_str().unwrap(), self.port.to_string());
        let mut server =
            self.command("postgres", &["-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", socket]);
        let mut server =
            server.stderr(File::create(self.folder.path().join("log")).unwrap()).spawn().unwrap();
        let since = Instant::now();
        while !self.log().contains("ready to accept connections") && since.elapsed() < Duration::from_secs(60)
        {
            if server.try_wait().unwrap().is_some() {
                return false;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        self.server = Some(server);
        true
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(programs().join(program));
        command.args(arguments).env_clear().current_dir(self.folder.path()).stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program, arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{program}: {}{}",
            String::from_utf8_lossy(&output.stderr),
            self.log()
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Debian keeps them off the PATH, in a folder for each version.
fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders =
        versions.map(|version| version.path().join("bin")).filter(|folder| folder.join("initdb").exists());
    folders.max().expect("PostgreSQL's server, which tests/run installs")
}
