//! The repository's structure, documentation and examples.

mod examples;
mod layering;
mod links;
mod runbook;
