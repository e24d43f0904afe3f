//! The hooks by which Claude's terminal view is heard and woken.

use serde_json::{Value, json};

/// Just under what Claude's timers can count.
const WAIT_SECONDS: u32 = 2_000_000;

/// Gives the flag that loads it. A plugin adds to the user's hooks, where a second `--settings` would replace the first.
pub(super) fn install(view: &crate::agents::adapter::View) -> Result<String, String> {
    let hook = shlex::try_join(view.hook().iter().map(String::as_str)).map_err(|why| why.to_string())?;
    view.write(".claude-plugin/plugin.json", json!({"name": "towline"}).to_string())?;
    view.write("hooks/hooks.json", hooks(&hook).to_string())?;
    Ok(format!("--plugin-dir={}", view.folder.plugin().display()))
}

fn hooks(hook: &str) -> Value {
    let run = |command: String, seconds| json!({"type": "command", "command": command, "timeout": seconds});
    let tell = run(format!("exec {hook}"), 10);
    // Claude shows its own prompt meanwhile, and the first answer counts.
    let ask = run(format!("exec {hook}"), WAIT_SECONDS);
    // It runs in the background, and starts a turn by exiting with status 2.
    let mut wait = run(format!("exec {hook} --wait"), WAIT_SECONDS);
    wait["asyncRewake"] = true.into();
    wait["rewakeMessage"] = "From Towline:".into();
    wait["rewakeSummary"] = "Towline mail".into();
    let hooks = |hooks: &[&Value]| json!([{"hooks": hooks}]);
    json!({"hooks": {
        "SessionStart": hooks(&[&wait]),
        // An interrupted turn has no Stop, so the next wait begins with the turn.
        "UserPromptSubmit": hooks(&[&tell, &wait]),
        "PreToolUse": [{"matcher": "Bash", "hooks": [&tell]}],
        "PermissionRequest": hooks(&[&ask]),
        "PostToolUse": hooks(&[&tell]),
        "PostToolUseFailure": hooks(&[&tell]),
        "Stop": hooks(&[&tell, &wait]),
        "StopFailure": hooks(&[&tell]),
    }})
}
