//! Tells the user's code from that of Rust, of dependencies, of the frameworks and of Highwater.
//!
//! With line tables, a file's path shows where the code came from. Without them there is only the
//! function's name, which begins with its crate. The program still shows which crates Cargo
//! downloaded, because it holds the paths that their panics would print. A dependency that
//! can't panic leaves no such trace, and so passes for the user's when there are no line tables.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The crates that come with Rust.
const STANDARD_CRATES: &str = "std core alloc test __rustc addr2line adler2 compiler_builtins \
    gimli hashbrown miniz_oxide object panic_unwind rustc_demangle std_detect";

/// Libraries that aren't the user's code even when they are built from a local checkout. Each line
/// has a name, and the endings that make the names of its sister crates. A prefix alone would also
/// match the user's own `candle_lora`.
const FRAMEWORKS: &[(&str, &str)] = &[
    (
        "highwater",
        "burn candle chunk exporter libtorch nvml otel python report runtime status tch",
    ),
    (
        "candle",
        "core datasets flash_attn kernels metal_kernels nn onnx transformers",
    ),
    (
        "burn",
        "autodiff backend candle common core cpu cubecl cubecl_fusion cuda dataset dispatch flex \
         fusion ir ndarray nn optim rocm router std store tch tensor train wgpu",
    ),
    ("cubecl", "common core cpu cuda hip runtime std wgpu"),
    ("tch", "rs"),
    ("torch", "sys"),
    ("cudarc", ""),
];

/// Where the user's project is, as far as the program shows it.
pub(super) struct Project {
    /// The crate that defines `main`. It is the user's, whatever its name.
    pub main_crate: Option<String>,
    /// The directory of the file that defines `main`. It is the user's, whatever its name.
    pub main_directory: Option<PathBuf>,
    /// The root of the workspace. The names of the directories above it mean nothing.
    pub root: Option<PathBuf>,
}

/// What is known about where the user's code is.
pub(super) struct UserCode {
    project: Project,
    downloaded_crates: BTreeSet<String>,
}

impl UserCode {
    /// `constants` is the program's read-only data.
    pub fn new(project: Project, constants: &[u8]) -> Self {
        Self {
            project,
            downloaded_crates: downloaded_crates(constants),
        }
    }

    /// Returns the path of `file` from the root of the workspace, or all of it if it lies elsewhere.
    pub fn short_path<'a>(&self, file: &'a Path) -> &'a Path {
        let below_root = (self.project.root.as_ref()).and_then(|root| file.strip_prefix(root).ok());
        below_root.unwrap_or(file)
    }

    /// Returns whether the user wrote this source file.
    pub fn has_file(&self, file: &Path) -> bool {
        let path = self.short_path(file).to_string_lossy();
        let parts: Vec<&str> = path.split('/').collect();
        let is_dependency = parts.iter().any(|part| is_cargo_directory(part))
            || (parts.windows(3)).any(|three| three[0] == "vendor" && three[2] == "src");
        path.ends_with(".rs")
            && !is_standard_file(&path)
            && !is_dependency
            && !self.is_in_framework(file)
    }

    fn is_in_framework(&self, file: &Path) -> bool {
        let is_beside_main = (self.project.main_directory.iter()).any(|d| file.starts_with(d));
        !is_beside_main && crate_of(file).is_some_and(|name| is_framework(&name))
    }

    /// Returns whether the user wrote the function with this demangled name. A method such as
    /// `<Type as Trait>::name` is the user's if the type or the trait is.
    pub fn has_function(&self, name: &str) -> bool {
        [Some(name), implemented_trait(name)]
            .into_iter()
            .filter_map(|path| leading_crate(path?))
            .any(|name| self.has_crate(name))
    }

    fn has_crate(&self, name: &str) -> bool {
        self.project.main_crate.as_deref() == Some(name)
            || !(is_standard_crate(name)
                || is_framework(name)
                || self.downloaded_crates.contains(name))
    }
}

/// Returns whether a function is part of the global allocator. `#[global_allocator]` generates
/// such functions in the user's crate, but they are never the reason for an allocation.
pub(super) fn is_allocator(function: &str) -> bool {
    ["__rust_alloc", "__rust_realloc", "GlobalAlloc"]
        .iter()
        .any(|name| function.contains(name))
}

