//! One poll of a repository: GitHub's lists, as remarks for the core to judge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde_json::Value;
use towline_proto::Time;

use super::client::{Cache, Client, now};
use towline_core::{GithubFailure, Issue, Poll, Polled, Remark, RemarkKind, Subject};

/// What changes while the pages are read goes to the front, and so pushes nothing out of reach.
const NEWEST_FIRST: &str = "sort=updated&direction=desc&per_page=100";
const FAILED_CHECKS: [&str; 3] = ["failure", "timed_out", "action_required"];
const FAILED_STATUSES: [&str; 2] = ["failure", "error"];

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn time(value: &Value) -> Option<Time> {
    Time::deserialize(value).ok()
}

pub(super) fn spelled(time: Time) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + time.since(Time::default()))
}

fn login(user: &Value) -> Option<String> {
    user["login"].as_str().map(String::from)
}

/// The fields that most of GitHub's objects share. `made` names the one with its time.
fn remark(kind: RemarkKind, number: u64, item: &Value, made: &str) -> Option<Remark> {
    Some(Remark {
        kind,
        id: item["id"].as_u64()?,
        number,
        author: login(&item["user"]),
        url: text(&item["html_url"]).to_owned(),
        body: text(&item["body"]).to_owned(),
        at: time(&item[made])?,
    })
}

/// None for a pull request, which GitHub lists among the issues.
fn issue(item: &Value) -> Option<Arc<Issue>> {
    Some(Arc::new(Issue {
        number: item["number"].as_u64().filter(|_| item["pull_request"].is_null())?,
        title: text(&item["title"]).to_owned(),
        body: text(&item["body"]).to_owned(),
        author: login(&item["user"]),
        url: text(&item["html_url"]).to_owned(),
    }))
}

struct Reader<'a> {
    client: &'a mut Client,
    cache: &'a mut Cache,
    poll: &'a Poll,
    found: Polled,
}

pub(super) async fn poll(
    client: &mut Client,
    cache: &mut Cache,
    poll: &Poll,
) -> Result<Polled, GithubFailure> {
    let their_time = client.get(cache, &format!("/repos/{}", poll.repo)).await?.date;
    let found = Polled { their_time, our_time: now(), latest: None, remarks: Vec::new(), gap: None };
    let mut reader = Reader { client, cache, poll, found };
    reader.issues().await?;
    for number in &poll.pulls {
        reader.pull(*number).await;
    }
    reader.cache.turn();
    Ok(reader.found)
}

