//! The commands, as manual pages.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::args::whole_tree;
use crate::prelude::*;

/// Write a manual page for towline and for each command
#[derive(clap::Args, JsonSchema)]
#[command(after_help = "Example:\n  towline man ~/.local/share/man/man1")]
pub(crate) struct Man {
    /// Where to write them
    folder: PathBuf,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ManReply {
    folder: String,
}

impl Command for Man {
    type Reply = ManReply;

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let folder = self.folder.display().to_string();
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(whole_tree(&invocation.commands), &self.folder))
            .map_err(Error::io(format!("cannot write the manual into {folder}")))?;
        let line = format!("Wrote the manual into {folder}");
        invocation.console.print(&json!(ManReply { folder }), |page| page.line(&line))?;
        Ok(0)
    }
}
