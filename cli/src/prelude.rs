//! The words that every command uses.

pub(crate) use crate::command::{Command, Invocation};
pub(crate) use crate::output::{Format, Page, age, counted, gist, quoted};
pub(crate) use crate::verb::{Step, Verb, attended, call_once, conclude, follow, ids, listed, or_blank};
pub(crate) use serde_json::json;
pub(crate) use towline_proto::calls::*;
pub(crate) use towline_proto::{Code, Error, Result};
