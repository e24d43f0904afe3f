//! A terminal's screen and keys, and a chat's replies as they are written.

use serde_json::json;
use towline_tests::{Fields, World, wait_until};

use super::{Engine, world_with_agent};

pub(super) const SCREEN: &str = "iframe.screen | .xterm-rows";

fn a_remote_terminal_has_colour_history_keys_and_ctrl_c(engine: Engine) {
    let world = World::new();
    world.add_machine("box");
    let script = world.script(
        "keys",
        r"seq 100; printf '\033[38;2;255;0;0mRed\033[m\n'
        trap 'echo Interrupted $((count += 1))' INT
        while :; do head -n 1 | od -An -c; done",
    );
    let handle = world
        .ok(["terminal", "create", "--on", "box", "--command", &format!("exec {script}")])
        .text("terminal.handle");
    wait_until("its output", || world.plain(["terminal", "read", "--terminal", &handle]).contains("Red"));
    let mut browser = engine.signed_in(&world);
    browser.go(&format!("session/{handle}"));
    browser.sees(SCREEN, "Red");
    assert_eq!(
        browser.step(json!(["style", format!("{SCREEN} span:text-is('Red')"), "color"])),
        "rgb(255, 0, 0)"
    );

    browser.step(json!(["focus", "iframe.screen | textarea"]));
    (0..3).for_each(|_| browser.press("Shift+PageUp"));
    browser.sees(&format!("{SCREEN} span:text-is('2')"), "");
    browser.step(json!(["type", "ab1"]));
    ["Tab", "ArrowUp", "Enter"].into_iter().for_each(|key| browser.press(key));
    browser.sees(SCREEN, r"a b 1 \t 033 [ A \n");
    browser.press("Control+c");
    browser.sees(SCREEN, "Interrupted 1");
    browser.press("Control+]");
    browser.sees("main:focus", "");
    browser.click("button:text-is('Ctrl-C')");
    browser.sees(SCREEN, "Interrupted 2");
}

fn a_reply_shows_as_it_is_written_and_before_the_prompt_that_follows_it(engine: Engine) {
    let world = world_with_agent();
    world.add_machine("box");
    world.write(
        "box/turn",
        "say 'I will **look** '; awaits go; say 'and then delete.'; prompt 'rm -r build'; say Done",
    );
    let run = world.new_run();
    let dispatch = world.ok("worker-start --spec Tidy --agent bot --on box --cwd .").text("dispatchId");
    let mut browser = engine.signed_in(&world);
    browser.go(&format!("worker/{dispatch}"));
    browser.sees(".unfinished strong", "look");

    world.write("box/go", "");
    browser.sees(".assistant:not(.unfinished)", "I will look and then delete.");
    browser.sees(".console .need", "rm -r build");
    browser.loses(".unfinished");
    let edge =
        |selector, side| format!("document.querySelector('{selector}').getBoundingClientRect().{side}");
    assert_eq!(
        browser.evaluate(&format!("{} <= {}", edge(".assistant", "bottom"), edge(".need", "top"))),
        true
    );

    browser.go(&format!("run/{run}"));
    browser.sees("main:has(.graph) .need", "rm -r build");
    browser.click("button:text-is('Allow')");
    let said = crate::agents::shows(&world, &world.ok("chat list").text("chats.0.address"), "Done");
    assert!(said.ends_with("and then delete.\nApproved execute\nDone"), "{said}");
}

in_each_browser! {
    a_remote_terminal_has_colour_history_keys_and_ctrl_c,
    a_reply_shows_as_it_is_written_and_before_the_prompt_that_follows_it,
}
