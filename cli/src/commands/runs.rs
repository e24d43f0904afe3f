use towline_proto::records::Run;

use crate::output::Progress;
use crate::prelude::*;
use crate::verb::Ids;

pub(crate) const CREATE: &str = "run-create --objective TEXT";

fn state(run: &Run) -> String {
    if run.closed_at.is_some() { "closed" } else { "open" }.to_owned()
}

fn id(reply: &RunReply) -> Vec<String> {
    ids(reply.run.iter().map(|run| &run.id))
}

fn show(reply: &RunReply, page: &mut Page) {
    let Some(run) = &reply.run else {
        page.line("No current run");
        return page.next("Start one", CREATE);
    };
    page.line(format!("{}  {}", run.id, state(run)));
    page.block(&run.objective);
    page.fields([
        ("Coordinator", run.coordinator_handle.clone()),
        ("Created", format!("{} ago", age(run.created_at))),
        ("Outcome", or_blank(&run.outcome)),
    ]);
}

fn changed(done: &str, reply: &RunReply, page: &mut Page) {
    if let Some(run) = &reply.run {
        page.line(format!("{done} {}  {}", run.id, gist(&run.objective)));
    }
}

impl Verb for RunCreate {
    const IDS: Option<Ids<Self>> = Some(id);

    fn render(&self, reply: &RunReply, page: &mut Page) {
        changed("Created", reply, page);
    }
}

impl Verb for RunUse {
    const IDS: Option<Ids<Self>> = Some(id);

    fn render(&self, reply: &RunReply, page: &mut Page) {
        changed("Now coordinating", reply, page);
    }
}

impl Verb for RunCurrent {
    const IDS: Option<Ids<Self>> = Some(id);

    fn render(&self, reply: &RunReply, page: &mut Page) {
        show(reply, page);
    }
}

impl Verb for RunShow {
    const IDS: Option<Ids<Self>> = Some(id);

    fn render(&self, reply: &RunReply, page: &mut Page) {
        show(reply, page);
    }
}

impl Verb for RunList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.runs.iter().map(|run| &run.id)));

    fn render(&self, reply: &RunListReply, page: &mut Page) {
        let rows = reply.runs.iter().map(|run| {
            let coordinator = run.coordinator_handle.clone();
            [run.id.to_string(), state(run), coordinator, age(run.created_at), gist(&run.objective)]
        });
        let empty = format!("No runs. Start one: {}", page.command(CREATE));
        page.table(["RUN", "STATE", "COORDINATOR", "AGE", "OBJECTIVE"], rows, &empty);
        page.more(&reply.next_cursor);
    }
}

impl Verb for RunClose {
    fn render(&self, reply: &RunReply, page: &mut Page) {
        changed("Closed", reply, page);
    }
}

impl Verb for RequestShow {
    fn render(&self, reply: &RequestReply, page: &mut Page) {
        let meaning = match reply.state {
            RequestState::Completed => "the host has applied it",
            RequestState::Pending => "the host is still working on it",
            RequestState::Queued => "it waits in this machine's outbox",
            RequestState::Absent => "nothing was applied under this key",
        };
        page.line(format!("{}  {}: {meaning}", reply.request_id, reply.state));
        if let Some(receipt) = &reply.receipt {
            page.block(&format!("{receipt:#}"));
        }
    }
}

impl Verb for Reset {
    fn run(mut self, invocation: &Invocation) -> Result<u8> {
        // The host refuses any other choice of flags.
        if !self.yes && [self.all, self.tasks, self.messages].iter().filter(|given| **given).count() == 1 {
            let scope = self.run.as_ref().map_or("every run".to_owned(), ToString::to_string);
            let part = if self.all {
                ""
            } else if self.tasks {
                "the tasks of "
            } else {
                "the mail of "
            };
            Progress::confirm(&format!("delete {part}{scope}"))?;
            self.yes = true;
        }
        call_once(&self, invocation)
    }

    fn render(&self, reply: &ResetReply, page: &mut Page) {
        let scope = self.run.as_ref().map_or("every run".to_owned(), ToString::to_string);
        page.line(match reply.reset.as_str() {
            "all" => format!("Deleted {scope} with its tasks and mail"),
            what => format!("Deleted the {what} of {scope}"),
        });
    }
}
