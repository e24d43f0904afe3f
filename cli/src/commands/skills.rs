//! The guide for agents, and its copies where they look for skills.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use schemars::JsonSchema;
use serde::Serialize;

use super::homes::own_user_home;
use crate::prelude::*;

const GUIDE: &str = include_str!("skills/orchestration.md");
/// Marks a copy as ours. Released copies carry it, so it never changes.
const MARK: &str = "<!-- Towline replaces or removes this file for as long as it has this line. -->";

#[derive(Clone, Copy, clap::ValueEnum, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Skill {
    Orchestration,
}

/// Print the guide for coordinators and workers
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline skills get orchestration")]
pub(crate) struct SkillsGet {
    /// The guide
    name: Skill,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct SkillReply {
    name: Skill,
    markdown: &'static str,
}

impl Command for SkillsGet {
    type Reply = SkillReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let reply = SkillReply { name: self.name, markdown: GUIDE };
        invocation.console.print(&json!(reply), |page| GUIDE.lines().for_each(|line| page.verbatim(line)))?;
        Ok(0)
    }
}

/// Put the guide where Claude Code and Codex look for skills
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline skills install")]
pub(crate) struct SkillsInstall {}

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct SkillsInstallReply {
    installed: Vec<String>,
    /// Files that are not Towline's, and were left as they are.
    kept: Vec<String>,
}

impl Command for SkillsInstall {
    type Reply = SkillsInstallReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let mut reply = SkillsInstallReply::default();
        for file in places(&own_user_home(invocation)?) {
            let shown = file.display().to_string();
            if file.symlink_metadata().is_ok() && !is_ours(&file) {
                reply.kept.push(shown);
                continue;
            }
            write(&file).map_err(|cause| {
                let mut error = Error::io(format!("cannot write {shown}"))(cause);
                error.data.effects_applied = Some(!reply.installed.is_empty());
                error
            })?;
            reply.installed.push(shown);
        }
        invocation.console.print(&json!(reply), |page| {
            reply.installed.iter().for_each(|file| page.line(format!("Installed {file}")));
            reply.kept.iter().for_each(|file| page.line(format!("Left {file} alone: it is not Towline's")));
        })?;
        Ok(0)
    }
}

/// Claude Code's, and Codex's.
fn places(user: &Path) -> [PathBuf; 2] {
    let claude = env::var_os("CLAUDE_CONFIG_DIR").filter(|folder| !folder.is_empty());
    [claude.map_or_else(|| user.join(".claude"), PathBuf::from), user.join(".agents")]
        .map(|folder| folder.join("skills/towline-orchestration/SKILL.md"))
}

fn is_ours(file: &Path) -> bool {
    file.symlink_metadata().is_ok_and(|facts| facts.is_file())
        && fs::read_to_string(file).is_ok_and(|text| text.lines().any(|line| line == MARK))
}

/// Whole or not at all, since a part would lack the mark.
fn write(file: &Path) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    write!(draft, "{GUIDE}\n{MARK}\n")?;
    draft.persist(file)?;
    Ok(())
}

/// Gives the files that it removed.
pub(crate) fn uninstall(user: &Path) -> Result<Vec<String>> {
    let remove = |file: PathBuf| {
        fs::remove_file(&file).map_err(Error::io(format!("cannot remove {}", file.display())))?;
        // It stays if the user has put anything else there.
        let _ = fs::remove_dir(file.parent().unwrap_or(&file));
        Ok(file.display().to_string())
    };
    places(user).into_iter().filter(|file| is_ours(file)).map(remove).collect()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::args::{Parsed, parse};

    #[test]
    fn every_command_in_the_guide_parses() {
        let commands: Vec<_> = GUIDE.lines().filter_map(|line| line.strip_prefix("towline ")).collect();
        assert!(commands.len() > 10);
        for command in commands {
            let words: Vec<_> = shlex::split(command.split(" <<").next().unwrap())
                .unwrap()
                .into_iter()
                .map(OsString::from)
                .collect();
            let parsed = parse(crate::registry::all(), &words);
            assert!(matches!(parsed, Ok(Parsed::Run(..))), "{command}: {:?}", parsed.err());
        }
    }
}
