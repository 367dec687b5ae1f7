//! Shell completion scripts.

use crate::support::assertions::assert_contains;
use crate::support::cli::run_with_input;
use crate::support::process::create_sepal_command;

#[test]
fn completions_include_the_subcommands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script =
            run_with_input(create_sepal_command().args(["completions", shell]), "").assert_success("");
        assert_contains(&script, "dedupe");
        assert_contains(&script, "allow-empty");
    }
}
