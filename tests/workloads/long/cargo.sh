#!/bin/bash
# The test suites of two crates that are all about files.
set -eu
export CARGO_HOME=$PWD/cargo-home
cargo new --quiet fetch
(cd fetch && cargo add --quiet tempfile@=3.14.0 walkdir@=2.5.0 && cargo fetch --quiet)
for crate in tempfile-3.14.0 walkdir-2.5.0; do
  tar xf cargo-home/registry/cache/*/"$crate.crate"
  (cd "$crate" && cargo test --no-fail-fast --lib --tests) | grep -E '^test .* \.\.\. ' | sort
done
