//! Orders for each machine, numbered and kept until it has carried them out.

use std::collections::BTreeMap;

use towline_proto::codec::Json;
use towline_proto::link::Down;
use towline_proto::store::Direction;
use towline_proto::work::{Order, Program};

use super::links::Links;
use crate::prelude::*;

/// Orders as they are sent, where they hold values that must stay out of the store.
pub(crate) type Unstored = BTreeMap<(MachineId, u64), Order>;

/// Gives the order's number.
pub(crate) fn give(cx: &mut Cx, machine: &MachineId, order: Order) -> Result<u64> {
    give_as(cx, machine, order, None)
}

/// Stores `stored`, but sends `sent` for as long as this host runs.
pub(crate) fn give_as(cx: &mut Cx, machine: &MachineId, stored: Order, sent: Option<Order>) -> Result<u64> {
    let seq = ORDER_NUMBERS.get(cx.tx, machine)?.unwrap_or_default().saturating_add(1);
    ORDER_NUMBERS.put(cx.tx, machine, &seq);
    ORDERS.put(cx.tx, In(machine, Seq(seq)), &stored);
    // A discarded order's number is given again, so its entry is replaced either way.
    match sent {
        Some(sent) => cx.memory_mut::<Unstored>().insert((machine.clone(), seq), sent),
        None => cx.memory_mut::<Unstored>().remove(&(machine.clone(), seq)),
    };
    if let Some(link) = cx.memory::<Links>().to(machine) {
        send(cx, machine, link, seq, &stored);
    }
    Ok(seq)
}

fn send(cx: &mut Cx, machine: &MachineId, link: LinkId, seq: u64, stored: &Order) {
    let mut order = cx.memory::<Unstored>().get(&(machine.clone(), seq)).unwrap_or(stored).clone();
    if let Order::Start(launch) = &mut order
        && let Program::Agent(agent) = &mut launch.program
    {
        agent.config = cx.host.config.agents.get(&agent.name).cloned();
    }
    cx.send(link, Down::Order { seq, order: Json::new(&order) });
}

fn waiting(cx: &Cx, machine: &MachineId) -> Result<Vec<(Seq, Order)>> {
    ORDERS.within(machine).after(cx.tx, None, Direction::Ascending, usize::MAX)
}

/// How many wait. A failed read is the transaction's to tell.
pub(crate) fn count(cx: &Cx, machine: &MachineId) -> u64 {
    let end = |direction| Some(ORDERS.within(machine).after(cx.tx, None, direction, 1).ok()?.pop()?.0.0);
    end(Direction::Ascending).zip(end(Direction::Descending)).map_or(0, |(first, last)| last - first + 1)
}

pub(crate) fn resend(cx: &mut Cx, machine: &MachineId, link: LinkId) -> Result<()> {
    for (seq, order) in waiting(cx, machine)? {
        send(cx, machine, link, seq.0, &order);
    }
    Ok(())
}

pub(crate) fn applied(cx: &mut Cx, machine: &MachineId, mark: u64) -> Result<()> {
    for (seq, _) in waiting(cx, machine)?.into_iter().take_while(|(seq, _)| seq.0 <= mark) {
        ORDERS.delete(cx.tx, In(machine, seq));
        cx.memory_mut::<Unstored>().remove(&(machine.clone(), seq.0));
        cx.changed(machine);
    }
    // A store that is behind its relay must not give numbers that the relay would pass over.
    if mark > ORDER_NUMBERS.get(cx.tx, machine)?.unwrap_or_default() {
        ORDER_NUMBERS.put(cx.tx, machine, &mark);
    }
    Ok(())
}

/// Sets a machine's waiting orders aside, and numbers new ones above any of an earlier epoch.
pub(crate) fn hold(cx: &mut Cx, machine: &MachineId, epoch: u64) -> Result<Vec<Order>> {
    let held = waiting(cx, machine)?;
    for (seq, order) in &held {
        ORDERS.delete(cx.tx, In(machine, seq));
        HELD_ORDERS.put(cx.tx, In(machine, seq), order);
    }
    ORDER_NUMBERS.put(cx.tx, machine, &(epoch << 16));
    Ok(held.into_iter().map(|(_, order)| order).collect())
}

pub(crate) fn is_waiting(cx: &Cx, machine: &MachineId, seq: u64) -> Result<bool> {
    Ok(ORDERS.get(cx.tx, In(machine, Seq(seq)))?.is_some())
}
