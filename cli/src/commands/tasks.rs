use std::collections::HashMap;

use towline_proto::records::{Task, TaskStatus};

use crate::output::graph;
use crate::prelude::*;
use crate::verb::Ids;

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

/// A row for each task and for the lines between them, unless the graph is too wide.
fn drawing(tasks: &[Task]) -> Option<Vec<[String; 5]>> {
    let places: HashMap<_, _> =
        tasks.iter().enumerate().map(|(place, task)| (task.id.as_str(), place)).collect();
    let deps = |task: &Task| {
        let ids: Vec<String> = serde_json::from_str(&task.deps).unwrap_or_default();
        ids.iter().filter_map(|id| places.get(id.as_str()).copied()).collect()
    };
    let mark = |place: usize| match tasks[place].status {
        TaskStatus::Completed => '✓',
        TaskStatus::Dispatched => '●',
        TaskStatus::Ready => '○',
        TaskStatus::Pending => '·',
        TaskStatus::Blocked => '■',
        TaskStatus::Failed => '✗',
        TaskStatus::Cancelled => '-',
    };
    let row = |graph::Row { drawing, node }| {
        let [id, status, title, who] =
            node.map(|place| &tasks[place]).map_or_else(Default::default, |task| {
                let who = task.assignee_handle.as_ref().filter(|_| task.status == TaskStatus::Dispatched);
                [task.id.to_string(), task.status.to_string(), title(task), or_blank(&who)]
            });
        [drawing, id, status, title, who]
    };
    Some(graph::draw(&Vec::from_iter(tasks.iter().map(deps)), mark)?.into_iter().map(row).collect())
}

fn changed(done: &str, task: &Task, page: &mut Page) {
    page.line(format!("{done} {}  {}  {}", task.id, task.status, title(task)));
    page.fields([("Waits for", obstacles(task))]);
}

fn awaits_a_start(task: &Task) -> bool {
    task.status == TaskStatus::Ready && task.when_ready.is_none()
}

impl Verb for TaskCreate {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.task.id]));

    fn render(&self, reply: &TaskReply, page: &mut Page) {
        changed("Created", &reply.task, page);
        if awaits_a_start(&reply.task) {
            page.next("Start it", format!("worker-start --task {} -- COMMAND", reply.task.id));
        }
    }
}

impl Verb for TaskList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.tasks.iter().map(|task| &task.id)));

    fn render(&self, reply: &TaskListReply, page: &mut Page) {
        let rows = reply.tasks.iter().map(|task| {
            let note = match task.status {
                TaskStatus::Pending | TaskStatus::Blocked if !task.waiting_on.is_empty() => {
                    format!("waits for {}", obstacles(task))
                }
                TaskStatus::Ready => {
                    or_blank(&task.when_ready.as_ref().and_then(|it| it.obstacle.as_deref()).map(gist))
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

    fn adjust(flags: clap::Command) -> clap::Command {
        let graph = clap::Arg::new("graph").long("graph").action(clap::ArgAction::SetTrue);
        flags.arg(graph.help("Draw each task below those that it depends on"))
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if !invocation.matches.get_flag("graph") || invocation.console.format != Format::Plain {
            return call_once(&self, invocation);
        }
        let answer = invocation.client()?.call(&Self { brief: true, ..self.clone() }, &invocation.request)?;
        let reply = answer.reply()?;
        invocation.console.print(&answer.json, |page| match drawing(&reply.tasks) {
            Some(rows) if !rows.is_empty() => {
                page.columns(rows);
                page.more(&reply.next_cursor);
            }
            rows => {
                self.render(&reply, page);
                if rows.is_none() {
                    page.aside("The graph is too wide to draw");
                }
            }
        })?;
        Ok(0)
    }
}

impl Verb for TaskUpdate {
    fn render(&self, reply: &TaskReply, page: &mut Page) {
        changed("Updated", &reply.task, page);
        // Only the host knows where it ran before.
        if awaits_a_start(&reply.task) {
            page.next("See how to start it", format!("explain {}", reply.task.id));
        }
    }
}
