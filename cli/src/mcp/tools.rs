//! Which verbs are tools, what they take, and how they are called.
//!
//! The server runs outside its agent's sandbox. So arguments go to the host as they are given, and
//! never through the command line's readers of files and variables.

use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_proto::calls::*;
use towline_proto::{DeliveryId, Error, Result};
use towline_relay::Home;
use towline_relay::client::Hangup;

use crate::client::{AgentTool, Answer, Caller, Client, Deadline, RequestId, Unobserved};
use crate::command::Topic;
use crate::verb::Verb;

/// Verbs that need a person, their terminal or their files, that serve a live view, or that wipe the record.
const LEFT_OUT: [&str; 9] = [
    Shell::VERB,
    Cp::VERB,
    RepoSet::VERB,
    Changes::VERB,
    ChatVisual::VERB,
    Exec::VERB,
    TerminalAttach::VERB,
    ChatOpen::VERB,
    Reset::VERB,
];
const FROM: &str = "from";
const RETRY: &str = "retryRequest";
const TAKE: &str = "take";
/// A tool gives one result, so it cannot follow anything.
const FOLLOW: &str = "follow";

pub(super) struct Tool {
    verb: &'static str,
    topic: Topic,
    effect: Effect,
    takes_caller: bool,
    schema: fn(SchemaGenerator) -> Schema,
    call_once: fn(JsonObject, &Client, &RequestId) -> Result<Outcome>,
}

/// One use of a tool.
pub(super) struct Use {
    pub(super) arguments: JsonObject,
    pub(super) named: Vec<String>,
    /// The calling Codex conversation.
    pub(super) thread: Option<String>,
    pub(super) hangup: Hangup,
}

pub(super) struct Outcome {
    pub(super) result: Value,
    /// Whether the command would exit with 0.
    pub(super) succeeded: bool,
    pub(super) taken: Option<Taken>,
}

impl<V: Verb> From<Answer<V>> for Outcome {
    fn from(answer: Answer<V>) -> Self {
        let succeeded = !answer.reply().is_ok_and(|reply| !V::succeeded(&reply));
        Self { result: answer.json, succeeded, taken: None }
    }
}

/// A delivery to acknowledge once the client has it.
pub(super) struct Taken {
    client: Client,
    check: CheckMail,
    delivery: DeliveryId,
}

impl Taken {
    pub(super) fn acknowledge(self) -> Result<()> {
        self.client.acknowledge(&self.check, &self.delivery)
    }
}

