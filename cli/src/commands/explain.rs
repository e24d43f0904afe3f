use towline_proto::Time;

use crate::prelude::*;

impl Verb for Explain {
    fn render(&self, reply: &ExplainReply, page: &mut Page) {
        page.line(format!("{}  {}  {}", reply.id, reply.state, reply.title).trim_end());
        let is_mail = matches!(reply.kind, Explained::Message | Explained::Request);
        if is_mail {
            page.gap();
            steps(&reply.steps, page);
            page.gap();
        }
        // A task's or worker's summary is in its tree.
        if is_mail || reply.kind == Explained::Run {
            page.line(format!("Now: {}", reply.summary));
        }
        tree(&reply.causes).into_iter().for_each(|line| page.line(line));
        if reply.omitted > 0 {
            page.line(format!("   and {} behind these", counted(reply.omitted, "more task")));
        }
        if !reply.next.is_empty() {
            page.gap();
        }
        let command = |remedy: &Remedy| page.command(remedy.command.trim_start_matches("towline "));
        let remedies: Vec<_> = reply.next.iter().map(|it| [format!("{}:", it.why), command(it)]).collect();
        page.columns(remedies);
    }
}

fn steps(steps: &[Milestone], page: &mut Page) {
    let mut last: Option<Time> = None;
    page.columns(steps.iter().map(|step| {
        let mark = if step.done { '✓' } else { '·' };
        let when = match step.at {
            Some(at) => at.to_string(),
            None if step.done => String::new(),
            None => "not yet".into(),
        };
        let gap = step.at.and_then(|at| Some(took(at.since(last.replace(at)?).as_millis())));
        [format!("  {mark} {}", step.name), when, gap.unwrap_or_default(), step.detail.clone()]
    }));
}

fn took(ms: u128) -> String {
    match ms {
        ..1000 => format!("+{ms}ms"),
        1000..120_000 => format!("+{:.1}s", ms as f64 / 1000.0),
        120_000..7_200_000 => format!("+{}m", ms / 60_000),
        _ => format!("+{}h", ms / 3_600_000),
    }
}

fn tree(causes: &[Hindrance]) -> Vec<String> {
    let line = |(index, cause): (usize, &Hindrance)| {
        let goes_on = |depth| {
            causes[index + 1..].iter().find(|it| it.depth <= depth).is_some_and(|it| it.depth == depth)
        };
        let trunks: String =
            (0..cause.depth).map(|depth| if goes_on(depth) { "│  " } else { "   " }).collect();
        let branch = if goes_on(cause.depth) { "├─" } else { "└─" };
        let words: Vec<_> =
            cause.id.iter().chain(&cause.state).chain([&cause.text]).map(String::as_str).collect();
        let since = cause.since.map(|since| format!("  ({})", age(since))).unwrap_or_default();
        format!("{trunks}{branch} {}{since}", words.join("  "))
    };
    causes.iter().enumerate().map(line).collect()
}
