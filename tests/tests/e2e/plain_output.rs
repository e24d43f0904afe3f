//! What a person reads, as snapshots. `INSTA_UPDATE=always` accepts a change.

use towline_tests::{Fields, World};

#[test]
fn a_small_run_reads_as_it_should() {
    let world = World::new();
    world.new_run();
    let first = world.ok("task-create --spec 'Write the lexer'").text("task.id");
    let second = world.ok(format!("task-create --spec 'Write the parser' --deps {first}")).text("task.id");
    let worker = world.worker(format!("--task {first}"));
    worker.ok("send --type worker_done --outcome succeeded --subject 'Lexer done' --body 'All tests pass.'");
    let mut session = String::new();
    for line in [
        "task-list",
        &format!("gate-create --task {second} --question 'Which grammar?' --options LL,LR"),
        "gate-list",
        "check --take",
        "check",
        &format!("explain {second}"),
        "worker-start --task task_none -- true",
        "send --to nobody --subject Hello",
    ] {
        let output = world.run(line);
        session += &format!("$ towline {line}\n{}{}[{}]\n\n", output.stdout, output.stderr, output.status);
    }
    let varying = vec![
        (r"\b([a-z]+)_[0-9a-z]{12,}\b", "${1}_0123456789abcdef"),
        (r"\d{4}-\d\d-\d\d[T ][\d:.]+Z?|\d\d:\d\d:\d\d(\.\d+)?", "TIME"),
        (r"\b\d+(\.\d+)? ?m?s\b", "SPAN"),
    ];
    insta::with_settings!({filters => varying}, { insta::assert_snapshot!(session) });
}
