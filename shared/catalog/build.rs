//! Rebuilds the crate when an embedded default changes.

fn main() {
    println!("cargo::rerun-if-changed=../../defaults");
}
