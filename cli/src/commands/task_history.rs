//! `task-show`.

use towline_proto::records::Evidence;

use crate::prelude::*;

impl Verb for TaskShow {
    fn render(&self, reply: &TaskShowReply, page: &mut Page) {
        let summary = &reply.summary;
        page.line(format!("{}  {}  {}", summary.name, summary.state, summary.id));
        summary.detail.iter().for_each(|detail| page.block(detail));
        page.gap();
        page.block(&reply.task.spec);
        if reply.has_earlier {
            page.aside("Only the latest 50 attempts, rounds and escalations are shown");
        }
        for Attempt { worker, failure, rounds, escalations } in &reply.attempts {
            page.gap();
            page.line(format!("{} on {}  {}", worker.dispatch_id, worker.machine, worker.worker_state));
            page.fields([("Ended", or_blank(failure))]);
            rounds.iter().for_each(|it| round(it, page));
            for Escalation { subject, body, .. } in escalations {
                page.line(format!("Escalation: {subject}"));
                page.block(body);
            }
        }
        page.suggest(&summary.next);
    }
}

fn round(round: &ReportedRound, page: &mut Page) {
    let (report, evidence) = (round.report.as_ref(), round.evidence.as_ref());
    let said = report.map(|it| format!(" {}: {}", it.outcome, it.subject));
    page.line(format!("Round {}{}", round.number, or_blank(&said)));
    report.iter().for_each(|it| page.block(&it.body));
    page.fields([
        ("Asked", gist(&round.requests.join(" "))),
        ("Files", or_blank(&report.map(|it| it.files_modified.join(", ")))),
        ("Report", or_blank(&report.and_then(|it| it.report_path.as_ref()))),
        ("Result", or_blank(&evidence.and_then(Evidence::revision))),
        ("Check", or_blank(&evidence.and_then(|it| it.check.as_ref()))),
        ("Review", or_blank(&round.review.as_ref().map(|it| format!("{} by {}", it.verdict, it.by)))),
    ]);
    round.review.iter().for_each(|it| page.block(&it.text));
}
