//! The harness for Towline's end-to-end tests.
//!
//! A [`World`] is a throwaway set of machines; a [`Shell`] runs the real binary on one of them.

mod actor;
mod authority;
mod machine;
mod output;
pub mod processes;
mod pty;
mod shell;
mod sshd;
mod wait;
mod world;

pub use actor::{Live, Worker};
pub use authority::Authority;
pub use machine::Machine;
pub use output::{Fields, Output};
pub use pty::Pty;
pub use shell::{Background, Shell, Words};
pub use sshd::{PASSWORD, Sshd};
pub use wait::{LIMIT, wait_for, wait_until};
pub use world::{World, binary};