impl Tool {
    const fn of<V: Verb>(topic: Topic) -> Self {
        Self {
            verb: V::VERB,
            topic,
            effect: V::EFFECT,
            takes_caller: !V::CALLER_FLAGS.is_empty(),
            schema: SchemaGenerator::into_root_schema_for::<V>,
            call_once: |arguments, client, id| Ok(client.call(&parse::<V>(arguments)?, id)?.into()),
        }
    }

    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        macro_rules! table {
            ($($call:ident = $verb:literal, $effect:ident, $reply:ident, $topic:ident;)*) => {
                &[$(Tool::of::<$call>(Topic::$topic)),*]
            };
        }
        const VERBS: &[Tool] = towline_proto::with_verbs!(table);
        VERBS.iter().filter(|tool| match tool.topic {
            Topic::Machines | Topic::Team | Topic::Setup => tool.verb == MachineList::VERB,
            _ => !LEFT_OUT.contains(&tool.verb),
        })
    }

    pub(super) fn name(&self) -> String {
        self.verb.replace([' ', '-'], "_")
    }

    pub(super) fn describe(&self) -> rmcp::model::Tool {
        let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(simplify));
        let settings = settings.with(|settings| settings.inline_subschemas = true);
        let schema = (self.schema)(settings.into_generator()).to_value();

        let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
        properties.retain(|name, _| ![FOLLOW, "written"].contains(&name.as_str()));
        if let Some(env) = properties.get_mut("env") {
            env["description"] = "Variables to set, each as NAME=value".into();
        }
        let mut add = |name: &str, kind: &str, description: &str| {
            properties.insert(name.to_owned(), json!({"type": kind, "description": description}));
        };
        if self.verb == CheckMail::VERB {
            add(TAKE, "boolean", "Acknowledge the delivery once you have it");
        }
        if self.effect != Effect::Read {
            add(RETRY, "string", "Repeats with this key count once");
        }
        if self.takes_caller {
            add(FROM, "string", "Leave out, unless told to act as a name");
        }
        let mut input = JsonObject::new();
        input.insert("type".to_owned(), "object".into());
        input.insert("properties".to_owned(), properties.into());
        input.extend(schema.get("required").map(|names| ("required".to_owned(), names.clone())));
        input.insert("additionalProperties".to_owned(), false.into());

        let description = schema["description"].as_str().unwrap_or_default().to_owned();
        let mut tool = rmcp::model::Tool::new(self.name(), description, input)
            .with_annotations(ToolAnnotations::new().read_only(self.effect == Effect::Read));
        if towline_proto::agents::FIRST_TOOLS.contains(&self.name().as_str()) {
            tool.meta.get_or_insert_default().insert("anthropic/alwaysLoad".to_owned(), true.into());
        }
        tool
    }

    pub(super) fn call(&self, Use { mut arguments, mut named, thread, hangup }: Use) -> Result<Outcome> {
        // Models often spell out what they mean to leave out.
        arguments.retain(|_, value| !value.is_null());
        if arguments.contains_key(FOLLOW) {
            return Err(Error::invalid("a tool cannot follow").next("Call it again with the cursor"));
        }
        if self.takes_caller {
            named.extend(extract::<String>(&mut arguments, FROM)?);
        }
        let key: Option<String> =
            if self.effect == Effect::Read { None } else { extract(&mut arguments, RETRY)? };
        let id = key.map_or_else(|| Ok(RequestId::fresh()), |key| RequestId::chosen(&key))?;
        let tool = AgentTool::mcp(thread.is_some());
        let client =
            Client::new(Caller::pick_in_thread(&named, thread)?, Home::find_or_make()?).through(tool);
        let waiter = client.clone().waiting_until(hangup);

        match self.verb {
            Ask::VERB => {
                let ask: Ask = parse(arguments)?;
                let mut outcome = Outcome::from(waiter.ask(&ask, &id)?);
                if !outcome.succeeded {
                    let asked = outcome.result["messageId"].as_str().or(ask.resume.as_deref());
                    outcome.result["resume"] = asked.unwrap_or(id.as_str()).to_owned().into();
                }
                Ok(outcome)
            }
            CheckMail::VERB => {
                let take = extract(&mut arguments, TAKE)?.unwrap_or(false);
                let check: CheckMail = parse(arguments)?;
                let outcome = Outcome::from(waiter.check(&check, &id)?);
                let delivery = outcome.result["deliveryId"].as_str().filter(|_| take).map(DeliveryId::from);
                Ok(Outcome { taken: delivery.map(|delivery| Taken { client, check, delivery }), ..outcome })
            }
            Do::VERB => Ok(waiter.start_task::<Do>(&parse(arguments)?, &id, &mut Unobserved)?.into()),
            Revise::VERB => Ok(waiter.start_task::<Revise>(&parse(arguments)?, &id, &mut Unobserved)?.into()),
            Retry::VERB => Ok(waiter.start_task::<Retry>(&parse(arguments)?, &id, &mut Unobserved)?.into()),
            Review::VERB => Ok(waiter.review(&parse(arguments)?, &id, &mut Unobserved)?.into()),
            Land::VERB => Ok(waiter.land(&parse(arguments)?, &id, &mut Unobserved)?.into()),
            Wait::VERB => {
                let wait: Wait = parse(arguments)?;
                let deadline = Deadline::after(wait.timeout_ms.unwrap_or(Wait::TIMEOUT_MS));
                let answer =
                    waiter.persist(deadline, |left| Wait { timeout_ms: Some(left), ..wait.clone() })?;
                // A question or a failure is news for the model, and no failure of the tool.
                Ok(Outcome { succeeded: true, ..answer.into() })
            }
            TerminalWait::VERB => Ok(waiter.terminal_wait(&parse(arguments)?)?.into()),
            _ => (self.call_once)(arguments, &client, &id),
        }
    }
}

fn parse<A: DeserializeOwned>(arguments: JsonObject) -> Result<A> {
    serde_path_to_error::deserialize(Value::Object(arguments))
        .map_err(|cause| Error::invalid(cause.to_string()))
}

fn extract<T: DeserializeOwned>(arguments: &mut JsonObject, name: &str) -> Result<Option<T>> {
    let value = arguments.shift_remove(name).map(serde_json::from_value);
    value.transpose().map_err(|cause| Error::invalid(format!("{name}: {cause}")))
}

/// Drops null as a choice, and Rust's number formats: some models' providers refuse either.
fn simplify(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    if let Some([only, null]) = fields.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
        && null["type"] == "null"
        && let Value::Object(only) = only.clone()
    {
        fields.shift_remove("anyOf");
        for (key, value) in only {
            fields.entry(key).or_insert(value);
        }
    }
    if let Some(first) = fields.get("type").and_then(|kinds| kinds.get(0)).cloned() {
        fields.insert("type".to_owned(), first);
    }
    if let Some(Value::Array(words)) = fields.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    fields.shift_remove("format");
    fields.shift_remove("default");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::flags_of;

    #[test]
    fn no_tool_takes_a_file_of_this_machine() {
        for command in crate::registry::all()
            .into_iter()
            .filter(|command| Tool::all().any(|tool| tool.verb == command.words))
        {
            for flag in flags_of(command).get_arguments() {
                let is_file = flag.get_value_names().is_some_and(|names| names == ["FILE"]);
                assert!(!is_file, "leave {} out of the tools: it takes a file", command.words);
            }
        }
    }

    #[test]
    fn every_tool_is_described_without_references_or_nulls() {
        for tool in Tool::all().map(Tool::describe) {
            assert!(tool.description.is_some_and(|text| !text.is_empty()), "{}", tool.name);
            let schema = json!(*tool.input_schema).to_string();
            for unwanted in ["$ref", "anyOf", "\"null\"", "null]", "uint"] {
                assert!(!schema.contains(unwanted), "{}: {schema}", tool.name);
            }
        }
    }
}
