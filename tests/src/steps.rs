//! Steps that many scenarios take.

use serde_json::Value;

use crate::{Background, Fields, Shell, Worker, wait_for};

impl Shell {
    /// Makes a run and gives its id.
    #[track_caller]
    pub fn new_run(&self) -> String {
        self.ok("run-create --objective Testing").text("run.id")
    }

    /// Adds a task to the current run and gives its id.
    #[track_caller]
    pub fn new_task(&self, flags: &str) -> String {
        self.ok(format!("task-create --spec Work {flags}")).text("task.id")
    }

    /// A task of the current run.
    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        let listing = self.ok("task-list");
        let task = listing.list("tasks").iter().find(|task| task["id"] == id);
        task.unwrap_or_else(|| panic!("{id} is not in {listing:#}")).clone()
    }

    /// The items of `list` on every page of a listing.
    #[track_caller]
    pub fn pages(&self, words: &str, list: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.ok(format!("{words} --limit 100 {cursor}"));
            items.extend_from_slice(page.list(list));
            match page.get("page").unwrap_or(&page)["nextCursor"].as_str() {
                Some(next) => cursor = format!("--cursor '{next}'"),
                None => return items,
            }
        }
    }

    /// The result of `worker-show`.
    #[track_caller]
    pub fn shown(&self, worker: &Worker) -> Value {
        self.ok(["worker-show", "--dispatch", &worker.dispatch])
    }

    /// Reports on the caller's own dispatch.
    #[track_caller]
    pub fn report(&self, outcome: &str) -> Value {
        self.ok(["send", "--type", "worker_done", "--outcome", outcome, "--subject", "Done"])
    }

    /// A `check --wait` that is known to have reached the host: of two, the one that replaced the other.
    #[track_caller]
    pub fn waiting(&self, flags: &str) -> Background {
        let mut waits = Vec::from([(); 2].map(|()| self.spawn_json(format!("check --wait {flags}"))));
        let ended =
            wait_for("one wait to replace another", || waits.iter_mut().position(|w| !w.is_running()));
        let replaced = waits.remove(ended).finish().exits(0);
        assert!(replaced.result()["cancelled"] == true, "expected a cancelled wait\n{replaced}");
        waits.remove(0)
    }
}
