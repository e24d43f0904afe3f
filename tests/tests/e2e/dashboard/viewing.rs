//! What the page shows, and that it keeps up.

use serde_json::json;
use towline_relay::variables::SESSION;
use towline_tests::{Fields, World, processes};

use super::{Browser, Engine, parrot};

fn the_page_follows_the_fleet_through_an_outage_and_a_crash(engine: Engine) {
    let world = World::new();
    let mut browser = engine.signed_in(&world);
    browser.sees("main", "No open runs");
    browser.evaluate("window.isFirstLoad = true");

    let machine = world.add_machine("box");
    browser.sees(".machine[aria-label=box]", "online");
    browser.sees(".machine[aria-label=box]", " ms");
    let worker = world.worker("--spec Lexer --on box");
    world.ok(["task-create", "--spec", "Parser", "--deps", &worker.task]);
    browser.sees(".node.busy", "Lexer");
    browser.sees(".node.idle", "Parser");
    browser.sees("tbody tr:has-text('box')", "live");

    machine.cut();
    browser.sees("tbody tr", "unverifiable");
    worker.report("succeeded");
    processes::kill(world.host_pid());
    browser.sees(".banner", "Out of touch");
    assert_eq!(browser.count(".node"), 2);

    machine.restore();
    browser.sees(".node.good", "Lexer");
    browser.sees(".node.next", "Parser");
    browser.loses(".banner");
    assert_eq!(browser.evaluate("window.isFirstLoad"), true);
}

fn markup_is_shown_as_text(engine: Engine) {
    let marked = |what: &str| format!("<img class=injected src=x onerror=alert(1)>{what}");
    let world = World::new();
    world.add_machine("box");
    let run = world.ok(["run-create", "--objective", &marked("objective")]).text("run.id");
    let worker = world.worker(["--spec", &marked("spec"), "--on", "box"]);
    let _asking = worker.spawn(["ask", "--question", &marked("question"), "--options", &marked("option")]);
    let (chat, _) = parrot(&world, "--on box");
    let turn = format!("{}\n\n<script>alert(1)</script>\n\n[link](javascript:alert(1))", marked("turn"));
    world.ok(["chat", "send", &chat, "--text", &turn]);
    world.ok(["terminal", "send", "--terminal", &worker.address, "--text", &marked("typed"), "--enter"]);
    world.json(["run-use", "--id", &marked("id")]).exits(1);

    let mut browser = engine.signed_in(&world);
    let shows = |browser: &mut Browser, view: &str, places: &[(&str, &str)]| {
        browser.go(view);
        places.iter().for_each(|(selector, what)| browser.sees(selector, &marked(what)));
        assert_eq!(browser.count(".injected, main script, a[href^=javascript]"), 0);
    };
    let places = [
        (".run header", "objective"),
        (".node", "spec"),
        ("td", "spec"),
        (".asked", "question"),
        ("button", "option"),
    ];
    shows(&mut browser, "overview", &places);
    shows(&mut browser, &format!("session/{chat}"), &[(".user", "turn"), (".assistant", "turn")]);
    shows(
        &mut browser,
        &format!("worker/{}", worker.dispatch),
        &[("h1", "spec"), (super::consoles::SCREEN, "typed")],
    );
    worker.ok([
        "send",
        "--type",
        "worker_done",
        "--outcome",
        "succeeded",
        "--subject",
        &marked("subject"),
        "--body",
        &marked("body"),
    ]);
    let places = [("h1", "objective"), (".field", "spec"), (".round", "subject"), (".round", "body")];
    shows(&mut browser, &format!("run/{run}/{}", worker.task), &places);
    shows(&mut browser, &format!("task/{}", worker.task), &[("h1", "spec"), (".round", "body")]);
    shows(&mut browser, "tasks", &[("td", "spec")]);

    // No machine can be given such a name, so it is put into the host's answers.
    world.refused("invalid_argument", ["machine", "add", &marked("name"), "--", "sh"]);
    browser.step(json!(["rewrite", "\"box\"", json!(marked("name")).to_string()]));
    shows(&mut browser, "events", &[("td", "name")]);
    world.new_task("");
    shows(&mut browser, "overview", &[(".machine strong", "name")]);
}

fn a_refusal_at_the_boundary_is_one_click_from_the_log(engine: Engine) {
    let world = World::new();
    let machine = world.add_machine("box");
    let chat = world.chat("");
    let mut browser = engine.signed_in(&world);
    browser.press("5");
    browser.sees("tbody", "machine added");
    // As the page spells it, and as the log does.
    for words in ["Machine Added", "machine_added"] {
        browser.fill(".search", "no such words");
        browser.sees(".empty", "No event matches");
        browser.fill(".search", words);
        browser.sees("tbody", "machine added");
    }
    browser.fill(".search", "");
    browser.click("text=At the boundary");
    browser.sees(".empty", "No refusals at the boundary");

    machine.refused("forbidden", "host stop");
    machine
        .without("TOWLINE_ACTOR")
        .with(SESSION, &chat.env[SESSION])
        .refused("session_caller_host_boundary", "check");
    browser.sees("tbody tr:has-text('box')", "session_caller_host_boundary");
    browser.fill(".search", "boundary refusal");
    assert_eq!(browser.count("tbody tr"), 1);
    browser.fill(".search", "");
    browser.click("a:text-is('Refusals')");
    browser.sees("tbody", "forbidden");
}

