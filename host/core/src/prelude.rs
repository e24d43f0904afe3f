//! The words that every higher room uses: the four rooms below this one, and the protocol's ids, verbs and records.

pub(crate) use serde_json::{Value, json};
pub(crate) use towline_proto::budget::Pause;
pub(crate) use towline_proto::calls::*;
pub(crate) use towline_proto::forge::{ForgeFailure, Remark, RemarkKind};
pub(crate) use towline_proto::hosting::{Route, Transport};
pub(crate) use towline_proto::records::*;
pub(crate) use towline_proto::{
    Actor, ActorKind, Address, Code, DeliveryId, DispatchId, EnvironmentId, Error, GateId, LaunchId,
    MachineId, MachineKind, MessageId, Name, Origin, Result, RunId, TaskId, Time, limits,
};

pub(crate) use crate::context::*;
pub(crate) use crate::kv::*;
pub(crate) use crate::model::*;
pub(crate) use crate::tables::*;
