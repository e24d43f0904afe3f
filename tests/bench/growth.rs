//! Everyday commands at their usual size, and at ten times that.

use towline_tests::{Fields, Shell, World};

use crate::landing::repository;
use crate::timing::{Samples, untimed};
use crate::{Setup, Table, host, plans};

/// Each command's name and its milliseconds.
type Times = Vec<(&'static str, f64)>;

fn time(shell: &Shell, rounds: usize, words: &str) -> f64 {
    let mut samples = Samples::default();
    (0..rounds).for_each(|_| _ = samples.time(shell, words));
    samples.median()
}

fn plan(world: &World, tasks: usize, deps: usize) -> Times {
    let mut times =
        vec![("plan apply", time(world, 1, &format!("plan apply {}", plans::write(world, tasks, deps))))];
    let first = world.ok("task-list --status ready").text("tasks.0.id");
    let explain = format!("explain {}", world.ok("run-current").text("run.id"));
    times.extend(["ls", "status", "report", "task-list"].map(|verb| (verb, time(world, 5, verb))));
    times.push(("explain", time(world, 5, &explain)));
    times.push(("task-update", time(world, 1, &format!("task-update --id {first} --status completed"))));
    times
}

/// One task from its start to its end, whose worker runs `script`.
fn task(world: &World, files: usize, script: &str) -> Times {
    let repo = repository(world, "app", files);
    let start = format!("do Work --wait --quiet --verify true -- sh -c '{script}'");
    let steps = [("do", &*start), ("diff", "diff work"), ("land", "land work"), ("clean", "clean")];
    steps.map(|(name, words)| (name, time(&repo, 1, words))).into()
}

fn transcript(world: &World, lines: usize) -> Times {
    let repo = repository(world, "app", 1);
    untimed(
        &repo,
        format!("do Work --wait --quiet -- seq -f 'Line %g of what a worker has printed' {lines}"),
    );
    [("logs", "logs work"), ("report", "report")].map(|(name, words)| (name, time(&repo, 5, words))).into()
}

pub(crate) fn tenfold(setup: &Setup, table: &mut Table) {
    type Work = fn(&World, usize) -> Times;
    let sizes: [(&str, usize, Work); 6] = [
        ("tasks", 100, |world, tasks| plan(world, tasks, 3)),
        ("dependencies for each of 400 tasks", 10, |world, deps| plan(world, 400, deps)),
        ("files in the repository", 1000, |world, files| task(world, files, "touch new")),
        ("changed files", 300, |world, files| {
            task(world, 1, &format!("for n in $(seq {files}); do echo $n >new$n; done"))
        }),
        ("changed lines", 30_000, |world, lines| task(world, 1, &format!("seq {lines} >new"))),
        ("lines of transcript", 20_000, transcript),
    ];
    for (what, usual, work) in sizes {
        let usual = setup.scaled(usual);
        let [small, large] = [usual, 10 * usual].map(|size| work(&host(), size));
        let pairs = || small.iter().zip(&large).map(|((name, small), (_, large))| (name, small, large));
        let each =
            Vec::from_iter(pairs().map(|(name, small, large)| format!("`{name}` {small:.0} to {large:.0}")));
        let holds = pairs().all(|(_, small, large)| *large <= 10.0 * small);
        let work = format!("From {usual} to {} {what}", 10 * usual);
        table.target(&work, "At most 10 times as long", format!("In ms: {}", each.join(", ")), holds);
    }
}
