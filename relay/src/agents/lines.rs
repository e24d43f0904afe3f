//! Any program that takes each turn as a line.

pub(crate) mod protocol;

use super::adapter::{Adapter, Permissions};

pub(crate) const ADAPTER: Adapter = Adapter {
    program: None,
    variables: &[],
    model: Some(|_| Err("its protocol has no models".into())),
    effort: Some(|_| Err("it has no such setting".into())),
    // It never asks.
    permissions: |permissions| (permissions == Permissions::Auto).then(Vec::new),
    reach: |_| Vec::new(),
    server: None,
    chat: |_| Vec::new(),
    driver: |_, _| Box::new(protocol::Lines),
    terminal: None,
};
