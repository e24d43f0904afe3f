use std::path::PathBuf;

use crate::World;

/// A file system of the test's own, unmounted when dropped. Needs root.
pub struct Mount(pub PathBuf);

impl World {
    /// Mounts on the world's folder `name`, given the words that `mount` takes before that.
    #[track_caller]
    pub fn mount(&self, name: &str, arguments: &str) -> Mount {
        let point = self.path(name);
        self.administer(&format!("mkdir -p {point} && mount {arguments} {point}"));
        Mount(point.into())
    }

    /// Runs a script that must succeed, with root's programs on its `PATH`.
    #[track_caller]
    pub fn administer(&self, script: &str) {
        self.with("PATH", "/usr/sbin:/sbin:/usr/bin:/bin").sh(script).exits(0);
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
