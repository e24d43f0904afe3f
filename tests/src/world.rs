use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::{Shell, processes};

/// Where a cleared environment finds the system's programs.
pub(crate) const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The `towline` that cargo built for this test run.
pub fn binary() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_towline").expect("run this test through cargo").into()
}

/// A throwaway folder that holds the host's machine, and is a [`Shell`] there as `lead@host`.
///
/// The host starts on first use. Dropping the world, after a panic too, ends every process that
/// names its folder in its command line or environment.
pub struct World {
    root: PathBuf,
    pub(crate) shell: Shell,
}

impl World {
    pub fn new() -> Self {
        // Not the system's temporary folder, which on macOS is too long for a socket's path.
        Self::under("/tmp")
    }

    /// A world in another folder than `/tmp`.
    pub fn under(parent: &str) -> Self {
        let root = tempfile::Builder::new().prefix("towline").tempdir_in(parent).expect("a temporary folder");
        let root = root.keep().canonicalize().unwrap();
        for folder in ["bin", "scratch"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        symlink(binary(), root.join("bin/towline")).unwrap();
        let shell = shell_on(&root, "host").with("PATH", format!("{}/bin:{SYSTEM_PATH}", root.display()));
        Self { root, shell }
    }

    /// A world whose host and relays run the binary `released` until [`World::upgrade`].
    pub fn until_upgraded(released: impl AsRef<Path>) -> Self {
        let mut world = Self::new();
        world.shell.program = world.root.join("bin/towline");
        world.install(released.as_ref());
        world
    }

    /// Upgrades as a user does, while workers run on.
    pub fn upgrade(&self) {
        self.install(&binary());
        self.ok("host stop");
    }

    fn install(&self, binary: &Path) {
        fs::remove_file(&self.shell.program).and_then(|()| symlink(binary, &self.shell.program)).unwrap();
        self.script("relay-binary", &format!("exec '{}' \"$@\"", binary.display()));
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A path in the world, as text to put in a command.
    pub fn path(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }

    /// Writes a file, with its folders, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, contents)).unwrap();
        self.path(name)
    }

    /// Writes an executable `sh` script and gives its path.
    pub fn script(&self, name: &str, body: &str) -> String {
        let (source, path) = (self.write("scratch/script", format!("#!/bin/sh\n{body}\n")), self.path(name));
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        // Copied by a child: a file that this process wrote may still be open in another thread's
        // fork, and running it would then fail as "text file busy".
        self.running("cp").run([&source, &path]).exits(0);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// A user's home on another machine, with nothing installed. `TOWLINE_HOME` is `~/towline`.
    pub fn elsewhere(&self, name: &str) -> Shell {
        shell_on(&self.root, name)
    }
}

fn shell_on(root: &Path, machine: &str) -> Shell {
    let (home, scratch) = (root.join(machine), root.join("scratch"));
    fs::create_dir_all(&home).unwrap();
    let fixed = [
        ("PATH", SYSTEM_PATH),
        ("USER", "tester"),
        ("LOGNAME", "tester"),
        ("SHELL", "/bin/sh"),
        ("TERM", "xterm"),
        ("COLUMNS", "100"),
        ("TOWLINE_ACTOR", "lead"),
    ];
    let env = fixed.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    Shell { program: binary(), env, cwd: home.clone(), scratch: scratch.clone(), stdin: Vec::new() }
        .with("HOME", &home)
        .with("TMPDIR", scratch)
        .with("TOWLINE_HOME", home.join("towline"))
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for World {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for World {
    fn drop(&mut self) {
        processes::end_all_under(&self.root);
        if std::thread::panicking() && std::env::var_os("TOWLINE_TEST_KEEP").is_some() {
            eprintln!("kept {}", self.root.display());
        } else {
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}
