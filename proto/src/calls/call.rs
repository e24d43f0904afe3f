//! What every verb has.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Result;
use crate::codec::Json;

/// What a verb does to the record, and so how it is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// Changes something, but harmlessly if repeated. It has a receipt only if given a retry key.
    Repeatable,
    /// Commits with a receipt, and its result gains `mutation`.
    Change,
    /// A change that waits in the outbox while the link is down.
    Queued,
}

/// A verb's arguments.
pub trait Call: Serialize + DeserializeOwned + JsonSchema + clap::Args + Clone {
    const VERB: &str;
    const EFFECT: Effect;
    type Reply: Serialize + DeserializeOwned + JsonSchema;

    /// The arguments that were given, as the host gets them.
    fn body(&self) -> Json<Value> {
        let mut body = serde_json::to_value(self).expect("arguments have string keys");
        if let Value::Object(fields) = &mut body {
            fields.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        }
        Json::new(&body)
    }
}

/// A call that may be queued. Its sender checks it too, since the host's refusal could come late.
pub trait Queueable: Call {
    fn validate(&self) -> Result<()>;
}
