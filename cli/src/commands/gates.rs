use towline_proto::records::{Gate, GateStatus};

use crate::prelude::*;
use crate::verb::Ids;

/// A gate that waits, with the command that decides it.
pub(crate) fn open_gate(gate: &Gate, page: &mut Page) {
    page.line(format!("{}  gate on {}", gate.id, gate.task_id));
    page.block(&gate.question);
    let resolve = page.command(format!("gate-resolve --id {} --resolution TEXT", gate.id));
    page.fields([("Options", listed(&gate.options)), ("Decide", resolve)]);
}

impl Verb for GateCreate {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.gate.id]));

    fn render(&self, reply: &GateReply, page: &mut Page) {
        open_gate(&reply.gate, page);
    }
}

impl Verb for GateResolve {
    fn render(&self, GateReply { gate }: &GateReply, page: &mut Page) {
        page.line(format!("Resolved {} on {}  {}", gate.id, gate.task_id, gist(&or_blank(&gate.resolution))));
    }
}

impl Verb for GateList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.gates.iter().map(|gate| &gate.id)));

    fn render(&self, reply: &GateListReply, page: &mut Page) {
        let rows = reply.gates.iter().map(|gate| {
            let (question, resolution) = (gist(&gate.question), gist(&or_blank(&gate.resolution)));
            [gate.id.to_string(), gate.task_id.to_string(), gate.status.to_string(), question, resolution]
        });
        let status = self.status.map(|status| format!("{status} ")).unwrap_or_default();
        let empty = format!("No {status}gates in {}", reply.run_id);
        page.table(["GATE", "TASK", "STATUS", "QUESTION", "RESOLUTION"], rows, &empty);
        if let Some(gate) = reply.gates.iter().find(|gate| gate.status == GateStatus::Pending) {
            page.next("Decide", format!("gate-resolve --id {} --resolution TEXT", gate.id));
        }
        page.more(&reply.next_cursor);
    }
}
