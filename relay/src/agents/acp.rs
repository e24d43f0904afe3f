//! Any program that speaks the Agent Client Protocol.

pub(crate) mod protocol;

use super::adapter::Adapter;
use super::lines;

pub(crate) const ADAPTER: Adapter = Adapter {
    model: None,
    effort: None,
    permissions: |_| None,
    driver: |plan, process| Box::new(protocol::Acp::new(plan, process.cwd.clone().into())),
    ..lines::ADAPTER
};
