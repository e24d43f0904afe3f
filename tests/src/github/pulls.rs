//! The fake's pull requests, backed by real bare repositories: `acme/widgets` and its fork `ana/widgets`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::openapi::object;
use super::{State, user};
use crate::http;

impl State {
    /// None if git fails.
    pub fn git(&self, repo: &str, words: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", crate::world::SYSTEM_PATH)
            .current_dir(self.folder.join(format!("{repo}.git")));
        let output = git
            .args(["-c", "user.name=GitHub", "-c", "user.email=github@example.invalid"])
            .args(words)
            .output()
            .unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// `folder` has `acme/widgets.git`, and perhaps `ana/widgets.git`.
    pub fn serve_from(&mut self, folder: impl AsRef<Path>) {
        self.folder = folder.as_ref().to_owned();
    }

    pub(super) fn repository(&self, owner: &str) -> Value {
        let names = |owner: &str| json!({"full_name": format!("{owner}/widgets"), "owner": user(owner)});
        let mut repository = object("full-repository", names(owner));
        if owner != "acme" {
            (repository["fork"], repository["parent"]) = (true.into(), object("repository", names("acme")));
        }
        repository
    }

    /// As it is now, with its head where its branch is.
    pub fn pull(&mut self, number: u64) -> Option<Value> {
        let pull = self.of("pull-request", Some(&number.to_string())).pop()?;
        let label = pull["head"]["label"].as_str()?.split_once(':').filter(|_| pull["state"] == "open");
        let Some((owner, branch)) = label else { return Some(pull) };
        let (own, base) = (format!("refs/pull/{number}/head"), pull["base"]["ref"].as_str()?);
        self.git(
            "acme/widgets",
            &["fetch", "-q", &format!("../../{owner}/widgets.git"), &format!("+{branch}:{own}")],
        );
        let sha = self.git("acme/widgets", &["rev-parse", &own])?;
        let mergeable = self.git("acme/widgets", &["merge-tree", "--write-tree", base, &sha]).is_some();
        if pull["head"]["sha"] != sha || pull["mergeable"] != mergeable {
            self.change_numbered(
                "pull-request",
                number,
                json!({"head": {"sha": sha}, "mergeable": mergeable}),
            );
        }
        self.of("pull-request", Some(&number.to_string())).pop()
    }

    pub fn head(&mut self, number: u64) -> String {
        self.pull(number).unwrap()["head"]["sha"].as_str().unwrap().to_owned()
    }

    pub(super) fn pulls_from(&self, label: Option<&String>) -> Vec<Value> {
        let all = self
            .of("pull-request", None)
            .into_iter()
            .filter(|it| label.is_none_or(|label| it["head"]["label"] == *label));
        let short = |it: Value| {
            let (head, number) =
                (json!({"ref": it["head"]["ref"], "label": it["head"]["label"]}), &it["number"]);
            object(
                "pull-request-simple",
                json!({"number": number, "state": it["state"], "merged_at": it["merged_at"], "html_url": it["html_url"], "head": head}),
            )
        };
        all.map(short).collect()
    }

    pub(super) fn create_pull(&mut self, sent: &Value) -> (u16, Value) {
        let label = sent["head"].as_str().unwrap().to_owned();
        let (owner, branch) = label.split_once(':').unwrap_or(("acme", &label));
        let fault = match self.git(&format!("{owner}/widgets"), &["rev-parse", "--verify", branch]) {
            None => Some(json!({"field": "head", "code": "invalid"})),
            Some(_) if self.pulls_from(Some(&label)).iter().any(|it| it["state"] == "open") => Some(
                json!({"code": "custom", "message": format!("A pull request already exists for {label}.")}),
            ),
            Some(_) => None,
        };
        if let Some(fault) = fault {
            return (
                422,
                json!({"message": "Validation Failed", "documentation_url": "", "errors": [fault]}),
            );
        }
        let number = self.of("issue", None).len() as u64 + 1;
        self.open_pull(number);
        let (head, base) = (json!({"label": label, "ref": branch}), json!({"ref": sent["base"]}));
        self.change_numbered(
            "pull-request",
            number,
            json!({"title": sent["title"], "body": sent["body"], "head": head, "base": base}),
        );
        (201, self.pull(number).unwrap())
    }

    /// A job of GitHub Actions fails at the head. Its log is on another server, which turns away any token.
    pub fn fail_job(&mut self, number: u64, log: &str) {
        let job = self.check(number, "test", "failure");
        let url = format!("https://github.example/acme/widgets/actions/runs/1/job/{}", job["id"]);
        self.edit(&job, json!({"html_url": url}));
        let log = log.to_owned();
        let server =
            http::listen(move |request, stream| match request.headers.contains_key("authorization") {
                true => http::respond(stream, 403, &[], ""),
                false => http::respond(stream, 200, &[], &log),
            });
        self.logs.insert(job["id"].to_string(), server);
    }

    /// Squashes it onto its base, and deletes its branch.
    pub fn squash(&mut self, number: u64) -> String {
        let (pull, head) = (self.pull(number).unwrap(), self.head(number));
        let git = |words: &[&str]| self.git("acme/widgets", words).unwrap();
        let tree = git(&["merge-tree", "--write-tree", "main", &head]);
        let commit = git(&["commit-tree", "-p", "main", "-m", pull["title"].as_str().unwrap(), &tree]);
        git(&["update-ref", "refs/heads/main", &commit]);
        self.git("acme/widgets", &["branch", "-D", pull["head"]["ref"].as_str().unwrap()]);
        self.merge(number, "ana");
        self.change_numbered("pull-request", number, json!({"merge_commit_sha": commit}));
        commit
    }

    pub fn close(&mut self, number: u64) {
        self.change_numbered("pull-request", number, json!({"state": "closed"}));
    }
}
