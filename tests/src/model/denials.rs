//! How each provider turns a request down.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::apis::Api;

#[derive(Clone, Copy, Debug)]
pub enum Denial {
    /// A subscription's quota is spent until then.
    Quota(SystemTime),
    Balance,
    Login,
    /// A fault of the request itself.
    Invalid,
}

pub(super) type Fields = Vec<(&'static str, String)>;

/// The headers by which a subscription's provider tells of its window.
pub(super) fn window(api: Api, used_percent: u32, reset: SystemTime) -> Fields {
    let reset = reset.duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    match api {
        Api::Anthropic => vec![
            (
                "anthropic-ratelimit-unified-status",
                if used_percent < 100 { "allowed" } else { "rejected" }.into(),
            ),
            ("anthropic-ratelimit-unified-representative-claim", "five_hour".into()),
            ("anthropic-ratelimit-unified-reset", reset),
        ],
        Api::Responses => vec![
            ("x-codex-primary-used-percent", used_percent.to_string()),
            ("x-codex-primary-window-minutes", "300".into()),
            ("x-codex-primary-reset-at", reset),
        ],
        Api::Gemini => Vec::new(),
    }
}

impl Denial {
    pub(super) fn holds(self) -> bool {
        !matches!(self, Self::Quota(reset) if reset <= SystemTime::now())
    }

    pub(super) fn answer(self, api: Api) -> (u16, Fields, Value) {
        let (status, kind, message) = match (self, api) {
            (Self::Quota(_), Api::Anthropic) => {
                (429, "rate_limit_error", "This would exceed your account's rate limit")
            }
            (Self::Quota(_), Api::Responses) => {
                (429, "usage_limit_reached", "The usage limit has been reached")
            }
            (Self::Quota(_), Api::Gemini) => {
                (429, "RESOURCE_EXHAUSTED", "You have exhausted your daily quota")
            }
            (Self::Balance, Api::Responses) => (429, "insufficient_quota", "You exceeded your current quota"),
            (Self::Balance, _) => {
                (400, "invalid_request_error", "Your credit balance is too low to access the API")
            }
            (Self::Login, _) => (401, "authentication_error", "The key is not valid"),
            (Self::Invalid, _) => (400, "invalid_request_error", "the request is not taken"),
        };
        let (mut error, mut fields) = (json!({"type": kind, "message": message}), Vec::new());
        match api {
            Api::Gemini => {
                let violations = json!([{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]);
                let detail =
                    json!({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations});
                error = json!({"code": status, "status": kind, "message": message, "details": [detail]});
            }
            _ => error["code"] = json!(kind),
        }
        if let Self::Quota(reset) = self {
            error["resets_at"] = json!(reset.duration_since(UNIX_EPOCH).unwrap().as_secs());
            fields = window(api, 100, reset);
        }
        (status, fields, json!({"type": "error", "error": error}))
    }
}
