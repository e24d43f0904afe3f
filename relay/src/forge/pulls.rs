//! Reading one pull request: where it stands, what people have said, and how its checks went.

use towline_proto::Time;
use towline_proto::forge::{ChecksState, ForgeFailure, Pull, PullNews, PullState, Remark, RemarkKind};
use towline_proto::github::RepoName;

use super::client::{Client, PullCache, now, passing};
use crate::prelude::*;

/// GitHub's lists may lag behind the time of a pull request's last change, which is in whole seconds.
const SETTLING: Duration = Duration::from_secs(60);
const UNREAD_FOR: Duration = Duration::from_secs(2 * 60 * 60);

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn time(value: &Value) -> Option<Time> {
    Time::deserialize(value).ok()
}

pub fn login(user: &Value) -> Option<String> {
    user["login"].as_str().map(String::from)
}

/// The fields that most of GitHub's objects share. `made` names the one with its time.
pub fn remark(kind: RemarkKind, number: u64, item: &Value, made: &str) -> Option<Remark> {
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

struct Reader<'a> {
    client: &'a mut Client,
    cache: &'a mut PullCache,
    repo: &'a RepoName,
    number: u64,
    pull: &'a Value,
    news: PullNews,
}

impl Client {
    /// It takes three requests, and three more if the pull request has changed lately. All are conditional.
    pub async fn read_pull(
        &mut self,
        repo: &RepoName,
        number: u64,
    ) -> Result<(Pull, PullNews), ForgeFailure> {
        let mut cache = self.pulls.remove(&(repo.clone(), number)).unwrap_or_default();
        let read = self.read_with(&mut cache, repo, number).await;
        cache.read_at = now();
        self.pulls.retain(|_, it| cache.read_at.since(it.read_at) < UNREAD_FOR);
        self.pulls.insert((repo.clone(), number), cache);
        read
    }

    async fn read_with(
        &mut self,
        cache: &mut PullCache,
        repo: &RepoName,
        number: u64,
    ) -> Result<(Pull, PullNews), ForgeFailure> {
        let page = self.get(&mut cache.pages, &format!("/repos/{repo}/pulls/{number}")).await?;
        let (pull, head) = (&page.body, text(&page.body["head"]["sha"]).to_owned());
        if head.is_empty() || !head.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(passing(format!("GitHub's answer for {repo}#{number} is not a pull request")));
        }
        let state = match text(&pull["state"]) {
            _ if pull["merged_at"].is_string() => {
                PullState::Merged(text(&pull["merge_commit_sha"]).to_owned())
            }
            "closed" => PullState::Closed,
            _ => PullState::Open,
        };
        let has_conflict = pull["mergeable"] == false;
        let news =
            PullNews { state, head, checks: ChecksState::None, has_conflict, remarks: Vec::new(), gap: None };
        let mut reader = Reader { client: self, cache, repo, number, pull, news };

        let version = json!([pull["updated_at"], pull["comments"], pull["review_comments"]]);
        match reader.cache.said.clone().filter(|(its, _)| *its == version) {
            Some((_, said)) => reader.news.remarks = said,
            None => reader.comments().await,
        }
        let is_settled = time(&pull["updated_at"]).is_some_and(|at| page.date.since(at) > SETTLING);
        reader.cache.said =
            (is_settled && reader.news.gap.is_none()).then(|| (version, reader.news.remarks.clone()));
        reader.checks().await;
        let merge = json!({"id": pull["id"], "user": pull["merged_by"], "at": pull["merged_at"]});
        reader.add(RemarkKind::Merge, &merge, "at", format!("Merged into {}", text(&pull["base"]["ref"])));
        reader.cache.pages.turn();
        Ok((Pull { repo: repo.clone(), number, url: text(&pull["html_url"]).to_owned() }, reader.news))
    }
}

impl Reader<'_> {
    /// A token may be allowed some parts of a pull request and not others.
    async fn list(&mut self, rest: String, pointer: &str) -> Vec<Value> {
        let route = format!("/repos/{}/{rest}?per_page=100", self.repo);
        self.client.list(&mut self.cache.pages, &route, pointer, |_| true).await.unwrap_or_else(|failure| {
            self.news.gap = Some(failure.message);
            Vec::new()
        })
    }

    fn add(&mut self, kind: RemarkKind, item: &Value, made: &str, body: String) {
        let url = item["html_url"].as_str().unwrap_or(text(&self.pull["html_url"])).to_owned();
        self.news.remarks.extend(remark(kind, self.number, item, made).map(|rest| Remark {
            body,
            url,
            ..rest
        }));
    }

    async fn comments(&mut self) {
        let number = self.number;
        for item in self.list(format!("issues/{number}/comments"), "").await {
            self.add(RemarkKind::Comment, &item, "created_at", text(&item["body"]).to_owned());
        }
        for item in self.list(format!("pulls/{number}/reviews"), "").await {
            let (state, body) = (text(&item["state"]), text(&item["body"]));
            // A lone comment on a line comes in an empty review.
            if state != "PENDING" && (state != "COMMENTED" || !body.is_empty()) {
                self.add(RemarkKind::Review, &item, "submitted_at", format!("{state}\n\n{body}"));
            }
        }
        for item in self.list(format!("pulls/{number}/comments"), "").await {
            let line = item["line"].as_u64().or(item["original_line"].as_u64());
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let body = format!("{}{line}\n\n{}", text(&item["path"]), text(&item["body"]));
            self.add(RemarkKind::ReviewComment, &item, "created_at", body);
        }
    }

    /// The combined status says `pending` where there is none, so only its parts count.
    async fn checks(&mut self) {
        let sha = self.news.head.clone();
        for item in self.list(format!("commits/{sha}/check-runs"), "/check_runs").await {
            let (name, conclusion) = (text(&item["name"]), text(&item["conclusion"]));
            let state = match conclusion {
                "failure" | "timed_out" | "action_required" => ChecksState::Failed,
                "success" | "neutral" | "skipped" => ChecksState::Passed,
                _ => ChecksState::Pending,
            };
            if state == ChecksState::Failed {
                let output = ["title", "summary", "text"].map(|part| text(&item["output"][part])).join("\n");
                let account = format!("{name}: {conclusion} at {sha}\n{}", output.trim());
                self.add(RemarkKind::FailedCheck, &item, "completed_at", account);
            }
            self.news.checks = self.news.checks.max(state);
        }
        for item in self.list(format!("commits/{sha}/status"), "/statuses").await {
            let [name, word, about, link] =
                ["context", "state", "description", "target_url"].map(|key| text(&item[key]));
            let state = match word {
                "failure" | "error" => ChecksState::Failed,
                "success" => ChecksState::Passed,
                _ => ChecksState::Pending,
            };
            if state == ChecksState::Failed {
                self.add(
                    RemarkKind::FailedStatus,
                    &item,
                    "created_at",
                    format!("{name}: {word} at {sha}\n{about}\n{link}"),
                );
            }
            self.news.checks = self.news.checks.max(state);
        }
    }
}
