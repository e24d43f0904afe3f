//! The title and body of a task's pull request.

use super::{message, queue};
use crate::prelude::*;
use crate::workers::reviews;

/// GitHub takes 65,536 characters.
const LONGEST: usize = 20_000;

pub(crate) fn of(cx: &Cx, task: &TaskRecord, landing: &Landing) -> Result<(String, String)> {
    let message = message::of(cx, task)?;
    let (title, report) = message.split_once('\n').unwrap_or((&message, ""));
    let mut body = String::from_iter(
        THREADS.get(cx.tx, &task.run)?.map(|it| format!("Closes {}#{}\n\n", it.repo, it.issue)),
    );
    body += &section("Task", &SPECS.linked(cx.tx, &task.id)?);
    body += &section("Report", report);

    let pushed = landing.pull.as_ref().and_then(|it| it.pushed.as_ref());
    let author = task.worker(cx)?.and_then(|it| it.requested.agent);
    let mut evidence = Vec::from_iter(author.map(|agent| format!("Written by {agent}.")));
    // A check's output may hold secrets.
    evidence.push(match queue::check_of(cx, landing)?.zip(pushed) {
        Some((check, pushed)) => format!("This check passed at {:.12}: {}", pushed.commit, check.command),
        None => "Towline ran no check.".into(),
    });
    let review = reviews::of(cx, &task.id)?;
    let verdict =
        pushed.and_then(|it| review.verdict_on(&it.result)).filter(|it| it.verdict == ReviewVerdict::Approve);
    // A person's address names their machine.
    let by = |it: &VerdictRecord| if it.by.contains('@') { "its owner".to_owned() } else { it.by.clone() };
    evidence.extend(verdict.map(|it| format!("Approved by {}. {}", by(it), it.text)));
    Ok((title.to_owned(), body + &section("Evidence", &evidence.join("\n"))))
}

/// In a code block, where GitHub acts on no mention, closing keyword or markup.
fn section(heading: &str, text: &str) -> String {
    let text = clipped(text.trim(), LONGEST).replace(|it: char| it.is_control() && !"\n\t".contains(it), "");
    let fence = "`".repeat(text.split(|it| it != '`').map(str::len).max().unwrap_or_default().max(2) + 1);
    match text.is_empty() || fence.len() > 100 {
        true => String::new(),
        false => format!("### {heading}\n\n{fence}text\n{text}\n{fence}\n\n"),
    }
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Parser};

    #[test]
    fn no_text_leaves_its_block() {
        let text = "```\n@everyone, closes #1\n````\n<img src=x>";
        let section = super::section("Report", text);
        let parts = Parser::new(&section)
            .filter_map(|event| if let Event::Text(text) = event { Some(text) } else { None });
        assert_eq!(
            Vec::from_iter(parts.map(|it| it.to_string())),
            ["Report".to_owned(), format!("{text}\n")]
        );
    }
}
