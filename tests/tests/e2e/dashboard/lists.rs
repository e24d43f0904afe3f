//! Counts, long lists and search.

use towline_tests::{Fields, World};

use super::Engine;

fn counts_are_true_and_every_row_can_be_reached(engine: Engine) {
    let world = World::new();
    world.ok("run-create --objective 'The oldest'");
    world.ok(["run-close", "--outcome", &"A long outcome. ".repeat(60)]);
    (0..55).for_each(|_| drop(world.new_run()));
    let run = world.new_run();
    for number in 0..105 {
        world.ok(format!("actor add w{number}"));
        let task = world.ok(format!("task-create --spec Job-{number}-")).text("task.id");
        world.ok(format!("dispatch --task {task} --to w{number}"));
    }
    let mut browser = engine.signed_in(&world);
    browser.sees(".machine", "105");
    browser.sees("[aria-label='At work']", "50 of 105");
    browser.sees("[aria-label='Open runs']", "the newest 10");

    for (view, list, count) in [
        ("workers".to_owned(), "[aria-label='Newest first']", "105 workers"),
        (format!("run/{run}"), "[aria-label=Workers]", "105 workers"),
        ("tasks".to_owned(), "[aria-label='Open tasks']", "105 tasks"),
    ] {
        browser.go(&view);
        browser.sees(list, count);
        browser.click(&format!("{list} .further:has-text('50 of 105')"));
        browser.loses(&format!("{list} .further"));
        assert_eq!(browser.count(&format!("{list} tbody tr")), 105, "{view}");
    }

    browser.fill(".search", "JOB-7-");
    browser.sees("[aria-label='Tasks that match']", "Job-7-");
    assert_eq!(browser.count("tbody tr"), 1);
    browser.fill(".search", "oldest");
    browser.sees("[aria-label='Runs that match']", "The oldest");

    browser.go("runs");
    browser.click(".further");
    browser.sees("tbody tr", "A long outcome");
    let shape = "[...document.querySelectorAll('.rows, tbody tr')].every((it) =>
        it.scrollWidth <= it.clientWidth && (it.matches('.rows') || it.offsetHeight < 80))";
    assert_eq!((browser.count("tbody tr"), browser.evaluate(shape)), (57, true.into()));
}

in_each_browser!(counts_are_true_and_every_row_can_be_reached);
