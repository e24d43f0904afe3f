//! The dashboard against a real host and relay: in headless Chromium and Firefox, and as bare HTTP.

/// Makes two tests of each function, one for each browser.
#[macro_export]
macro_rules! in_each_browser {
    (@ $module:ident $engine:ident $($test:ident)*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs the browser and tests/install-browser"]
            fn $test() {
                super::$test($crate::dashboard::Engine::$engine);
            }
        )*}
    };
    ($($test:ident),* $(,)?) => {
        $crate::in_each_browser!(@ chromium Chromium $($test)*);
        $crate::in_each_browser!(@ firefox Firefox $($test)*);
    };
}

mod access;
mod browser;
mod consoles;
mod lists;
mod outages;
mod steering;
mod tasks;
mod viewing;
mod visit;
mod visuals;

pub(crate) use browser::{Browser, Engine};
use towline_tests::{Fields, Shell, World};
pub(crate) use visit::Visit;

/// Starts a chat that answers each turn with the same words. Gives its address and scratch folder.
fn parrot(shell: &Shell, flags: &str) -> (String, std::path::PathBuf) {
    let script = r#"echo "$TOWLINE_CHAT_SCRATCH_DIR"; exec cat"#;
    let chat = shell.ok(format!("chat start {flags} -- sh -c '{script}'")).text("chat.address");
    let folder = crate::agents::shows(shell, &chat, "chat-scratch");
    (chat, folder.trim().into())
}

/// An agent that speaks ACP. It answers each turn by running `~/turn`, which may use these functions.
const ACP: &str = r#"send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
say() { send '"method":"session/update","params":{"update":{"sessionUpdate":"agent_message_chunk","content":{"text":"'"$1"'"}}}'; }
prompt() { send '"id":1,"method":"session/request_permission","params":{"toolCall":{"kind":"execute","title":"'"$1"'"},"options":[]}'; read -r _; }
awaits() { until test -e ~/$1; do sleep 0.05; done; }
tl() { towline "$@" </dev/null >&2; }
while read -r line; do
    case $line in
    *'"initialize"'*) send '"id":"initialize","result":{"protocolVersion":1,"agentCapabilities":{"loadSession":true}}' ;;
    *'"session/new"'*) send '"id":"session/new","result":{"sessionId":"s"}' ;;
    *'"session/load"'*) send '"id":"session/load","result":{}' ;;
    *'"session/prompt"'*)
        printf '%s\n' "$line" >>~/turns
        . ~/turn
        send '"id":"session/prompt","result":{"stopReason":"end_turn","usage":{"totalTokens":1300,"inputTokens":1200,"outputTokens":100}}' ;;
    esac
done"#;

/// Its host has that agent, as `bot`.
fn world_with_agent() -> World {
    let world = World::new();
    world.ok("host start");
    let config = format!("[agents.bot]\nprotocol = 'acp'\ncommand = ['{}']\n", world.script("bot", ACP));
    world.write("host/towline/config.toml", config);
    world
}
