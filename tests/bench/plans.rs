//! A `send` while somebody else reads a dense plan.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use towline_tests::{Fields, World};

use crate::timing::Samples;
use crate::{SEND, Setup, Table, host};

/// Each task depends on the `deps` before it, and the host starts none.
pub(crate) fn write(world: &World, tasks: usize, deps: usize) -> String {
    let mut plan = "version = 1\nname = 'dense'\n[defaults]\nmanual = true\n".to_owned();
    for number in 0..tasks {
        let deps =
            Vec::from_iter((number.saturating_sub(deps)..number).map(|it| format!("'t{it}'"))).join(",");
        plan += &format!("[tasks.t{number}]\nspec = 'Work'\ndeps = [{deps}]\n");
    }
    world.write("plan.toml", plan)
}

pub(crate) fn reads(setup: &Setup, table: &mut Table) {
    /// About as many as a plan's file has room for.
    const DEPS: usize = 130;
    let (world, tasks) = (host(), setup.scaled(1000));
    world.ok(["plan", "apply", &write(&world, tasks, DEPS)]);
    let explain = format!("explain {}", world.ok("run-current").text("run.id"));
    let backup = format!("host backup {}", world.path("backup"));
    let sends = |samples: &mut Samples| (0..setup.scaled(200)).for_each(|_| _ = samples.time(&world, SEND));
    for (name, words) in
        [("explain", &*explain), ("status", "status"), ("ls", "ls"), ("host backup", &backup)]
    {
        let [mut idle, mut busy, mut reads]: [Samples; 3] = Default::default();
        for _ in 0..3 {
            sends(&mut idle);
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        reads.time(&world, words);
                    }
                });
                sends(&mut busy);
                is_over.store(true, Relaxed);
            });
        }
        let (busy, idle, read) = (busy.p99(), idle.p99(), reads.median());
        let measured = format!(
            "{:.1} times: {busy:.1} ms against {idle:.1} ms. The read takes {read:.0} ms",
            busy / idle
        );
        let work = format!("A `send` during `{name}` of a dense plan of {tasks} tasks");
        table.target(&work, "p99 within 3 times idle", measured, busy <= 3.0 * idle);
    }
}
