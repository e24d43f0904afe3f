//! The dashboard against a real host and relay: in headless Chromium, and as bare HTTP.

mod access;
mod browser;
mod steering;
mod viewing;
mod visuals;

pub(crate) use browser::Browser;
use towline_tests::{Fields, Shell};

/// Starts a chat that answers each turn with the same words. Gives its address and scratch folder.
fn parrot(shell: &Shell, flags: &str) -> (String, std::path::PathBuf) {
    let script = r#"echo "$TOWLINE_CHAT_SCRATCH_DIR"; exec cat"#;
    let chat = shell.ok(format!("chat start {flags} -- sh -c '{script}'")).text("chat.address");
    let folder = crate::agents::shows(shell, &chat, "chat-scratch");
    (chat, folder.trim().into())
}
