//! Runs the core's errands to GitHub, one request at a time, as GitHub asks of its clients.

mod reading;

use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::engine::Engine;
use towline_core::{GithubRequest, GithubResponse, Input, Post};
use towline_proto::forge::ForgeFailure;
use towline_relay::forge::{Cache, Client, text};

pub(crate) struct GithubQueue(mpsc::UnboundedSender<GithubRequest>);

impl GithubQueue {
    pub(crate) fn start(engine: Engine, tasks: &mut JoinSet<()>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        tasks.spawn(async move { engine.while_host(serve(&engine, inbox)).await });
        Self(requests)
    }

    pub(crate) fn obey(&self, request: GithubRequest) {
        _ = self.0.send(request);
    }
}

async fn serve(engine: &Engine, mut inbox: mpsc::UnboundedReceiver<GithubRequest>) {
    let mut client = Client::new("", None);
    let mut caches = std::collections::BTreeMap::<_, Cache>::new();
    while let Some(request) = inbox.recv().await {
        let finding = match request {
            GithubRequest::Poll(poll) => {
                client.aim(&poll.config.api_url);
                let polled =
                    reading::poll(&mut client, caches.entry(poll.repo.clone()).or_default(), &poll).await;
                GithubResponse::Polled { repo: poll.repo, polled }
            }
            GithubRequest::Post(post) => {
                client.aim(&post.api_url);
                let url = post_once(&mut client, &post).await;
                GithubResponse::Posted { repo: post.repo, id: post.id, url }
            }
            GithubRequest::Probe { id, api_url, repo, number } => {
                client.aim(&api_url);
                let found = client.get(&mut Cache::default(), &format!("/repos/{repo}/pulls/{number}")).await;
                GithubResponse::Probed { id, found: found.map(drop) }
            }
        };
        engine.submit(Input::Github(finding));
    }
}

/// GitHub has no key that makes a post safe to repeat, so the thread is searched for its marker first.
async fn post_once(client: &mut Client, post: &Post) -> Result<String, ForgeFailure> {
    let route = format!("/repos/{}/issues/{}/comments", post.repo, post.number);
    let recent = format!("{route}?since={}&per_page=100", reading::spelled(post.since));
    let comments = client.list(&mut Cache::default(), &recent, "", |_| true).await?;
    let is_it = |comment: &serde_json::Value| text(&comment["body"]).starts_with(&post.marker);
    let comment = match comments.into_iter().find(is_it) {
        Some(comment) => comment,
        None => client.post(&route, &json!({"body": post.body})).await?,
    };
    Ok(text(&comment["html_url"]).to_owned())
}