impl Reader<'_> {
    fn route(&self, rest: &str) -> String {
        format!("/repos/{}/{rest}", self.poll.repo)
    }

    async fn get(&mut self, rest: &str) -> Result<Value, GithubFailure> {
        let route = self.route(rest);
        Ok(self.client.get(self.cache, &route).await?.body)
    }

    async fn list(&mut self, rest: &str, pointer: &str) -> Result<Vec<Value>, GithubFailure> {
        let route = self.route(rest);
        self.client.list(self.cache, &route, pointer, |_| true).await
    }

    async fn issues(&mut self) -> Result<(), GithubFailure> {
        let Poll { config, since, .. } = self.poll;
        let recent = format!("since={}&{NEWEST_FIRST}", spelled(*since));
        // Events have no `since`, and come newest first.
        let is_recent = |event: &Value| time(&event["created_at"]) >= Some(*since);
        let route = self.route("issues/events?per_page=100");
        let events = self.client.list(self.cache, &route, "", is_recent).await?;
        let comments = self.list(&format!("issues/comments?{recent}"), "").await?;
        let listed = self.list(&format!("issues?state=all&{recent}"), "").await?;
        self.found.latest = comments.iter().chain(&listed).filter_map(|item| time(&item["updated_at"])).max();

        let mut issues = BTreeMap::new();
        for item in &listed {
            let Some(number) = item["number"].as_u64() else { continue };
            let issue = issues.entry(number).or_insert_with(|| issue(item));
            self.note(issue.clone(), remark(RemarkKind::Issue, number, item, "created_at"));
        }
        for item in &comments {
            let number = text(&item["issue_url"]).rsplit('/').next().and_then(|number| number.parse().ok());
            let Some(number) = number else { continue };
            if !issues.contains_key(&number) && config.allows(text(&item["user"]["login"])) {
                issues.insert(number, self.unlisted(number).await?);
            }
            self.note(
                issues.get(&number).cloned().flatten(),
                remark(RemarkKind::Comment, number, item, "created_at"),
            );
        }
        for event in events.iter().filter(|event| event["event"] == "assigned" && is_recent(event)) {
            let is_to_bot = config.bot.is(text(&event["assignee"]["login"]));
            let Some(issue) = issue(&event["issue"]).filter(|_| is_to_bot) else { continue };
            // GitHub may name the assignee as the actor.
            let author = login(&event["assigner"]).or(login(&event["actor"]));
            let assignment = remark(RemarkKind::Assignment, issue.number, event, "created_at");
            let assignment = assignment.map(|rest| Remark { author, url: issue.url.clone(), ..rest });
            self.note(Some(issue), assignment);
        }
        Ok(())
    }

    fn note(&mut self, issue: Option<Arc<Issue>>, remark: Option<Remark>) {
        self.found.remarks.extend(issue.map(Subject::Issue).zip(remark));
    }

    /// None if it has been deleted, or moved to another repository.
    async fn unlisted(&mut self, number: u64) -> Result<Option<Arc<Issue>>, GithubFailure> {
        match self.get(&format!("issues/{number}")).await {
            Ok(item) => Ok(issue(&item).filter(|issue| issue.number == number)),
            Err(failure) if failure.is_final => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// A token may be allowed some parts of a pull request and not others, and all are read each time.
    fn part<T: Default>(&mut self, read: Result<T, GithubFailure>) -> T {
        read.unwrap_or_else(|failure| {
            self.found.gap = Some(failure.message);
            T::default()
        })
    }

    async fn pull_list(&mut self, rest: String, pointer: &str) -> Vec<Value> {
        let read = self.list(&format!("{rest}?per_page=100"), pointer).await;
        self.part(read)
    }

    async fn pull(&mut self, number: u64) {
        let read = self.get(&format!("pulls/{number}")).await;
        let pull = self.part(read);
        let sha = text(&pull["head"]["sha"]);
        if sha.is_empty() || !sha.chars().all(|c| c.is_ascii_hexdigit()) {
            return;
        }
        let mut remarks = Vec::new();
        let mut add = |kind, item: &Value, made, body: Option<String>| {
            remarks.extend(remark(kind, number, item, made).map(|mut remark| {
                remark.body = body.unwrap_or(remark.body);
                if remark.url.is_empty() {
                    remark.url = text(&pull["html_url"]).to_owned();
                }
                if kind == RemarkKind::Merge {
                    remark.author = login(&pull["merged_by"]);
                }
                remark
            }));
        };
        for item in self.pull_list(format!("issues/{number}/comments"), "").await {
            add(RemarkKind::Comment, &item, "created_at", None);
        }
        for item in self.pull_list(format!("pulls/{number}/reviews"), "").await {
            let (state, body) = (text(&item["state"]), text(&item["body"]));
            // A lone comment on a line comes in an empty review.
            if state != "PENDING" && (state != "COMMENTED" || !body.is_empty()) {
                add(RemarkKind::Review, &item, "submitted_at", Some(format!("{state}\n\n{body}")));
            }
        }
        for item in self.pull_list(format!("pulls/{number}/comments"), "").await {
            let line = item["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
            let body = format!("{}{line}\n\n{}", text(&item["path"]), text(&item["body"]));
            add(RemarkKind::ReviewComment, &item, "created_at", Some(body));
        }
        for item in self.pull_list(format!("commits/{sha}/check-runs"), "/check_runs").await {
            let [name, conclusion, title] =
                [&item["name"], &item["conclusion"], &item["output"]["title"]].map(text);
            if FAILED_CHECKS.contains(&conclusion) {
                let account = format!("{name}: {conclusion} at {sha}\n{title}");
                add(RemarkKind::FailedCheck, &item, "completed_at", Some(account));
            }
        }
        for item in self.pull_list(format!("commits/{sha}/status"), "/statuses").await {
            let [name, state, about, link] =
                ["context", "state", "description", "target_url"].map(|key| text(&item[key]));
            if FAILED_STATUSES.contains(&state) {
                let account = format!("{name}: {state} at {sha}\n{about}\n{link}");
                add(RemarkKind::FailedStatus, &item, "created_at", Some(account));
            }
        }
        let account = format!("Merged into {}", text(&pull["base"]["ref"]));
        add(RemarkKind::Merge, &pull, "merged_at", Some(account));
        self.found.remarks.extend(remarks.into_iter().map(|remark| (Subject::Pull(number), remark)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_issue_is_passed_over_or_read_with_its_own_author_and_a_time_that_can_be_asked_for() {
        let sample = r#"{"id":7,"number":1,"title":"Spin","body":"@towbot","user":{"login":"ana"},
            "html_url":"https://github.example/a/b/issues/1","created_at":"2030-01-31T09:00:00Z","pull_request":null}"#;
        towline_fuzz::cases(|case| {
            let Ok(item) = serde_json::from_slice::<Value>(&case.bytes(&[sample])) else { return };
            let author = item.pointer("/user/login").and_then(Value::as_str);
            assert!(issue(&item).is_none_or(|issue| issue.author.as_deref() == author));
            if let Some(remark) = remark(RemarkKind::Issue, 1, &item, "created_at") {
                assert_eq!(remark.author.as_deref(), author);
                let again = time(&spelled(remark.at).to_string().into()).unwrap();
                assert_eq!(again.millis() / 1000, remark.at.millis() / 1000);
            }
        });
    }
}
