//! Hands the shim's source to the build script of `highwater-tch`.

use std::path::PathBuf;
use std::{env, fs, io};

const SOURCE: &str = "shim/shim.cpp";

fn main() -> io::Result<()> {
    // A path into the checkout would be wrong once the checkout has moved.
    let copy = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("shim.cpp");
    fs::copy(SOURCE, &copy)?;
    println!("cargo::metadata=shim={}", copy.display());
    println!("cargo::rerun-if-changed={SOURCE}");
    Ok(())
}