fn it_is_used_by_keyboard_in_the_dark_and_on_a_phone(engine: Engine) {
    let world = World::new();
    let run = world.ok(["run-create", "--objective", &"Long".repeat(60)]).text("run.id");
    let worker = world.worker(["--spec", &"Wide".repeat(60)]);
    let next = world.ok(["task-create", "--spec", "Next", "--deps", &worker.task]).text("task.id");
    world.ok([
        "gate-create",
        "--task",
        &next,
        "--question",
        &"Why".repeat(60),
        "--options",
        &"Yes".repeat(40),
    ]);
    let mut browser = engine.signed_in(&world);

    browser.sees(".node", "Next");
    for _ in 0..40 {
        if browser.count(".node:focus") == 0 {
            browser.press("Tab");
        }
    }
    ["ArrowRight", "Enter"].into_iter().for_each(|key| browser.press(key));
    browser.sees(".task h3", "Next");
    browser.press("/");
    ["n", "e", "x"].into_iter().for_each(|key| browser.press(key));
    browser.loses("[aria-label=Tasks] tr:has-text('Wide')");

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background);
    // Firefox's driver cannot change the system's theme.
    if engine == Engine::Chromium {
        browser.step(json!(["prefer", "dark"]));
        assert_ne!(browser.evaluate(background), light);
    }
    browser.click("text=Theme");
    browser.sees("button", "Theme: light");
    assert_eq!(browser.evaluate(background), light);
    browser.click("text=Theme");
    browser.sees("button", "Theme: dark");
    assert_ne!(browser.evaluate(background), light);

    browser.step(json!(["resize", 360, 740]));
    for (view, last) in [
        ("overview".to_owned(), "td"),
        ("runs".to_owned(), "[data-label=Coordinator]"),
        (format!("run/{run}/{next}"), ".task"),
        (format!("task/{}", worker.task), ".attempt"),
        (format!("task/{}/transcript", worker.task), ".console"),
        ("tasks".to_owned(), "[data-label=State]"),
        ("workers".to_owned(), "[data-label=Liveness]"),
        (format!("worker/{}", worker.dispatch), ".console"),
        ("events".to_owned(), ".events td"),
    ] {
        browser.go(&view);
        browser.sees(last, "");
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= 360"), true, "{view}");
    }
}

fn one_change_among_a_thousand_tasks_touches_little_of_the_page(engine: Engine) {
    let world = World::new();
    let run = world.new_run();
    let mut tasks: Vec<String> = Vec::new();
    for number in 0..1000_usize {
        let deps = number.checked_sub(25).map(|earlier| format!("--deps {}", tasks[earlier]));
        tasks.push(world.new_task(&deps.unwrap_or_default()));
    }
    let mut browser = engine.signed_in(&world);
    browser.go(&format!("run/{run}"));
    browser.sees("h2", "1,000 tasks");
    assert_eq!(
        (browser.count(".node"), browser.count(".node.next"), browser.count("tbody tr")),
        (1000, 25, 50)
    );

    browser.evaluate(
        "window.touched = 0;
         new MutationObserver((changes) => (touched += changes.length))
            .observe(document.querySelector('.graph'), {subtree: true, childList: true, attributes: true})",
    );
    world.ok(["task-update", "--id", &tasks[0], "--status", "completed", "--result", "3"]);
    browser.sees(".node.good", "");
    let touched = browser.evaluate("touched").as_u64().unwrap();
    assert!((1..20).contains(&touched), "{touched}");
    browser.click(".node.good");
    browser.sees(".field:has-text('Result')", "3");
}

fn no_line_of_a_graph_passes_behind_a_card(engine: Engine) {
    let world = World::new();
    let run = world.new_run();
    let (mut random, mut tasks) = (fastrand::Rng::with_seed(1), Vec::<String>::new());
    // A chain with an edge that skips it, and then a tangle with a layer too tall for one column.
    for number in 0..32 {
        let deps = match number {
            1 | 2 => vec![number - 1],
            3 => vec![0, 2],
            0 | 4..16 => Vec::new(),
            _ => random.choose_multiple(0..number, 2),
        };
        let deps = Vec::from_iter(deps.into_iter().map(|at| tasks[at].as_str())).join(",");
        tasks.push(world.new_task(&if deps.is_empty() { deps } else { format!("--deps {deps}") }));
    }
    let mut browser = engine.signed_in(&world);
    browser.go(&format!("run/{run}"));
    browser.sees("h2", "32 tasks");
    let behind_and_all = browser.evaluate(
        "(() => {
            const [path, cards] = [document.querySelector('path.unmet'), [...document.querySelectorAll('.node')]];
            const boxes = cards.map((it) => [it.offsetLeft, it.offsetTop, it.offsetWidth, it.offsetHeight]);
            const points = Array.from({length: path.getTotalLength() / 20}, (_, at) => path.getPointAtLength(20 * at));
            const isBehind = ({x, y}) => boxes.some(([left, top, width, height]) =>
                x > left + 1 && x < left + width - 1 && y > top - 1 && y < top + height + 1);
            return [points.filter(isBehind).length, points.length > 300];
        })()",
    );
    assert_eq!(behind_and_all, json!([0, true]));
}

in_each_browser! {
    no_line_of_a_graph_passes_behind_a_card,
    the_page_follows_the_fleet_through_an_outage_and_a_crash,
    markup_is_shown_as_text,
    a_refusal_at_the_boundary_is_one_click_from_the_log,
    it_is_used_by_keyboard_in_the_dark_and_on_a_phone,
    one_change_among_a_thousand_tasks_touches_little_of_the_page,
}
