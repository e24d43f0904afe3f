//! A target that is a program on the host's machine. No shell reads its arguments, and no alert's text is among them.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use towline_proto::alerts::Notification;

pub(super) async fn run(words: &[String], notification: &Notification) -> Result<(), String> {
    let (program, arguments) = words.split_first().ok_or("its command is empty")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    command.env("TOWLINE_ALERT_TITLE", &notification.title).env("TOWLINE_ALERT_TEXT", &notification.text);
    towline_relay::limit_files_as_usual(command.as_std_mut());
    let mut child = command.spawn().map_err(|cause| format!("cannot run {program}: {cause}"))?;
    // It need not read its input.
    let _ = child
        .stdin
        .take()
        .expect("it is piped")
        .write_all(format!("{}\n", serde_json::json!(notification)).as_bytes())
        .await;
    match child.wait().await.map_err(|cause| cause.to_string())? {
        status if status.success() => Ok(()),
        status => Err(format!("{program} ended with {status}")),
    }
}
