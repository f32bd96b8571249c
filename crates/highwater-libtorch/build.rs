//! Hands the shim's source to the build script of `highwater-tch`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // A path into the checkout would be wrong once the checkout has moved.
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    for file in ["shim.cpp", "operations.h"] {
        fs::copy(Path::new("shim").join(file), folder.join(file))?;
    }
    println!("cargo::metadata=shim={}", folder.join("shim.cpp").display());
    println!("cargo::rerun-if-changed=shim");
    Ok(())
}
