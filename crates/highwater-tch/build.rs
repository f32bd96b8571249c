//! Compiles the shim against the libtorch that torch-sys has found.

use std::env;
use std::path::{Path, PathBuf};

fn variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).map(PathBuf::from)
}

/// A folder with all of the CUDA runtime's headers. Triton, which comes with PyTorch, has one.
fn cuda_headers(torch: &Path) -> Option<PathBuf> {
    let usual = [
        torch.join("../triton/backends/nvidia"),
        "/usr/local/cuda".into(),
        "/usr".into(),
    ];
    (variable("CUDA_HOME").into_iter().chain(usual))
        .map(|home| home.join("include"))
        .find(|folder| folder.join("crt/host_defines.h").exists())
}

fn main() {
    // With its feature `doc-only`, torch-sys looks for no libtorch.
    let Some(libraries) = variable("DEP_TCH_LIBTORCH_LIB") else {
        return;
    };
    let shim = variable("DEP_HIGHWATER_LIBTORCH_SHIM").expect("highwater-libtorch names its shim");
    println!("cargo::rerun-if-changed={}", shim.display());
    let torch = libraries.join("..");
    // conda's PyTorch has only links to the libraries, which lie beside the headers.
    let real = libraries
        .join("libc10.so")
        .canonicalize()
        .unwrap_or_default();
    let homes = [
        variable("LIBTORCH_INCLUDE"),
        Some(torch.clone()),
        real.ancestors().nth(2).map(Into::into),
    ];
    let abi = variable("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".into());

    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").warnings(false).file(shim);
    build.includes(homes.into_iter().flatten().map(|home| home.join("include")));
    build.define("_GLIBCXX_USE_CXX11_ABI", abi.to_str());
    let cuda = cuda_headers(&torch).filter(|_| libraries.join("libc10_cuda.so").exists());
    if let Some(headers) = &cuda {
        build.include(headers).define("HIGHWATER_CUDA", None);
    }
    build.compile("highwater_shim");
    if cuda.is_some() {
        println!("cargo::rustc-link-lib=c10_cuda");
    }
    // These reach only this crate's own tests and example.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    if libraries.join("libtorch_cuda.so").exists() {
        // Nothing names a symbol of this library, so the linker would drop it.
        println!("cargo::rustc-link-arg=-Wl,--no-as-needed,-ltorch_cuda");
    }
}
