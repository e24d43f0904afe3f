//! A second opinion on a task's result: `review` and `verdict`.

use super::Queueable;
use crate::records::{ReviewVerdict, TaskName};
use crate::{Error, Result, limits};

const MOST_COMMENTS: usize = 200;
/// All of a verdict goes into its author's brief, and into the next reviewer's.
const LONGEST: usize = 64 * limits::SUBJECT;

arguments! {
    /// Have an agent that can only read review a task's result
    #[command(after_help = "Example:\n  towline review fix-lexer --agent codex --wait")]
    pub struct Review {
        /// The task's name or id [default: the only one that fits]
        pub task: Option<String>,
        /// The reviewer [default: the task's or the repository's, or else another agent than its author]
        #[arg(long, value_name = "ID")]
        pub agent: Option<String>,
        /// Wait for the verdict, and exit with 0 only if it approves
        #[arg(long)]
        #[serde(default)]
        pub wait: bool,
    }

    /// As a reviewer or a person, approve a task's result or ask its author for changes
    #[command(after_help = "Examples:\n  towline verdict approve --task fix-lexer\n  towline verdict changes --body \"Empty input panics\" --comment \"src/lex.rs:41:Check the length\"")]
    pub struct GiveVerdict {
        #[arg(required = true)]
        pub verdict: Option<ReviewVerdict>,
        /// The reasons
        #[arg(long, value_name = "TEXT")]
        pub body: Option<String>,
        /// A comment on one line, as PATH:LINE:TEXT; repeat it for more
        #[arg(long, value_name = "PATH:LINE:TEXT")]
        #[serde(default)]
        pub comment: Vec<String>,
        /// For a person: the task's name or id
        #[arg(long)]
        pub task: Option<String>,
        /// Refuse unless the result is still the commit whose id starts with this
        #[arg(long)]
        pub commit: Option<String>,
    }
}

shapes! {
    pub struct ReviewReply {
        pub task: TaskName,
        /// The result that is reviewed.
        pub commit: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub verdict: Option<ReviewVerdict>,
        /// The reviewer's own task, until it has given its verdict.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub reviewer: Option<TaskName>,
        /// The reasons, or why there is no verdict.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub detail: Option<String>,
    }
}

impl GiveVerdict {
    /// Its reasons, and then each comment after its file and line.
    pub fn text(&self) -> Result<String> {
        let mut parts =
            Vec::from_iter(self.body.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(String::from));
        for comment in &self.comment {
            let split = |(at, _): (usize, _)| {
                let (line, text) = comment[at + 1..].split_once(':')?;
                let (path, line, text) =
                    (comment[..at].trim(), line.trim().parse::<u32>().ok()?, text.trim());
                (!path.is_empty() && !text.is_empty()).then(|| format!("{path}:{line}: {text}"))
            };
            let unfit = || {
                Error::invalid(format!(
                    "{comment:.80?} is not PATH:LINE:TEXT, such as src/lex.rs:41:Check the length"
                ))
            };
            parts.push(comment.match_indices(':').find_map(split).ok_or_else(unfit)?);
        }
        Ok(parts.join("\n\n"))
    }
}

impl Queueable for GiveVerdict {
    fn validate(&self) -> Result<()> {
        if self.comment.len() > MOST_COMMENTS {
            return Err(Error::invalid(format!("a verdict has up to {MOST_COMMENTS} comments")));
        }
        limits::check(
            "a verdict",
            &(self.comment.concat() + self.body.as_deref().unwrap_or_default()),
            LONGEST,
        )?;
        match (self.verdict, self.text()?.is_empty()) {
            (None, _) => Err(Error::invalid("give the verdict: approve or changes")),
            (Some(ReviewVerdict::Changes), true) => {
                Err(Error::invalid("say what to change, with --body or --comment"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_is_split_at_its_first_line_number() {
        let text = |comment: &str| {
            GiveVerdict { comment: vec![comment.into()], ..GiveVerdict::default() }.text().ok()
        };
        assert_eq!(text(r"C:\a b.rs:7: At 10:30: no").as_deref(), Some(r"C:\a b.rs:7: At 10:30: no"));
        assert_eq!(["a.rs:x:no", "a.rs:7:", ":7:no", "no"].map(text), [None, None, None, None]);
    }
}
