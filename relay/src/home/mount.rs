//! Refusing a home whose file system cannot be trusted to lock and sync.

use std::fs;
use std::path::{Component, Path, PathBuf, Prefix};
use std::process::Command;

use towline_proto::{Code, Error, Result};

/// Network file systems whose locks or syncs may stay on this computer, whatever their options.
const SHARES: [&str; 13] = [
    "afpfs",
    "afs",
    "cifs",
    "davfs",
    "fuse.gcsfuse",
    "fuse.rclone",
    "fuse.s3fs",
    "fuse.sshfs",
    "prl_fs",
    "smb3",
    "smbfs",
    "vboxsf",
    "webdav",
];
const LOCAL_LOCKS: [&str; 5] = ["nolock", "local_lock=all", "local_lock=flock", "nolocks", "locallocks"];

struct Mount<'a> {
    source: &'a str,
    point: PathBuf,
    kind: &'a str,
    options: &'a str,
}

impl<'a> Mount<'a> {
    /// A line of `/proc/self/mounts`.
    fn from_linux(line: &'a str) -> Option<Self> {
        let mut fields = line.split(' ');
        let (source, point, kind, options) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let point = point.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\134", "\\").into();
        Some(Self { source, point, kind, options })
    }

    /// A line of `mount` on macOS: `SOURCE on POINT (KIND, OPTIONS)`.
    fn from_macos(line: &'a str) -> Option<Self> {
        let (source, rest) = line.split_once(" on ")?;
        let (point, options) = rest.strip_suffix(')')?.rsplit_once(" (")?;
        Some(Self { source, point: point.into(), kind: options.split(',').next()?, options })
    }

    fn has(&self, option: &str) -> bool {
        self.options.split([',', ';']).any(|other| other.trim() == option)
    }

    fn fault(&self) -> Option<String> {
        let what = match self.kind {
            kind if kind == "drvfs" || self.source.starts_with("drvfs") || self.has("aname=drvfs") => {
                "a Windows drive".to_owned()
            }
            "nfs" | "nfs4" if LOCAL_LOCKS.iter().any(|option| self.has(option)) => {
                "NFS without the server's locks".to_owned()
            }
            // With `trans=fd` it is a sandbox's view of a local disk.
            kind if SHARES.contains(&kind) || (kind == "9p" && !self.has("trans=fd")) => {
                format!("a network file system ({kind})")
            }
            _ => return None,
        };
        Some(format!("{what} at {}", self.point.display()))
    }
}

/// Of mounts at one point, the last hides the others.
fn fault_among<'a>(mounts: impl Iterator<Item = Mount<'a>>, path: &Path) -> Option<String> {
    let around = mounts.filter(|mount| path.starts_with(&mount.point));
    around.max_by_key(|mount| mount.point.components().count())?.fault()
}

fn fault(path: &Path) -> Option<String> {
    // Resolving also turns a mapped drive's letter into its share.
    let path = path.ancestors().find_map(|folder| folder.canonicalize().ok())?;
    if let Some(Component::Prefix(prefix)) = path.components().next() {
        let is_share = matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..));
        return is_share.then(|| "a network share".to_owned());
    }
    if cfg!(target_os = "macos") {
        let table = Command::new("/sbin/mount").output().ok()?.stdout;
        return fault_among(String::from_utf8_lossy(&table).lines().filter_map(Mount::from_macos), &path);
    }
    let table = fs::read("/proc/self/mounts").ok()?;
    fault_among(String::from_utf8_lossy(&table).lines().filter_map(Mount::from_linux), &path)
}

/// `home` need not exist yet.
pub(super) fn require_trusted(home: &Path) -> Result<()> {
    let Some(fault) = fault(home) else { return Ok(()) };
    let message = format!(
        "{} cannot be a Towline home: it is on {fault}, where locks and syncs cannot be trusted",
        home.display()
    );
    Err(Error::new(Code::InvalidHome, message)
        .next("Name a folder on that machine's own disk: TOWLINE_HOME for a host, --remote-home for a relay"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINUX: &str = r"/dev/sdc / ext4 rw,relatime 0 0
C:\134 /mnt/c 9p rw,noatime,dirsync,aname=drvfs;path=C:\;uid=1000,trans=fd,rfd=5 0 0
D: /mnt/d drvfs rw,noatime 0 0
drvfsE0 /mnt/e virtiofs rw 0 0
/dev/sdd /mnt/c/disk ext4 rw 0 0
//nas/me /my\040share cifs rw,vers=3.1.1 0 0
nas:/home /home nfs4 rw,hard,local_lock=none 0 0
nas:/old /old nfs rw,nolock,local_lock=all 0 0
shared /vm 9p rw,trans=virtio 0 0
none /sandbox 9p rw,trans=fd 0 0
me@box: /hidden fuse.sshfs rw 0 0
tmpfs /hidden tmpfs rw 0 0";

    #[test]
    fn the_innermost_mount_decides() {
        let fault = |path: &str| fault_among(LINUX.lines().filter_map(Mount::from_linux), path.as_ref());
        for (path, expected) in [
            ("/mnt/c/Users/me", "a Windows drive at /mnt/c"),
            ("/mnt/d", "a Windows drive at /mnt/d"),
            ("/mnt/e/x", "a Windows drive at /mnt/e"),
            ("/my share/x", "a network file system (cifs) at /my share"),
            ("/old/me", "NFS without the server's locks at /old"),
            ("/vm/x", "a network file system (9p) at /vm"),
        ] {
            assert_eq!(fault(path).as_deref(), Some(expected));
        }
        for path in ["/root", "/mnt/code", "/mnt/c/disk/x", "/home/me", "/sandbox/x", "/hidden/x"] {
            assert_eq!(fault(path), None, "{path}");
        }
    }

    #[test]
    fn a_share_on_macos_is_found() {
        let table = "/dev/disk3s1 on / (apfs, local, journaled)\n\
                     //me@nas/me on /Volumes/My (old) files (smbfs, nodev, mounted by me)";
        let fault = |path: &str| fault_among(table.lines().filter_map(Mount::from_macos), path.as_ref());
        assert!(fault("/Volumes/My (old) files/x").unwrap().contains("smbfs"));
        assert_eq!(fault("/Users/me"), None);
    }

    #[test]
    fn no_fuzzed_line_before_a_share_hides_it() {
        towline_fuzz::cases(|case| {
            let table = case.text(&[LINUX, "/dev/disk3s1 on / (apfs, local)"])
                + "\n//nas/me /srv cifs rw 0 0\n//nas/me on /srv (smbfs, nodev)";
            for read in [Mount::from_linux, Mount::from_macos] {
                assert!(fault_among(table.lines().filter_map(read), "/srv".as_ref()).is_some());
            }
        });
    }
}
