use towline_proto::calls::*;
use towline_proto::records::{Task, TaskStatus};

use super::{Verb, ids, or_blank};
use crate::commands::Topic;
use crate::output::{Page, gist};

fn title(task: &Task) -> String {
    gist(task.task_title.as_ref().unwrap_or(&task.spec))
}

fn obstacles(task: &Task) -> String {
    const SHOWN: usize = 3;
    let shown =
        task.waiting_on.iter().take(SHOWN).map(|obstacle| format!("{} ({})", obstacle.id, obstacle.status));
    let rest = (task.waiting_on.len() > SHOWN).then(|| format!("{} more", task.waiting_on.len() - SHOWN));
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}

fn changed(done: &str, task: &Task, page: &mut Page) {
    page.line(format!("{done} {}  {}  {}", task.id, task.status, title(task)));
    page.fields([("Waits for", obstacles(task))]);
    if task.status == TaskStatus::Ready {
        page.next("Start it", format!("worker-start --task {} -- COMMAND", task.id));
    }
}

impl Verb for TaskCreate {
    const TOPIC: Topic = Topic::Runs;

    fn render(&self, reply: &TaskReply, page: &mut Page) {
        changed("Created", &reply.task, page);
    }

    fn ids(reply: &TaskReply) -> Option<Vec<String>> {
        ids([&reply.task.id])
    }
}

impl Verb for TaskList {
    const TOPIC: Topic = Topic::Runs;

    fn render(&self, reply: &TaskListReply, page: &mut Page) {
        let rows = reply.tasks.iter().map(|task| {
            let note = match task.status {
                TaskStatus::Pending | TaskStatus::Blocked if !task.waiting_on.is_empty() => {
                    format!("waits for {}", obstacles(task))
                }
                _ => or_blank(&task.assignee_handle),
            };
            [task.id.to_string(), task.status.to_string(), title(task), note]
        });
        let empty = match self.status.or(self.ready.then_some(TaskStatus::Ready)) {
            Some(status) => format!("No {status} tasks in {}", reply.run_id),
            None => format!("No tasks. Add one: {}", page.command("task-create --spec TEXT")),
        };
        page.table(["TASK", "STATUS", "TITLE", "DETAIL"], rows, &empty);
        page.more(&reply.next_cursor);
    }

    fn ids(reply: &TaskListReply) -> Option<Vec<String>> {
        ids(reply.tasks.iter().map(|task| &task.id))
    }
}

impl Verb for TaskUpdate {
    const TOPIC: Topic = Topic::Runs;

    fn render(&self, reply: &TaskReply, page: &mut Page) {
        changed("Updated", &reply.task, page);
    }
}
