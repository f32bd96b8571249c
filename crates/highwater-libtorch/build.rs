//! Tells the build script of `highwater-tch` where the shim's source is.

fn main() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/shim/shim.cpp");
    println!("cargo::metadata=shim={source}");
    println!("cargo::rerun-if-changed=build.rs");
}
