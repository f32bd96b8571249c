//! A tracker's settings, and how they come from the environment.

use crate::accounting::log::stack_budget::Stacks;
use crate::output::identity::{Identity, Ranks};
use highwater_runtime::{Environment, Launch, Workload};
use highwater_status::{build, directory, folder, unix_now};
use std::path::PathBuf;

const MAX_RUN_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) struct Settings {
    pub identity: Identity,
    pub status_dir: PathBuf,
    pub publish: bool,
    pub record: Option<PathBuf>,
    pub record_steps: u64,
    pub scope_rows: usize,
    pub observation_period: u64,
    pub stacks: Stacks,
    pub blocks_disabled: bool,
    pub disabled: bool,
    /// Set if `highwater-report fit` has started the trainer, and waits for its folder there.
    fit_dir: Option<PathBuf>,
    /// What was wrong with the environment, to be said once the tracker exists.
    pub complaints: Vec<String>,
}

impl Settings {
    pub fn from_environment(mut environment: Environment<'_>) -> Self {
        let status_dir = environment.path("HIGHWATER_DIR").unwrap_or_else(|| {
            let mut roots = directory::default_roots();
            let fallback = roots.pop().unwrap_or_default();
            roots
                .into_iter()
                .find(|root| root.is_dir())
                .unwrap_or(fallback)
        });
        Self {
            identity: identity(&mut environment),
            status_dir,
            publish: true,
            record: environment.path("HIGHWATER_RECORD"),
            record_steps: environment.number(&["HIGHWATER_RECORD_STEPS"]).unwrap_or(5),
            scope_rows: 200,
            observation_period: environment
                .number(&["HIGHWATER_OBSERVE_EVERY"])
                .unwrap_or(500),
            stacks: stacks(&mut environment),
            blocks_disabled: environment.switch("HIGHWATER_BLOCKS_DISABLED"),
            disabled: environment.switch("HIGHWATER_DISABLED"),
            fit_dir: environment.path(directory::FIT_VARIABLE),
            complaints: environment.complaints,
        }
    }

    /// Renames the program, and the run with it unless that has a name of its own.
    pub fn rename_program(&mut self, program: String) {
        let (identity, mut environment) = (&mut self.identity, Environment::of_process());
        let launch = Launch::read(&mut environment);
        let default_run = |program| launch.default_run(&environment, program, &identity.host);
        if identity.run == default_run(&identity.program) {
            identity.run = default_run(&program);
        }
        identity.program = program;
    }

    /// Settles what depends on several settings, once the builder has had its say.
    pub fn settle(&mut self) {
        // A trial must leave the user's folders and recordings alone, whatever the program sets.
        if let Some(directory) = self.fit_dir.take() {
            (self.status_dir, self.record) = (directory, None);
            (self.observation_period, self.disabled) = (1, false);
        }
        let identity = &mut self.identity;
        identity.trainer = folder::new_trainer_id();
        identity.started_at = unix_now();
        identity
            .run
            .truncate(identity.run.floor_char_boundary(MAX_RUN_BYTES));
        self.record = self.record.take().map(|path| identity.own_file(&path));
        // The trainer may change its working directory later.
        for path in self.record.iter_mut().chain([&mut self.status_dir]) {
            if let Ok(absolute) = std::path::absolute(&path) {
                *path = absolute;
            }
        }
    }
}

fn identity(environment: &mut Environment<'_>) -> Identity {
    let program = std::env::current_exe()
        .ok()
        .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
        .unwrap_or_default();
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let (launch, workload) = (Launch::read(environment), Workload::read(environment));
    let run = environment
        .text("HIGHWATER_RUN")
        .or(workload.job_id.clone());
    Identity {
        run: run.unwrap_or_else(|| launch.default_run(environment, &program, &host)),
        launch: launch.id(environment),
        ranks: Ranks {
            rank: launch.rank.into(),
            local_rank: launch.local_rank.into(),
            world_size: launch.world_size.into(),
        },
        program,
        host,
        pid_namespace: rustix::fs::stat("/proc/self/ns/pid")
            .ok()
            .map(|stat| stat.st_ino),
        workload: build!(highwater_status::Workload {
            namespace: workload.namespace,
            pod: workload.pod,
            job_id: workload.job_id,
            user: workload.user,
        }),
        ..Identity::default()
    }
}

fn stacks(environment: &mut Environment<'_>) -> Stacks {
    let Some(text) = environment.text("HIGHWATER_STACKS") else {
        return Stacks::Auto;
    };
    match text.to_ascii_lowercase().as_str() {
        "auto" => Stacks::Auto,
        "always" => Stacks::Always,
        "off" | "0" | "false" | "no" | "never" => Stacks::Off,
        _ => {
            let complaint =
                format!("HIGHWATER_STACKS={text:?} is ignored: write auto, always or off");
            environment.complaints.push(complaint);
            Stacks::Auto
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> Settings {
        let find = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.into());
        let mut settings = Settings::from_environment(Environment::new(find));
        settings.settle();
        settings
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let read = settings(&[
            ("RANK", " 3\r"),
            ("WORLD_SIZE", "+8"),
            ("HIGHWATER_DISABLED", "True\r"),
            ("HIGHWATER_DIR", "/status\r"),
            ("HIGHWATER_RUN", ""),
            ("SLURM_JOB_ID", "77"),
        ]);
        assert_eq!(
            (
                read.identity.rank(),
                read.identity.world_size(),
                read.disabled
            ),
            (3, 8, true)
        );
        assert_eq!(
            (read.identity.run.as_str(), read.status_dir.to_str()),
            ("77", Some("/status"))
        );
        assert!(read.complaints.is_empty());
    }

    #[test]
    fn a_bad_value_is_named_and_the_next_source_is_used() {
        let read = settings(&[
            ("RANK", "two"),
            ("SLURM_PROCID", "5"),
            ("HIGHWATER_DISABLED", "?"),
        ]);
        assert_eq!(
            (
                read.identity.rank(),
                read.identity.world_size(),
                read.disabled
            ),
            (5, 6, false)
        );
        assert!(read.complaints[0].starts_with("RANK=\"two\""));
        assert!(read.complaints[1].starts_with("HIGHWATER_DISABLED=\"?\""));
    }

    #[test]
    fn paths_lose_their_quotes_and_know_the_home_directory() {
        for (typed, meant) in [
            ("\"/my status\"\r", "/my status"),
            ("'~/status'", "/users/u7/status"),
            ("~", "/users/u7"),
            ("/a/~/it's", "/a/~/it's"),
        ] {
            let read = settings(&[
                ("HOME", "/users/u7"),
                ("HIGHWATER_DIR", typed),
                ("HIGHWATER_RECORD", typed),
            ]);
            assert_eq!(read.status_dir.to_str(), Some(meant));
            assert_eq!(read.record, Some(meant.into()));
        }
        assert_eq!(settings(&[("HIGHWATER_RECORD", "\"\"")]).record, None);
    }

    #[test]
    fn each_rank_has_its_own_recording() {
        let file = |name, rank| settings(&[("HIGHWATER_RECORD", name), ("RANK", rank)]).record;
        assert_eq!(file("/a/{rank}.jsonl", "0"), Some("/a/0.jsonl".into()));
        assert_eq!(file("/a/run.jsonl", "0"), Some("/a/run.jsonl".into()));
        assert_eq!(file("/a/run.jsonl", "1"), Some("/a/run.rank1.jsonl".into()));
        assert_eq!(file("/a/run", "1"), Some("/a/run.rank1".into()));
    }
}
