//! The package caches that a build must be able to fill. None has a tool's settings or its programs.

use crate::environments::Variables;
use crate::prelude::*;

/// A tool, the variable that moves its folder, where that folder is from the user's home, and the
/// caches in it.
const CACHES: [(&str, &str, &str, &[&str]); 14] = [
    ("sh", "XDG_CACHE_HOME", ".cache", &[""]),
    ("sw_vers", "", "Library/Caches", &[""]),
    ("cargo", "CARGO_HOME", ".cargo", &["registry", "git"]),
    ("npm", "npm_config_cache", ".npm", &[""]),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", &["store"]),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", &[""]),
    ("bun", "BUN_INSTALL", ".bun", &["install/cache"]),
    ("go", "GOPATH", "go", &["pkg"]),
    ("go", "GOCACHE", ".cache", &[""]),
    ("uv", "UV_CACHE_DIR", ".cache", &[""]),
    ("pip", "PIP_CACHE_DIR", ".cache", &[""]),
    ("mvn", "", ".m2", &["repository", "wrapper"]),
    ("gradle", "GRADLE_USER_HOME", ".gradle", &["caches", "wrapper", "daemon", "native", ".tmp"]),
    ("dotnet", "NUGET_PACKAGES", ".nuget/packages", &[""]),
];
/// Cargo keeps its locks beside its settings.
const CARGO_LOCKS: [&str; 2] = [".package-cache", ".package-cache-mutate"];

/// A sandbox allows only what exists, so this makes the caches of each tool that is installed.
pub(super) fn of(user_home: &Path, variables: &Variables) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for (tool, variable, usual, caches) in CACHES {
        let moved = variables.get(OsStr::new(variable)).map(PathBuf::from).filter(|it| it.is_absolute());
        let folder = moved.unwrap_or_else(|| user_home.join(usual));
        let is_used =
            folder.is_dir() || which::which_in(tool, variables.get(OsStr::new("PATH")), "/").is_ok();
        for cache in caches.iter().map(|cache| folder.join(cache)).filter(|_| is_used) {
            all.extend(std::fs::create_dir_all(&cache).map(|()| cache));
        }
        if tool == "cargo" {
            all.extend(CARGO_LOCKS.map(|lock| folder.join(lock)));
        }
    }
    all
}
