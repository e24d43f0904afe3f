//! Fuzzes what can be reached from outside a crate. Private parsers are fuzzed beside their code.

mod files;
mod frames;
mod words;
