//! The tools that a request lets a model call.

use serde_json::{Value, json};

use super::apis::{Api, Step, Tool, list};

/// The arguments that set how long a shell waits, each with its default.
const WAITS: [(&str, u64); 2] = [("yield_time_ms", 10_000), ("timeout", 120_000)];

pub(super) struct Offer {
    api: Api,
    tools: Vec<Tool>,
}

impl Offer {
    /// Those that it lists openly, and those that a search has found.
    pub(super) fn of(api: Api, request: &Value) -> Self {
        let mut offer = Self { api, tools: Vec::new() };
        let is_open = |tool: &&Value| tool["defer_loading"] != true;
        list(&request["tools"]).iter().filter(is_open).for_each(|tool| offer.add(None, tool));
        list(&request["input"])
            .iter()
            .flat_map(|item| list(&item["tools"]))
            .for_each(|tool| offer.add(None, tool));
        let results = list(&request["messages"]).iter().flat_map(|message| list(&message["content"]));
        for found in results.flat_map(|result| list(&result["content"])) {
            offer.add(None, &json!({"name": found["tool_name"]}));
        }
        offer
    }

    fn add(&mut self, namespace: Option<&str>, tool: &Value) {
        let name = tool["name"].as_str().or(tool["type"].as_str());
        match tool.get("tools").or(tool.get("functionDeclarations")) {
            Some(members) => list(members).iter().for_each(|member| self.add(name, member)),
            None => self
                .tools
                .extend(name.map(|name| Tool { namespace: namespace.map(Into::into), name: name.into() })),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tools.is_empty()
    }

    fn named(&self, name: &str) -> Option<Tool> {
        self.tools.iter().find(|tool| tool.name == name).cloned()
    }

    pub(super) fn shell(&self, command: &str) -> Result<Step, String> {
        let shells = [
            ("Bash", "command"),
            ("bash", "command"),
            ("exec_command", "cmd"),
            ("run_shell_command", "command"),
        ];
        let call = |(name, key): (_, &str)| Some(Step::Call(self.named(name)?, json!({key: command})));
        shells.into_iter().find_map(call).ok_or_else(|| "it was offered no shell".into())
    }

    /// The error says why no real model could make this call.
    pub(super) fn call(
        &self,
        name: &str,
        is_towlines: bool,
        input: Value,
        has_searched: bool,
    ) -> Result<Step, String> {
        if let Some((wait, _)) = WAITS.iter().find(|(wait, usual)| input[wait].as_u64() > Some(*usual)) {
            return Err(format!("it would ask {name} for a longer {wait} than the default"));
        }
        let spelled = match self.api {
            Api::Anthropic if is_towlines => format!("mcp__towline__{name}"),
            Api::Gemini if is_towlines => format!("mcp_towline_{name}"),
            _ => name.to_owned(),
        };
        match (self.named(&spelled), self.named("ToolSearch").or(self.named("tool_search"))) {
            (Some(tool), _) => Ok(Step::Call(tool, input)),
            (None, Some(_)) if !has_searched => Ok(Step::Search(spelled)),
            _ => Err(format!("it was never offered {spelled}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_tool_is_searched_for_once_and_a_long_wait_is_never_asked_for() {
        let tools =
            json!([{"name": "Bash"}, {"name": "ToolSearch"}, {"name": "Hidden", "defer_loading": true}]);
        let offer = Offer::of(Api::Anthropic, &json!({"tools": tools}));
        assert!(matches!(offer.call("Hidden", false, json!({}), false), Ok(Step::Search(_))));
        assert!(offer.call("Hidden", false, json!({}), true).is_err());
        assert!(offer.call("Bash", false, json!({"timeout": 600_000}), false).is_err());
        assert!(matches!(offer.call("Bash", false, json!({"timeout": 1000}), false), Ok(Step::Call(..))));
    }
}