/// Of a file that isn't the user's: returns whether it belongs neither to Rust nor to this crate.
pub(super) fn is_dependency_file(file: &Path) -> bool {
    !is_standard_file(&file.to_string_lossy()) && crate_of(file).as_deref() != Some("highwater")
}

/// Like [`is_dependency_file`], for a demangled function.
pub(super) fn is_dependency_function(name: &str) -> bool {
    leading_crate(name).is_some_and(|name| !is_standard_crate(name) && name != "highwater")
}

/// Returns whether a function in the line tables, such as `push<alloc::string::String, …>`, adds
/// an item that is made only of Rust's own types.
pub(super) fn pushes_plain_data(function: &str) -> bool {
    let types = function.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    let mut crates = types.filter_map(|path| Some(path.split_once("::")?.0));
    function.starts_with("push") && function.contains('<') && crates.all(is_standard_crate)
}

fn is_standard_crate(name: &str) -> bool {
    STANDARD_CRATES.split(' ').any(|standard| standard == name)
}

fn is_standard_file(path: &str) -> bool {
    path.starts_with("/rustc/")
        || path.starts_with("/rust/deps/")
        || path.contains("/rustlib/")
        || path.contains("/src/rustc-")
}

/// Only the last `src` counts, since a user's project may lie in `~/burn/src/`.
fn crate_of(file: &Path) -> Option<String> {
    let sources = file.ancestors().find(|folder| folder.ends_with("src"))?;
    Some(crate_name(sources.parent()?.file_name()?.to_str()?))
}

fn is_framework(name: &str) -> bool {
    let (family, ending) = name.split_once('_').unwrap_or((name, ""));
    FRAMEWORKS.iter().any(|(known, endings)| {
        *known == family && (ending.is_empty() || endings.split(' ').any(|e| e == ending))
    })
}

/// Cargo ends the names of its registries, Git checkouts and build directories with a hash.
fn is_cargo_directory(name: &str) -> bool {
    let hash = name.rsplit('-').next().unwrap_or(name);
    hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Turns the name of a package's directory, such as `rayon-core-1.13.0`, into that of its crate.
fn crate_name(directory: &str) -> String {
    let words = directory.split('-').take_while(|word| !word.contains('.'));
    words.collect::<Vec<_>>().join("_")
}

/// Returns the crate that a path or a type begins with. A generic `T` and a `str` have none.
fn leading_crate(path: &str) -> Option<&str> {
    path.split(['<', '&', '*', '(', '[', ' '])
        .find(|word| !["", "mut", "const", "dyn"].contains(word))?
        .split_once("::")
        .map(|(name, _)| name)
        .filter(|name| !name.ends_with('>'))
}

/// Returns the text from `Trait` on, in a name such as `<Type<T> as Trait>::method`.
fn implemented_trait(name: &str) -> Option<&str> {
    let rest = name.strip_prefix('<')?;
    rest.match_indices(" as ").find_map(|(at, separator)| {
        let before = rest[..at].replace("->", "");
        let is_outermost = before.matches('<').count() == before.matches('>').count();
        is_outermost.then(|| &rest[at + separator.len()..])
    })
}

/// Finds the crates whose source paths, in `constants`, lie in one of Cargo's download directories.
fn downloaded_crates(constants: &[u8]) -> BTreeSet<String> {
    const MAX_PATH_BYTES: usize = 200;
    let mut names = BTreeSet::new();
    for marker in ["/registry/src/", "/git/checkouts/", "vendor/"] {
        for at in memchr::memmem::find_iter(constants, marker) {
            let rest = &constants[at + marker.len()..];
            let text = String::from_utf8_lossy(&rest[..rest.len().min(MAX_PATH_BYTES)]);
            let Some((path, _)) = text.split_once(".rs") else {
                continue;
            };
            let parts: Vec<&str> = path.split('/').collect();
            let package = match (marker, &parts[..]) {
                ("vendor/", [package, "src", ..]) => package,
                (_, [first, ..]) if !is_cargo_directory(first) => continue,
                ("/registry/src/", [_index, package, ..]) => package,
                (_, [repository, _commit, "src", ..]) => {
                    repository.rsplit_once('-').map_or("", |(name, _)| name)
                }
                _ => (parts.windows(2).find(|two| two[1] == "src")).map_or("", |two| two[0]),
            };
            let name = crate_name(package);
            // Crates such as `serde` leave all that can panic to a `_core` crate.
            names.extend(name.strip_suffix("_core").map(str::to_owned));
            names.insert(name);
        }
    }
    names
}
