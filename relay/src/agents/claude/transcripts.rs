//! The tokens that Claude has used in a terminal, which only its conversation's files tell.

use std::collections::{HashMap, HashSet};
use std::fs;

use crate::agents::json::text;
use crate::agents::tail::Tail;
use crate::prelude::*;

#[derive(Default)]
pub(crate) struct Transcripts {
    conversations: HashSet<PathBuf>,
    files: HashMap<PathBuf, Tail>,
    /// The counts so far of each answer, which has a line for each of its blocks.
    answers: HashMap<String, Value>,
}

impl Transcripts {
    /// The counts that are new in a conversation and its subagents. What a conversation holds when it is
    /// first heard of, at a prompt, was used by an earlier process.
    pub(crate) fn look(&mut self, conversation: &Path) -> Vec<Value> {
        let subagents = fs::read_dir(conversation.with_extension("").join("subagents")).into_iter().flatten();
        let files = subagents.flatten().map(|entry| entry.path()).chain([conversation.to_owned()]);
        let files = files.filter(|file| file.extension().is_some_and(|end| end == "jsonl"));
        let found = Vec::from_iter(files.flat_map(|file| self.read_on(file)));
        if self.conversations.insert(conversation.to_owned()) { Vec::new() } else { found }
    }

    /// As [`Transcripts::look`], for every conversation that it has had.
    pub(crate) fn look_again(&mut self) -> Vec<Value> {
        self.conversations.clone().iter().flat_map(|conversation| self.look(conversation)).collect()
    }

    fn read_on(&mut self, path: PathBuf) -> Vec<Value> {
        let mut found = Vec::new();
        self.files.entry(path.clone()).or_insert_with(|| Tail::from_start(path)).read_on(|entry| {
            let (id, counts) = (text(&entry["message"]["id"]), &entry["message"]["usage"]);
            let Some(fields) = counts.as_object().filter(|_| entry["type"] == "assistant") else { return };
            let before = self.answers.insert(id.to_owned(), counts.clone()).unwrap_or_default();
            let more = |(name, count): (&String, &Value)| {
                let earlier = before[name].as_u64().unwrap_or_default();
                Some((name.clone(), json!(count.as_u64()?.saturating_sub(earlier))))
            };
            found.push(fields.iter().filter_map(more).collect());
        });
        found
    }
}
