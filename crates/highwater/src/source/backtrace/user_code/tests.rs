use super::*;

const CONSTANTS: &str = "\
    /home/a/.cargo/registry/src/index-1949cf8c6b5b557f/rayon-core-1.13.0/src/job.rs\0\
    /home/a/.cargo/git/checkouts/tools-0c2b4fa9e5801351/1a2b3c4/text-io/src/lib.rs\0\
    /home/a/.cargo/git/checkouts/loader-0c2b4fa9e5801351/1a2b3c4/src/lib.rs\0\
    /app/vendor/half/src/lib.rs\0crates/registry/src/model/src/lib.rs\0";

fn user_code() -> UserCode {
    let project = Project {
        main_crate: Some("burn".into()),
        main_directory: Some("/ci/0123456789abcdef/burn/src".into()),
        root: Some("/ci/0123456789abcdef".into()),
    };
    UserCode::new(project, CONSTANTS.as_bytes())
}

#[test]
fn files_are_told_apart_by_their_paths() {
    for (is_users, file) in [
        (true, "/ci/0123456789abcdef/burn/src/train.rs"),
        (true, "/ci/0123456789abcdef/model/src/lib.rs"),
        (true, "/home/a/candle-lora/src/lib.rs"),
        (true, "/home/a/work/crates/registry/src/lib.rs"),
        (true, "/home/a/candle/src/model/src/lib.rs"),
        (
            true,
            "/home/a/candle/candle-examples/examples/llama/main.rs",
        ),
        (true, "/home/a/highwater/crates/highwater-demo/src/model.rs"),
        (true, "/home/a/highwater/crates/highwater/tests/leaks.rs"),
        (
            false,
            "/home/a/highwater/crates/highwater/src/source/host.rs",
        ),
        (
            false,
            "/home/a/highwater/crates/highwater-candle/src/lib.rs",
        ),
        (false, "/home/a/candle/candle-core/src/tensor.rs"),
        (false, "/rustc/5980761/library/alloc/src/vec/mod.rs"),
        (false, "/rust/deps/hashbrown-0.16.1/src/raw.rs"),
        (
            false,
            "/opt/rust/lib/rustlib/src/rust/library/core/src/ptr.rs",
        ),
        (
            false,
            "/c/registry/src/index-1949cf8c6b5b557f/half-2.7.1/src/lib.rs",
        ),
        (
            false,
            "/c/git/checkouts/loader-0c2b4fa9e5801351/1a2b3c4/src/lib.rs",
        ),
        (false, "/ci/0123456789abcdef/vendor/half/src/lib.rs"),
        (false, "/build/glibc/csu/libc-start.c"),
    ] {
        assert_eq!(user_code().has_file(file.as_ref()), is_users, "{file}");
    }
}

#[test]
fn functions_are_told_apart_by_their_crates() {
    for (is_users, function) in [
        (true, "burn::main"),
        (true, "model::forward::{{closure}}"),
        (true, "candle_lora::merge"),
        (true, "highwater_demo::model::Block::forward"),
        (true, "<model::Block as candle_core::Module>::forward"),
        (true, "<&mut model::Block>::forward"),
        (true, "<alloc::vec::Vec<T> as model::Batch>::stack"),
        (
            false,
            "<alloc::vec::Vec<model::Block> as core::clone::Clone>::clone",
        ),
        (false, "<alloc::vec::Vec<<T as model::Batch>::Item>>::push"),
        (false, "<T as alloc::string::ToString>::to_string"),
        (false, "core::ptr::drop_in_place<model::Block>"),
        (false, "highwater::step::<model::train::{closure#0}>"),
        (false, "candle_nn::linear::Linear::forward"),
        (false, "rayon_core::registry::WorkerThread::wait_until_cold"),
        (false, "rayon::join"),
        (false, "<str>::repeat"),
        (false, "<[u8]>::to_vec"),
        (false, "text_io::read"),
        (false, "loader::next"),
        (false, "half::vec::convert"),
    ] {
        assert_eq!(user_code().has_function(function), is_users, "{function}");
    }
}
