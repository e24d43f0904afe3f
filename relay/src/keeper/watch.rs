//! What no hook or message tells, and so has to be looked for.

use std::fs;
use std::thread::sleep;

use super::hook::milliseconds;
use super::state::{Held, Keeper, View};
use crate::agents::claude::transcripts::Transcripts;
use crate::agents::driver::{Prompt, Signal};
use crate::agents::hooks::DIALOG;
use crate::agents::turns::Phase;
use crate::prelude::*;

const PAUSE: Duration = Duration::from_millis(500);
/// An agent that shows something for this long, and has not begun its brief, waits for a person.
const STUCK: Duration = Duration::from_secs(5);
/// A turn's last hook, which may hold an error, gets this head start on Claude's status.
const HOOKS_FIRST_MS: u64 = 1000;

pub(crate) fn watch(keeper: &Keeper, prompted: bool) {
    if prompted {
        watch_start(keeper);
    }
    let busy = |held: &Held| held.agent.as_ref().filter(|agent| agent.is_busy())?.status.clone();
    let rests = |held: &mut Held| busy(held).is_none() && !held.agent.as_ref().is_some_and(|it| it.may_write);
    loop {
        let wanted = busy(&keeper.wait_while(Duration::from_secs(3600), rests));
        if let Some(status) = wanted.and_then(|(folder, conversation)| status(&folder, &conversation)) {
            keeper.with_agent(|agent| agent.turns.hear(&json!({"status": status}).to_string()));
        }
        keeper.with_agent(|agent| agent.may_write = false);
        sleep(PAUSE);
        keeper.with_agent(|agent| agent.count(Transcripts::look_again));
    }
}

/// Dialogs such as "trust this folder?" come before any hook. Only the user may answer them.
fn watch_start(keeper: &Keeper) {
    let key = json!("start");
    let is_away = |held: &mut Held| held.agent.as_ref().is_some_and(|agent| agent.turns.phase == Phase::Away);
    let mut asked = false;
    loop {
        let mut held = keeper.wait_while(if asked { STUCK * 100 } else { PAUSE }, is_away);
        let (true, View::Terminal(screen)) = (is_away(&mut held), &held.view) else { break };
        let (shown, is_quiet) = (screen.text(), held.active.elapsed() >= STUCK);
        drop(held);
        if !asked && is_quiet && !shown.trim().is_empty() {
            asked = true;
            let dialog = Prompt::at_terminal(key.clone(), DIALOG, shown.trim().to_owned());
            keeper.with_agent(|agent| agent.turns.take(vec![Signal::Asks(Box::new(dialog))]));
        }
    }
    keeper.with_agent(|agent| agent.turns.take(vec![Signal::Withdraws(key)]));
}

/// Claude keeps a file for each of its processes. Its form is not promised, so none is no error.
fn status(folder: &Path, conversation: &Value) -> Option<Value> {
    let files = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    let files = files.filter(|path| path.extension().is_some_and(|end| end == "json") && path.is_file());
    let statuses = files.filter_map(|path| serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok());
    let changed = |status: &Value| status["statusUpdatedAt"].as_u64();
    let latest = statuses.filter(|status| status["sessionId"] == *conversation).max_by_key(changed)?;
    (changed(&latest)?.saturating_add(HOOKS_FIRST_MS) <= milliseconds()).then_some(latest)
}
