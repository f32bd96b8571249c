//! Finding the workspace's binaries. Cargo only tells a test of its own package's.

use std::env;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// In the order of [`Binary`].
const NAMES: [&str; 4] = [
    "highwater-demo",
    "highwater-exporter",
    "highwater-faults",
    "highwater-report",
];

/// How the names of the variables start that Highwater reads: its own, launchers' and schedulers'.
const SETTINGS: &[&str] = &[
    "FLUX_",
    "HIGHWATER_",
    "HOROVOD_",
    "JSM_",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "LSB_",
    "MV2_",
    "OMPI_",
    "OTEL_",
    "PALS_",
    "PBS_",
    "PMIX_",
    "PMI_",
    "RANK",
    "SGE_",
    "SLURM_",
    "WORLD_SIZE",
];

/// One of the workspace's binaries.
#[derive(Clone, Copy, Debug)]
pub enum Binary {
    /// `highwater-demo`
    Demo,
    /// `highwater-exporter`
    Exporter,
    /// `highwater-faults`
    Faults,
    /// `highwater-report`
    Report,
}

impl Binary {
    /// The one in `HIGHWATER_BIN_DIR` if that is set, else one that Cargo has just found fresh.
    pub fn path(self) -> &'static Path {
        // All at once, so that Cargo never replaces a file while another test runs it.
        static PATHS: LazyLock<[PathBuf; NAMES.len()]> =
            LazyLock::new(|| match env::var_os("HIGHWATER_BIN_DIR") {
                Some(folder) => {
                    NAMES.map(|name| path::absolute(Path::new(&folder).join(name)).unwrap())
                }
                None => build(),
            });
        &PATHS[self as usize]
    }

    /// A [`command`] that runs it.
    pub fn command(self) -> Command {
        command(self.path())
    }
}

/// A command that none of the caller's own Highwater, scheduler or telemetry settings reach.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    forget(&mut command, SETTINGS);
    command
}

fn forget(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

fn build() -> [PathBuf; NAMES.len()] {
    // This test is TARGET/PROFILE/deps/NAME.
    let test = env::current_exe().unwrap();
    let output = test.ancestors().nth(2).unwrap();
    let folder = output.file_name().unwrap();
    let profile = if folder == "debug" {
        "test".as_ref()
    } else {
        folder
    };

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or(env!("CARGO").into()));
    // Cargo sets these for a test, and build scripts that watch them would run again.
    forget(&mut cargo, &["CARGO_PKG_", "CARGO_MANIFEST_"]);
    // Naming a test gives the dependencies the features that `cargo test --workspace` gave them,
    // so that nothing is compiled twice.
    let built = cargo
        .args(["build", "--workspace", "--test", "end_to_end"])
        .args(NAMES.map(|name| format!("--bin={name}")))
        .arg("--profile")
        .arg(profile)
        .arg("--target-dir")
        .arg(output.parent().unwrap())
        .arg("--message-format=json-render-diagnostics")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&built.stderr);
    assert!(built.status.success(), "can't build the binaries: {said}");
    let executables: Vec<PathBuf> = serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from))
        .collect();
    NAMES.map(|name| {
        let found = executables.iter().find(|path| path.ends_with(name));
        found
            .unwrap_or_else(|| panic!("Cargo named no {name}: {said}"))
            .clone()
    })
}
