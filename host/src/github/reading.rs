//! One poll of a repository: GitHub's lists, as remarks for the core to judge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_json::Value;
use towline_proto::Time;

use towline_core::{Issue, Poll, Polled, Subject};
use towline_proto::forge::{ForgeFailure, Remark, RemarkKind};
use towline_relay::forge::{Cache, Client, login, now, remark, text, time};

/// What changes while the pages are read goes to the front, and so pushes nothing out of reach.
const NEWEST_FIRST: &str = "sort=updated&direction=desc&per_page=100";

pub(super) fn spelled(time: Time) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + time.since(Time::default()))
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
) -> Result<Polled, ForgeFailure> {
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

    async fn get(&mut self, rest: &str) -> Result<Value, ForgeFailure> {
        let route = self.route(rest);
        Ok(self.client.get(self.cache, &route).await?.body)
    }

    async fn list(&mut self, rest: &str, pointer: &str) -> Result<Vec<Value>, ForgeFailure> {
        let route = self.route(rest);
        self.client.list(self.cache, &route, pointer, |_| true).await
    }

    async fn issues(&mut self) -> Result<(), ForgeFailure> {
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
            let is_to_bot = config.bot.as_ref().is_some_and(|bot| bot.is(text(&event["assignee"]["login"])));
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
    async fn unlisted(&mut self, number: u64) -> Result<Option<Arc<Issue>>, ForgeFailure> {
        match self.get(&format!("issues/{number}")).await {
            Ok(item) => Ok(issue(&item).filter(|issue| issue.number == number)),
            Err(failure) if failure.is_final => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    async fn pull(&mut self, number: u64) {
        let (remarks, gap) = match self.client.read_pull(&self.poll.repo, number).await {
            Ok((_, news)) => (news.remarks, news.gap),
            Err(failure) => (Vec::new(), Some(failure.message)),
        };
        self.found.gap = gap.or(self.found.gap.take());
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
