//! Makes the included source files take their atomics from this crate.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(model_check)");
    println!("cargo::rustc-cfg=model_check");
    println!("cargo::rerun-if-changed=build.rs");
}
