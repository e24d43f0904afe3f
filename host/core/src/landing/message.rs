//! The message of a task's commit.

use crate::prelude::*;

const SUBJECT: usize = 72;

/// The subject is the task's title, and the body what its worker reported.
pub(super) fn of(cx: &Cx, task: &TaskRecord) -> Result<String> {
    let accounts =
        Vec::from_iter(ROUNDS.within(&task.id).all(cx.tx)?.into_iter().filter_map(|round| round.account));
    // A plan's key stands in for a title that was not given.
    let title = task.title.clone().filter(|title| Some(title) != task.display_name.as_ref());
    Ok(write(&title.map_or_else(|| SPECS.linked(cx.tx, &task.id), Ok)?, &accounts))
}

/// For a later commit of a pull request.
pub(super) fn of_round(cx: &Cx, task: &TaskRecord, pull: &PullRecord) -> Result<String> {
    let account = ROUNDS.get(cx.tx, In(&task.id, Seq(task.rounds.into())))?.and_then(|round| round.account);
    Ok(match (&pull.round, account) {
        (Some((subject, _)), _) => write(subject, &[]),
        (None, Some(account)) => write(&account.0.clone(), &[account]),
        (None, None) => write(&format!("Revise {}", task.name()), &[]),
    })
}

fn write(title: &str, accounts: &[(String, String)]) -> String {
    let first = one_line(title.trim_start().lines().next().unwrap_or_default(), 1000);
    let sentence = first.split_once(". ").map(|(sentence, _)| sentence.to_owned());
    let reported = accounts.first().map(|(subject, _)| subject.clone());
    let fits = |text: &String| (1..=SUBJECT).contains(&text.chars().count());
    let subject =
        [Some(first.clone()), sentence, reported].into_iter().flatten().find(fits).unwrap_or_else(|| {
            let start = String::from_iter(first.chars().take(SUBJECT));
            format!("{}…", start.rsplit_once(' ').map_or(&*start, |(words, _)| words))
        });
    let mut paragraphs = vec![subject.strip_suffix('.').filter(|it| !it.ends_with('.')).unwrap_or(&subject)];
    for (said, body) in accounts {
        let text = if body.trim().is_empty() { said } else { body.trim() };
        paragraphs
            .extend((!text.is_empty() && text != subject && !paragraphs.contains(&text)).then_some(text));
    }
    let text = paragraphs.join("\n\n") + "\n";
    text.chars().filter(|it| !it.is_control() || "\n\t".contains(*it)).collect()
}

#[cfg(test)]
mod tests {
    use super::write;

    #[test]
    fn a_subject_is_one_short_line_and_the_body_is_what_was_reported() {
        let said = |subject: &str, body: &str| (subject.to_owned(), body.to_owned());
        let long = "word ".repeat(30);
        assert_eq!(write("Fix the lexer.\nIt is slow.", &[]), "Fix the lexer\n");
        assert_eq!(write(&format!("Fix it. {long}"), &[said("Fix it", "")]), "Fix it\n");
        assert_eq!(write(&long, &[said("Speed up", "By half.\r\n\x1b[2J")]), "Speed up\n\nBy half.\n[2J\n");
        assert_eq!(
            write("Fix", &[said("Done", "One"), said("Kept the syntax", "")]),
            "Fix\n\nOne\n\nKept the syntax\n"
        );
        assert_eq!(write(&long, &[]), format!("{}…\n", long[..70].trim_end()));
    }
}
