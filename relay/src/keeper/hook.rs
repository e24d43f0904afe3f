//! `towline relay hook FOLDER`: what an agent's hooks run. It talks to the launch's keeper alone, so
//! it does not matter whether a host or relay is up.

use std::io::{self, BufRead, BufReader, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use crate::os;
use crate::prelude::*;
use crate::process::{Folder, folder};

/// The status with which a hook that waited starts a turn.
const WAKE: u8 = 2;
/// A hook gets a tool's result before any cut, and Claude gives its model no more than this whole.
const LONGEST_RESULT: usize = 30_000;

/// Passes on the event on stdin, or with `wait` waits for mail. A failure must not hinder the agent.
pub(crate) fn hook(folder: &Path, wait: bool) -> ExitCode {
    let mut event: Value = serde_json::from_reader(io::stdin().lock()).unwrap_or_default();
    if let Some(result) = event.get_mut("tool_response").filter(|it| it.to_string().len() > LONGEST_RESULT) {
        *result = Value::Null;
    }
    let call = if wait { json!({"wait": true}) } else { json!({"event": event, "at": milliseconds()}) };
    let reply = exchange(&Folder(folder.to_owned()), &call).unwrap_or_default();
    if let Some(mail) = reply["wake"].as_str() {
        let _ = io::stderr().write_all(mail.as_bytes());
        return ExitCode::from(WAKE);
    }
    if let Some(output) = reply.get("print") {
        let _ = writeln!(io::stdout(), "{output}");
    }
    ExitCode::SUCCESS
}

fn exchange(folder: &Folder, call: &Value) -> io::Result<Value> {
    let mut keeper = os::connect(&folder.agent_socket())?;
    keeper.write_all(&folder::encode(call))?;
    let mut line = String::new();
    BufReader::new(keeper).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Since 1970.
pub(crate) fn milliseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
